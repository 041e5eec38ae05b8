"""A program written against a release must keep working: the surface may grow, and only grow.

``fixtures/surface-0.1.0.json`` is what this file prints when it is run with that release installed.
Never edit it. A later release adds a file of its own.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import tempfile
import warnings
from pathlib import Path

import pandas as pd
import pytest

import streameval as se
from streameval import charts, metrics
from streameval.cli.main import run, streameval

RELEASES = sorted((Path(__file__).parent / "fixtures").glob("surface-*.json"))
REQUIRED = "required"
OPERATORS = {"__add__", "__radd__", "__iadd__", "__float__", "__getitem__", "__iter__", "__len__"}
MADE_BY_STREAMEVAL = {"Report", "Result", "State", "Window"}  # Their constructors are private.


def parameters(function):
    """Each parameter's position, if it has one, and its default."""
    described = {}
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind)
        default = REQUIRED if each.default is each.empty else repr(each.default)
        position = place if each.kind < each.VAR_POSITIONAL else None
        name = stars or ("/" if each.kind is each.POSITIONAL_ONLY else "") + each.name
        described[name] = {"position": position, "default": None if stars else default}
    return described


def python_surface():
    """The signatures, and for each module and class the names that it has."""
    signatures, members = {}, {}
    for module in (se, metrics, charts):
        members[module.__name__] = sorted(name for name in module.__all__ if hasattr(module, name))
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            if not inspect.isclass(value):
                signatures[path] = parameters(value)
                continue
            bases = [base.__name__ for base in value.__mro__[1:] if is_public(base)]
            members[f"{path} is a"] = bases
            if issubclass(value, BaseException):
                continue
            if name not in MADE_BY_STREAMEVAL:
                signatures[path] = parameters(value)
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            names = {*dir(value), *(field.name for field in fields)}
            members[path] = sorted(n for n in names if n in OPERATORS or not n.startswith("_"))
            for member, method in inspect.getmembers(value, inspect.isfunction):
                if not member.startswith("_") and method.__module__.startswith("streameval"):
                    signatures[f"{path}.{member}"] = parameters(method)
    return signatures, members


def is_public(kind):
    return not kind.__module__.startswith("streameval") or kind.__name__ in se.__all__


def command_surface():
    """Each command's flags as a signature, and the values that each flag takes."""
    signatures, members = {}, {}
    for name, command in streameval.commands.items():
        flags = signatures[f"streameval {name}"] = {}
        for each in (flag.to_info_dict() for flag in command.params):
            # click's versions differ in whether a switch that is off defaults to False or None.
            default = None if each["default"] is False else each["default"]
            for spelling in each["opts"] + each["secondary_opts"]:
                default = REQUIRED if each["required"] else default
                flags[spelling] = {"position": None, "default": default}
                takes = "no value" if each.get("is_flag") else "a value"
                repeats = ["repeats"] if each["multiple"] or each["nargs"] < 0 else []
                choices = each["type"].get("choices", ())
                members[f"streameval {name} {spelling}"] = [takes, *repeats, *choices]
    return signatures, members


def printed(*arguments):
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()),
    ):
        assert run([str(argument) for argument in arguments]) in (0, 1)
    return out.getvalue()


def key_paths(value, path=""):
    """The path to each value in some JSON, with the kind of that value."""
    if isinstance(value, dict) and value:
        return {p for key, item in value.items() for p in key_paths(item, f"{path}.{key}")}
    if isinstance(value, list) and value:
        return {each for item in value for each in key_paths(item, f"{path}[]")}
    return {f"{path}: {type(value).__name__}"}


