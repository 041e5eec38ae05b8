import datetime
import warnings
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from streameval.data.raw import BadColumnError
from streameval.data.times import NO_TIME, read_times

MOMENT = datetime.datetime(2026, 1, 31, 9, 30, tzinfo=datetime.UTC)
SECONDS = int(MOMENT.timestamp())


def read(*cells):
    return read_times(
        pa.array(cells, pa.large_string() if isinstance(cells[0], str) else None)
    ).tolist()


@pytest.mark.parametrize(
    "cell",
    [
        MOMENT,
        MOMENT.replace(tzinfo=None),
        MOMENT.astimezone(datetime.timezone(datetime.timedelta(hours=2))),
        *(SECONDS * 1000**power for power in range(4)),
        float(SECONDS),
        str(SECONDS),
        "2026-01-31T09:30:00Z",
        " 2026-01-31 11:30+02:00 ",
        "2026/01/31 09:30",
        "20260131093000",
        "31.01.2026 09:30",
        "31/01/2026 09:30",
        "1/31/2026 9:30 AM",
        "31 Jan 2026 09:30",
    ],
)
def test_spellings_of_one_moment(cell):
    assert read(cell, None) == [SECONDS * 10**6, NO_TIME]


def test_other_values_settle_the_order_of_day_and_month():
    assert read("01/02/2026", "13/02/2026") == read("2026-02-01", "2026-02-13")


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("01/02/2026", "day or its month"),
        ("09:30", "not a time"),
        ("soon", "not a time"),
        (True, "must be"),
    ],
)
def test_what_is_not_clearly_a_time_is_refused(cell, cause):
    with pytest.raises(BadColumnError, match=cause):
        read(cell)


def test_threads_leave_the_warning_filters_alone():
    read("31 Jan 2026")  # Importing pandas adds filters of its own.
    before = list(warnings.filters)
    cells = [f"{day} Jan {year}" for day in range(1, 29) for year in range(2000, 2020)]
    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(lambda _: read(*cells) and list(warnings.filters), range(16)))
    assert [*seen, warnings.filters] == [before] * 17
