"""Charts of a report. Each draws on ``ax``, or on a new figure, and returns the matplotlib axes.

``contingency``, ``silhouettes`` and ``sizes`` take ``report[pred]`` from a run with
``details=True``.
"""

from streameval.render.agreement_chart import agreement
from streameval.render.cluster_charts import contingency, silhouettes, sizes
from streameval.render.score_charts import against_k, compare, over_time

__all__ = ["against_k", "agreement", "compare", "contingency", "over_time", "silhouettes", "sizes"]