def output_surface(folder):
    """The keys of every kind of JSON, and the columns of every table, from real runs."""
    rows = pd.DataFrame({"id": range(600)}).eval("t = id % 3\np = id % 4 - 1\nat = id * 20")
    rows["x"] = rows.p + rows.id % 7 / 4
    rows["point"] = rows.p * 1.0  # With no scatter, Calinski-Harabasz is a stand-in.
    data, truth, state = (folder / name for name in ("a.parquet", "truth.parquet", "a.state"))
    rows.to_parquet(data)
    rows[5:].to_parquet(truth)
    columns = data, "--pred", "p", "--true", "t"
    features, as_json = ("--features", "x"), ("--format", "json")
    files = "--per-row", folder / "row.parquet", "--per-cluster", folder / "cluster.parquet"
    watch = "watch", *columns, *features, "--once", "--time", "at", "--window", "1h"
    runs = {
        "score": ("score", *columns, *features, "--metric", "all", "--save-state", state, *files),
        "score, joined": (
            "score",
            *columns,
            "--true-data",
            truth,
            "--on",
            "id",
            "--metric",
            "rand",
        ),
        "score, stand-in": ("score", data, "--pred", "p", "--features", "point"),
        "merge": ("merge", state),
        "watch": (*watch, "--state", folder / "ledger", "--fail-under", "rand=1"),
    }
    members = {
        f"JSON of {name}": sorted(key_paths(json.loads(printed(*arguments, *as_json))))
        for name, arguments in runs.items()
    }
    members["Score.to_dict"] = sorted(key_paths(se.Score(0.5, False, 9, 0.4, 0.6).to_dict()))
    for name in ("row", "cluster"):
        members[f"--per-{name}"] = list(pd.read_parquet(folder / f"{name}.parquet"))
    with warnings.catch_warnings(action="ignore"):
        report = se.evaluate(data, pred="p", true="t", features="x", details=True)
    members["Report.to_pandas"] = [report.to_pandas().index.name, *report.to_pandas()]
    for name in ("per_cluster", "merges", "splits"):
        members[f"Result.{name}"] = list(getattr(report["p"], name))
    for name in ("score", "merge", "watch"):
        header = printed(*runs[name], "--format", "csv").splitlines()[0].split(",")
        # Scripts read CSV by position too, so a new column can only go at the end.
        members[f"CSV of {name}"] = [f"{place}: {column}" for place, column in enumerate(header)]
    return members


def surface(folder):
    (functions, names), (commands, values) = python_surface(), command_surface()
    return {"signatures": functions | commands, "members": names | values | output_surface(folder)}


def breaks(released, current):
    """Every way in which a program written against ``released`` could fail on ``current``."""
    for owner, members in released["members"].items():
        present = current["members"].get(owner, ())
        yield from (f"{owner}: {member} is gone" for member in members if member not in present)
    for function, before in released["signatures"].items():
        now = current["signatures"].get(function)
        if now is None:
            yield f"{function} is gone"
            continue
        for name, old in before.items():
            if name not in now:
                yield f"{function}: {name} is gone"
            elif old["position"] not in (None, now[name]["position"]):
                yield f"{function}: {name} has moved"
            elif old["default"] not in (REQUIRED, now[name]["default"]):
                yield f"{function}: {name} has another default"
        for name in now.keys() - before.keys():
            if now[name]["default"] == REQUIRED:
                yield f"{function}: {name} is new and required"


def test_the_released_surface_still_stands(tmp_path):
    current = surface(tmp_path)
    assert RELEASES
    for release in RELEASES:
        assert list(breaks(json.loads(release.read_text()), current)) == []


@pytest.mark.parametrize(
    ("changed", "found"),
    [
        (lambda a, b=1, *, c=2, new=3: None, []),
        (lambda a=0, b=1, c=2: None, []),
        (lambda a, b=1: None, ["f: c is gone"]),
        (lambda a, b=1, *, c=3: None, ["f: c has another default"]),
        (lambda a, b=1, *, c: None, ["f: c has another default"]),
        (lambda a, new=0, b=1, *, c=2: None, ["f: b has moved"]),
        (lambda a, *, b=1, c=2: None, ["f: b has moved"]),
        (lambda a, b=1, *, c=2, new: None, ["f: new is new and required"]),
    ],
)
def test_additions_pass_and_other_changes_are_caught(changed, found):
    def of(function):
        return {"members": {}, "signatures": {"f": parameters(function)}}

    assert list(breaks(of(lambda a, b=1, *, c=2: None), of(changed))) == found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sections = surface(Path(scratch))
    lines = {  # One line for each function, command or output.
        title: ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in found.items())
        for title, found in sections.items()
    }
    print("{" + ",\n".join(f'"{title}": {{\n{text}\n}}' for title, text in lines.items()) + "}")
