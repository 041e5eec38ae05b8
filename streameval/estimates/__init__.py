"""Private. The label scores of all predicted rows, estimated from the truth of a sample."""

from streameval.estimates.sample import DESIGNS, Labeling, Sample
from streameval.estimates.scoring import differences, estimate

__all__ = ["DESIGNS", "Labeling", "Sample", "differences", "estimate"]
