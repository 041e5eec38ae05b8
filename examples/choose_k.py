"""Choose the number of clusters for K-Means, and draw the curves into choose_k.png."""

from matplotlib import pyplot
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

import streameval as se
from streameval import charts

points, _ = make_blobs(100_000, 10, centers=7, cluster_std=2, random_state=1)
labelings = {
    f"k_{k}": KMeans(k, n_init=2, random_state=0).fit_predict(points) for k in range(2, 13)
}

# At this size the silhouette is sampled, and all eleven labelings share the passes.
scores = ["silhouette", "calinski_harabasz", "inertia"]
report = se.evaluate(points, pred=labelings, metrics=scores)
print(report)
print("\nThe silhouette chooses", report.best("silhouette"))
print("Calinski-Harabasz chooses", report.best("calinski_harabasz"))

figure, axes = pyplot.subplots(1, 3, figsize=(13, 3.6), layout="constrained")
for score, ax in zip(scores, axes, strict=True):
    charts.against_k(report, score, ax=ax)
figure.savefig("choose_k.png")
