"""Compare eight clustering algorithms in one call, and draw the result into comparison.png."""

from matplotlib import pyplot
from sklearn import cluster
from sklearn.datasets import make_blobs

import streameval as se
from streameval import charts

points, truth = make_blobs(
    1500, centers=6, cluster_std=[0.5, 0.7, 1.0, 1.3, 0.6, 1.6], random_state=11
)
algorithms = {
    "K-Means": cluster.KMeans(6, n_init=10, random_state=0),
    "Affinity Propagation": cluster.AffinityPropagation(
        damping=0.9, preference=-150, random_state=0
    ),
    "Agglomerative": cluster.AgglomerativeClustering(6),
    "Mean Shift": cluster.MeanShift(bandwidth=3, bin_seeding=True),
    "Bisecting K-Means": cluster.BisectingKMeans(6, random_state=0),
    "DBSCAN": cluster.DBSCAN(eps=0.55, min_samples=8),
    "OPTICS": cluster.OPTICS(min_samples=25, xi=0.03, min_cluster_size=0.06),
    "BIRCH": cluster.Birch(n_clusters=6),
}
labelings = {name: algorithm.fit_predict(points) for name, algorithm in algorithms.items()}

report = se.evaluate(points, pred=labelings, true=truth, details=True)
print(report)
print("\nBest by adjusted_rand:", report.best("adjusted_rand"))
print("\nWhere DBSCAN joins different classes:", report["DBSCAN"].merges, sep="\n")

figure, axes = pyplot.subplots(2, 3, figsize=(13, 6.4), layout="constrained")
charts.compare(report, "adjusted_rand", ax=axes[0, 0])
charts.compare(report, "silhouette", ax=axes[0, 1])
charts.compare(report, "davies_bouldin", kind="stem", ax=axes[0, 2])
for chart, ax in zip((charts.contingency, charts.silhouettes, charts.sizes), axes[1], strict=True):
    chart(report["DBSCAN"], ax=ax)
    ax.set_title(f"DBSCAN: {ax.get_title()}", size=10)
figure.savefig("comparison.png", dpi=100)
