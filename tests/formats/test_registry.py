import pyarrow as pa
import pyarrow.orc

from streameval.formats import registry
from streameval.formats.base import Format, Outline
from tests.support import label_result


class Orc(Format):
    title = "ORC"
    suffixes = (".orc",)
    signature = rb"ORC"

    def outline(self, file, stream, wanted):
        schema = pa.orc.ORCFile(stream).schema
        return Outline(schema.names, schema.types)

    def read(self, file, stream, request):
        table = pa.orc.ORCFile(stream).read(list(request.positions))
        yield len(table), {name: table[name] for name in request.positions}


def test_a_new_format_is_one_adapter(tmp_path, monkeypatch):
    monkeypatch.setitem(registry.FORMATS, Orc.title, Orc)
    for number, name in enumerate(["a.orc", "000000_0", "no suffix"]):
        (folder := tmp_path / f"p={number}").mkdir()
        pa.orc.write_table(pa.table({"t": [number] * 2}), folder / name)
    result = label_result(tmp_path)
    assert (result.rows, result["adjusted_rand"].value) == (6, 1)
