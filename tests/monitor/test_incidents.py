"""No bad window goes unjudged, and no fault of the stream hides one."""

import csv
import pickle
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streameval as se
from tests.support import close, values, write

MIDNIGHT = datetime(2026, 1, 1, tzinfo=UTC)
HOURLY = {"pred": "p", "true": "t", "time": "at", "window": "1h"}
ARI = {"fail_under": {"adjusted_rand": 0.8}}
DRIFT = {"pred": "p", "fail_over": {"size_drift": 0.2}}
HEALTHY, COLLAPSED = {"p": [0, 1, 2, 3] * 30}, {"p": [0] * 120}
FLAGS = "--pred p --true t --time at --window 1h --fail-under ari=0.8 --once --format json"


def hours(*numbers, bad=(), rows=40):
    true = np.arange(rows) % 4
    return pd.concat(
        pd.DataFrame({"t": true, "p": true * (hour not in bad), "at": at(hour)}) for hour in numbers
    )


def at(hour):
    return MIDNIGHT + timedelta(hours=hour)


def alerted(monitor):
    return [int(alert.window[11:13]) for alert in monitor.alerts()]


def spans(records):
    return [(record.began, record.ended, record.status) for record in records]


def reloaded(monitor):
    return pickle.loads(pickle.dumps(monitor))


@pytest.fixture
def watch(cli, data, tmp_path):
    return lambda *more: cli("watch", data, "--state", tmp_path / "state", *FLAGS.split(), *more)


@pytest.mark.parametrize("retention", [None, "2h"])
def test_every_window_of_an_update_is_judged(retention):
    monitor = se.Monitor(retention=retention, **HOURLY, **ARI)
    monitor.update(hours(*range(20), bad=(3, 4, 5)))
    assert alerted(monitor) == alerted(reloaded(monitor)) == [3, 4, 5]
    monitor.update(hours(20))
    assert alerted(monitor) == []
    assert spans(monitor.alert_history()) == [(at(3), at(6), "ended")]


def test_a_day_delivered_at_once_fails_once_and_stays_in_the_history(data, watch, tmp_path):
    for hour in (*range(10), *range(20, 24)):
        hours(hour, bad=(3, 4, 5, 21)).to_parquet(data / f"{hour}.parquet", index=False)
    first, second = watch(), watch("--html", tmp_path / "page.html")
    assert (first.status, len(first.json["alerts"])) == (1, 4)
    assert "the worst of 4 windows" in first.err
    assert (second.status, second.json["alerts"]) == (0, [])
    history = second.json["alert_history"]
    assert [(each["began"][11:16], each["ended"][11:16]) for each in history] == [
        ("03:00", "06:00"),
        ("21:00", "22:00"),
    ]
    assert watch("--alerts-after", history[0]["sequence"]).json["alert_history"] == history[1:]
    assert (
        "<td>2026-01-01 03:00</td><td>2026-01-01 06:00</td>" in (tmp_path / "page.html").read_text()
    )


