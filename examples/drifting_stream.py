"""Monitor a deployed K-Means model while its data drifts, and draw the signals into drift.png."""

import numpy as np
from matplotlib import pyplot
from sklearn.cluster import KMeans

import streameval as se
from streameval import charts

random = np.random.default_rng(0)
centres = random.uniform(-10, 10, (5, 8))


def draw(rows, drift):
    return centres[random.integers(0, 5, rows)] + random.standard_normal((rows, 8)) + drift


training = draw(20_000, drift=0)
model = KMeans(5, n_init=5, random_state=0).fit(training)
baseline = se.Moments()
baseline.update(training, model.labels_)

monitor = se.Monitor(
    pred="cluster",
    features="x",
    time="at",
    window="1h",
    baseline=baseline,
    fail_over={"baseline_mse": 12},
)
reported = set()
for minute in range(0, 12 * 60, 10):
    points = draw(2000, drift=max(minute - 5 * 60, 0) / 300)
    at = np.full(len(points), np.datetime64("2026-01-01") + np.timedelta64(minute, "m"))
    monitor.update({"x": points, "cluster": model.predict(points), "at": at}, batch_id=minute)
    for alert in set(monitor.alerts()) - reported:
        reported.add(alert)
        print(alert)

# Every cluster moves together, so only the comparison with the baseline can see it.
figure, axes = pyplot.subplots(1, 2, figsize=(11, 3.4), layout="constrained")
charts.over_time(monitor, "explained_variance", ax=axes[0]).set_ylim(0, 1)
charts.over_time(monitor, "baseline_mse", ax=axes[1]).axhline(12, color="red", linestyle="--")
figure.savefig("drift.png")