def test_a_round_that_dies_before_it_reports_is_reported_by_the_next(data, watch, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    hours(*range(6), bad=(1,)).to_parquet(data / "day.parquet", index=False)
    with monkeypatch.context() as patch:
        patch.setattr("streameval.cli.watching.print_json", interrupt)
        assert watch().status == 130
    assert [watch().status, watch().status] == [1, 0]


def test_a_rewritten_file_is_judged_again(data, watch):
    for hour in range(4):
        hours(hour).to_parquet(data / f"{hour}.parquet", index=False)
    assert watch().status == 0
    hours(1, bad=(1,)).to_parquet(data / "1.parquet", index=False)
    assert watch().status == 1
    hours(1).to_parquet(data / "1.parquet", index=False)
    done = watch()
    assert (done.status, done.json["alert_history"][0]["status"]) == (0, "withdrawn")


def test_late_rows_begin_join_and_withdraw_alerts():
    monitor = se.Monitor(**HOURLY, **ARI)
    monitor.update(hours(*range(8), bad=(1, 3, 6)))
    seen = monitor.alert_history()
    assert spans(seen) == [
        (at(1), at(2), "ended"),
        (at(3), at(4), "ended"),
        (at(6), None, "ongoing"),
    ]
    monitor.update(hours(2, bad=(2,)))
    assert alerted(monitor) == [2, 6]
    news = monitor.alert_history(after=seen[-1].sequence)
    assert spans(news) == [(at(1), at(4), "ended"), (at(3), at(4), "merged")]
    assert news[0].id == seen[0].id
    monitor.update(hours(6, rows=4000))
    assert (alerted(monitor), monitor.alert_history()[-1].status) == ([], "withdrawn")


@given(st.lists(st.tuples(st.integers(0, 7), st.booleans()), min_size=1, max_size=8))
def test_the_history_is_the_runs_of_bad_windows_in_whatever_order_rows_come(deliveries):
    monitor, heard, seen = se.Monitor(metrics="ari", **HOURLY, **ARI), {}, 0
    for number, (hour, is_bad) in enumerate(deliveries):
        monitor.update(hours(hour, bad=[hour] * is_bad, rows=8 * 2**number))
        for record in monitor.alert_history(after=seen):
            heard[record.id], seen = record, record.sequence
    monitor.update(hours(8, 9, rows=4000))
    heard |= {record.id: record for record in monitor.alert_history(after=seen)}
    expected, was_bad = [], False
    for window in monitor.windows():
        if is_bad := window["p"]["adjusted_rand"].value < 0.8:
            expected.append((expected.pop()[0] if was_bad else window.start, window.end, "ended"))
        was_bad = is_bad
    standing = [each for each in heard.values() if each.status not in ("withdrawn", "merged")]
    assert sorted(spans(standing)) == expected


def test_an_alert_outlives_the_windows_in_which_it_began():
    monitor = se.Monitor(retention="2h", **HOURLY, **ARI)
    for hour in range(12):
        monitor = reloaded(monitor)
        monitor.update(hours(hour, bad=range(2, 9)))
    assert spans(monitor.alert_history()) == [(at(2), at(9), "ended")]


def test_without_windows_the_history_goes_by_the_clock(limit):
    limit(alerts_kept=1)
    monitor, before = se.Monitor(pred="p", fail_over={"noise_share": 0.5}), datetime.now(UTC)
    for labels in ([-1], [0] * 3, [-1] * 9, [0] * 27, [-1] * 81):
        monitor.update({"p": labels})
    ended, ongoing = monitor.alert_history()
    assert before <= ended.began <= ended.ended <= ongoing.began <= datetime.now(UTC)
    assert (ended.value, ongoing.ended) == (close(10 / 13), None)


def test_windows_too_many_to_judge_are_named(limit):
    limit(panes_to_judge=3)
    monitor = se.Monitor(retention="2h", **HOURLY, **ARI)
    with pytest.warns(se.InputWarning, match="before 2026-01-01 14:00.* not judged"):
        monitor.update(hours(*range(20), bad=(3, 15)))
    assert (alerted(monitor), monitor.report().rows) == ([15], 800)


def seconds(start, stop, bad=False, per_second=2):
    times = MIDNIGHT.timestamp() + np.arange(start, stop, 1 / per_second)
    true = np.arange(len(times)) % 3
    return pd.DataFrame({"t": true, "p": true * (not bad), "at": times})


WRONG = seconds(9 * 3600, 9 * 3600 + 1, per_second=1)
WRONG_CLOCKS = {
    "among others": [pd.concat([seconds(0, 120), WRONG])],
    "alone": [seconds(0, 120), WRONG],
    "first of all": [WRONG, seconds(0, 120)],
    "again and again": [seconds(0, 120), WRONG, WRONG, WRONG],
    "a tenth of the rows": [pd.concat([seconds(0, 120), seconds(32400, 32520, per_second=0.2)])],
    "row by row": [*(seconds(s, s + 1, per_second=1) for s in range(90, 120)), WRONG],
}


@pytest.mark.parametrize("case", WRONG_CLOCKS)
def test_a_clock_that_is_hours_ahead_does_no_harm(case):
    monitor = se.Monitor(**HOURLY | {"window": "30s"}, **ARI)
    for batch in WRONG_CLOCKS[case]:
        monitor.update(batch)
    monitor.update(seconds(120, 620, bad=True))
    assert (monitor.report()["p"].late, len(monitor.alerts())) == (0, 16)
    assert max(w.end for w in monitor.windows() if w.closed) == MIDNIGHT + timedelta(seconds=600)


def test_a_watcher_is_not_fooled_by_a_file_with_a_wrong_clock(data, watch):
    for number, rows in enumerate([seconds(0, 120), WRONG, seconds(120, 620, bad=True)]):
        rows.to_parquet(data / f"{number}.parquet", index=False)
        done = watch("--window", "30s")
    assert (done.status, done.json["results"]["p"]["late"]) == (1, 0)


def test_the_table_shows_the_present_and_the_alerts_that_are_over(data, watch):
    rows = pd.concat([hours(*range(4), bad=(1,)), hours(20, rows=1)])
    rows.to_parquet(data / "a.parquet", index=False)
    watch()
    shown = watch("--format", "table").out
    assert "Last window: 2026-01-01 03:00:00" in shown
    assert "From 2026-01-01 01:00:00 UTC to 2026-01-01 02:00:00 UTC (ended)" in shown


def test_time_moves_on_after_a_real_gap_and_late_rows_can_alert():
    monitor = se.Monitor(**HOURLY | {"window": "30s"}, fail_over={"late_share": 0.1})
    for batch in (seconds(0, 120), seconds(32400, 32520)):
        monitor.update(batch)
    assert ([window.closed for window in monitor.windows()], monitor.alerts()) == (
        [True] * 3 + [False],
        [],
    )
    monitor.update(pd.concat([seconds(0, 10), seconds(32520, 32550)]))
    assert [(alert.score, alert.value) for alert in monitor.alerts()] == [("late_share", 0.25)]
    monitor.update(seconds(32550, 32560))
    assert (monitor.alerts(), monitor.alert_history()[0].status) == ([], "ended")


@pytest.mark.parametrize(
    ("times", "first"),
    [
        ([20260101, 20260102], MIDNIGHT),
        ([20260101.0, np.nan], MIDNIGHT),
        (np.array([20260101], np.int32), MIDNIGHT),
        ([202601010930], at(9)),
        (["202601010930"], at(9)),
        ([20260101093000], at(9)),
        (range(20260100, 20260200), datetime(1970, 8, 23, 11, tzinfo=UTC)),
    ],
)
def test_numbers_that_spell_dates_are_dates(times, first):
    monitor = se.Monitor(pred="p", time="at", window="1h", missing="drop")
    monitor.update({"p": np.zeros(len(times), int), "at": np.array(times)})
    assert monitor.windows()[0].start == first


def test_a_number_among_dates_is_refused():
    with pytest.raises(se.InputError, match=r"row 2.*20260230 is not a date"):
        se.Monitor(**HOURLY).update(
            {"p": [0] * 3, "t": [0] * 3, "at": [20260227, 20260228, 20260230]}
        )


@pytest.mark.parametrize(
    "windows", [{"window": 1}, {"window": 1, "retention": 2}, {"window": 3, "retention": 6}]
)
@pytest.mark.parametrize("restarts", [False, True])
def test_drift_lasts_as_long_as_the_collapse(windows, restarts):
    monitor, alarms = se.Monitor(**windows, **DRIFT), []
    for batch in [HEALTHY] * 7 + [COLLAPSED] * 12 + [HEALTHY] * 12:
        monitor = reloaded(monitor) if restarts else monitor
        monitor.update(batch)
        alarms.append(bool(monitor.alerts()))
    recovery = 19 + windows["window"] - 1
    assert alarms == [False] * 7 + [True] * (recovery - 7) + [False] * (31 - recovery)
    assert [record.status for record in monitor.alert_history()] == ["ended"]


@pytest.mark.parametrize("window", [1, 2])
def test_a_collapse_that_is_the_oldest_window_kept_is_not_taken_for_health(window):
    steady, restarted = (se.Monitor(window=window, retention=7, **DRIFT) for _ in range(2))
    for state in "hhhcchhchhhhhhhh":
        restarted = reloaded(restarted)
        for monitor in (steady, restarted):
            monitor.update(HEALTHY if state == "h" else COLLAPSED)
        assert restarted.alerts() == steady.alerts()
    assert spans(restarted.alert_history()) == [
        (4 - window, 4 + window, "ended"),
        (8 - window, 7 + window, "ended"),
    ]


def test_drift_is_seen_across_an_outage_longer_than_the_retention():
    monitor = se.Monitor(time="at", window="1h", retention="2h", **DRIFT)
    for hour in (0, 1, 2, 50, 51):
        monitor.update(hours(hour, bad=(50, 51)))
    assert [alert.window[:13] for alert in monitor.alerts()] == ["2026-01-03 02"]


def test_a_first_window_of_a_few_rows_is_not_held_against_the_stream():
    monitor = se.Monitor(window=1, **DRIFT)
    for batch in ({"p": [0, 0]}, HEALTHY, HEALTHY):
        monitor.update(batch)
    assert monitor.alerts() == []


def test_a_row_from_long_ago_is_not_held_against_the_stream_either():
    monitor = se.Monitor(time="at", window="1h", **DRIFT)
    monitor.update(pd.concat([hours(-9000, rows=1), hours(0)]))
    for hour in (1, 2):
        monitor.update(hours(hour))
    assert monitor.alerts() == []


@pytest.mark.parametrize("window", [1, 3])
def test_the_operator_can_accept_drift(window):
    monitor = se.Monitor(window=window, **DRIFT)
    for batch in [HEALTHY] * 6 + [COLLAPSED] * 4:
        monitor.update(batch)
    monitor.accept_drift()
    monitor = reloaded(monitor)
    assert (monitor.alerts(), spans(monitor.alert_history())[0][1:]) == ([], (10, "accepted"))
    for _ in range(5):
        monitor.update(COLLAPSED)
        assert monitor.alerts() == []
    monitor.update(HEALTHY)
    assert len(monitor.alerts()) == 1
    with pytest.raises(se.InputError, match="threshold on size_drift"):
        se.Monitor(pred="p", window=1).accept_drift()


def test_a_watcher_holds_drift_until_it_is_accepted(cli, data, tmp_path):
    flags = "--pred p --time at --window 1h --retention 2h --fail-over size_drift=0.2 --once"
    statuses = []
    for hour in range(10):
        hours(hour, bad=range(2, 10)).to_parquet(data / f"{hour}.parquet", index=False)
        accept = ["--accept-drift"] * (hour == 8)
        statuses.append(
            cli("watch", data, "--state", tmp_path / "s", *flags.split(), *accept).status
        )
    assert statuses == [0, 0, 0, 1, 1, 1, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("truth", "option"), [(None, {"missing": "drop"}), (-1, {"true_noise": "drop"})]
)
def test_signals_describe_all_predicted_rows(truth, option, random):
    limits = {
        "fail_under": {"n_clusters": 2},
        "fail_over": {"size_drift": 0.5, "centroid_shift": 1},
    }
    columns = {"pred": "p", "features": "x", "window": 1, **limits}
    blind, monitor = se.Monitor(**columns), se.Monitor(true="t", **option, **columns)
    for labelled in (60, 15, 0):
        pred = random.integers(-1, 3, 60)
        rows = {
            "p": pred,
            "x": pred + random.random(60),
            "t": [0] * labelled + [truth] * (60 - labelled),
        }
        for each in (blind, monitor):
            each.update(rows)
        assert monitor.alerts() == []
    signals = ["n_clusters", "noise_share", "explained_variance", "size_drift", "centroid_shift"]
    pd.testing.assert_frame_equal(monitor.to_pandas()[signals], blind.to_pandas()[signals])
    shares = [1, 0.25, 0] if truth is None else [1, 1, 1]
    assert monitor.to_pandas()["labelled_share"].tolist() == shares


def countries(hour, bad=()):
    sizes = {"AR": 400, "BR": 40, "=CL": 4}
    return pd.concat(
        hours(hour, bad=[hour] * (c in bad), rows=n).assign(c=c) for c, n in sizes.items()
    )


def test_slices_are_scored_and_judged_in_each_window():
    limits = {"fail_under": {"ari": 0.7}, "fail_over": {"size_drift": 0.2}}
    monitor = se.Monitor(by="c", min_rows=10, **HOURLY, **limits)
    batches = [countries(0), countries(1, bad=["BR", "=CL"]), countries(2), countries(3)]
    monitor.update(pd.concat(batches))
    monitor = reloaded(monitor)
    assert [(alert.score, alert.by, alert.window[11:13]) for alert in monitor.alerts()] == [
        ("adjusted_rand", {"c": "BR"}, "01"),
        ("size_drift", {"c": "BR"}, "01"),
    ]
    for report, rows in [
        *zip(monitor.windows(), batches, strict=True),
        (monitor.report(), pd.concat(batches)),
    ]:
        for key, expected in se.evaluate(rows, pred="p", true="t", by="c").slices.items():
            assert values(expected["p"]).items() <= values(report.slices[key]["p"]).items()
    assert monitor.to_pandas(slices=True).query("c == 'BR'")["adjusted_rand"].tolist() == [
        1,
        0,
        1,
        1,
    ]


def test_a_watcher_writes_its_windows_as_csv(data, watch, tmp_path):
    pd.concat([countries(0, bad=["BR"]), countries(1)]).to_parquet(data / "a.parquet", index=False)
    for _ in range(2):
        done = watch("--by", "c", "--min-rows", 10, "--windows", tmp_path / "windows.csv")
    assert "adjusted_rand of 'p' for c='BR'" in done.err
    assert [each["by"]["c"] for each in done.json["windows"][0]["slices"]] == ["=CL", "AR", "BR"]
    lines = list(csv.DictReader((tmp_path / "windows.csv").read_text().splitlines()))
    assert [(each["start"], each["slice"], each["rows"]) for each in lines[:2]] == [
        (MIDNIGHT.isoformat(), "", "444"),
        (MIDNIGHT.isoformat(), "c='=CL'", "4"),
    ]
    assert [float(each["adjusted_rand"]) for each in lines[2:4]] == [1, 0]
    mine = tmp_path / "mine.csv"
    mine.write_text("a,b\n")
    assert (watch("--by", "c", "--windows", mine).status, mine.read_text()) == (2, "a,b\n")


def test_counts_and_normalize_are_as_in_evaluate(random, cli, data, tmp_path):
    rows = {
        "p": random.integers(0, 3, 90),
        "t": random.integers(0, 3, 90),
        "n": random.integers(0, 5, 90),
    }
    rows |= {"x": random.random((90, 3)), "at": np.arange(90) * 100}
    options = {"features": "x", "counts": "n", "normalize": True}
    expected = se.evaluate(rows, pred="p", true="t", metrics="one_pass", **options)
    monitor = se.Monitor(**HOURLY, **options)
    monitor.update(rows)
    assert values(monitor.report()["p"]) == close(values(expected["p"]))
    assert monitor.to_pandas()["rows"].sum() == rows["n"].sum()
    write(data / "a.parquet", rows)
    flags = *FLAGS.split(), "--features", "x", "--counts", "n"
    found = cli("watch", data, "--state", tmp_path / "s", *flags, "--normalize").json["results"][
        "p"
    ]
    assert {name: score["value"] for name, score in found["scores"].items()} == close(
        values(expected["p"])
    )
    assert "normalize True" in cli("watch", data, "--state", tmp_path / "s", *flags).err


def test_a_sliding_window_takes_few_merges(monkeypatch):
    merges, merge = [], se.Contingency()._summary.__class__.merge
    monkeypatch.setattr(
        "streameval.statistics.summary.Summary.merge", lambda *a: merges.append(merge(*a))
    )
    rows = seconds(0, 128, per_second=1)
    monitor = se.Monitor(metrics="rand", **HOURLY | {"window": "128s", "slide": "1s"})
    monitor.update(rows)
    assert monitor.to_pandas()["rows"].tolist() == [*range(1, 128), *range(128, 0, -1)]
    assert len(merges) < 255 * 8  # Merging each window's panes anew would take 255 * 64.
