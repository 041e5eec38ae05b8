"""The heat map of every labeling against every other."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from streameval.render.axes import as_text, prepared
from streameval.render.wording import better

_MOST_ANNOTATED, _MOST_NAMED = 10, 30


def agreement(matrix: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw the agreement of every labeling with every other as a heat map.

    Darker cells agree more. A pale row and column mark a labeling that differs from the rest, and
    dark blocks mark labelings that found the same solution. Up to ten labelings, each cell shows
    its value.

    Parameters
    ----------
    matrix : pandas.DataFrame
        What ``streameval.agreement`` returned, or any selection of its rows and columns.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import streameval as se
    >>> matrix = se.agreement({"a": [0, 0, 1, 1], "b": [1, 1, 0, 0], "c": [0, 0, 1, 2]})
    >>> agreement(matrix).get_title()
    'agreement by adjusted_rand'
    """
    metric = matrix.attrs.get("metric", "")
    values, is_distance = matrix.to_numpy(float), better(metric) == "lower"
    ax = prepared(ax, 6.4, 5.4)
    image = ax.imshow(values, cmap="Blues_r" if is_distance else "Blues", interpolation="nearest")
    ax.set_facecolor("lightgrey")  # It shows where the score is undefined.
    ax.figure.colorbar(image, ax=ax, shrink=0.8)
    for axis, names, angle in ((ax.xaxis, matrix.columns, 90), (ax.yaxis, matrix.index, 0)):
        places = range(0, len(names), (len(names) - 1) // _MOST_NAMED + 1)
        axis.set_ticks(places, [as_text(names[place]) for place in places], rotation=angle, size=8)
    if max(values.shape) <= _MOST_ANNOTATED:
        for (row, column), value in np.ndenumerate(values):
            dark = not np.isnan(value) and sum(image.to_rgba(value)[:3]) < 1.8
            text = "n/a" if np.isnan(value) else f"{value:.2f}"
            colour = "white" if dark else "black"
            ax.text(column, row, text, ha="center", va="center", size=8, color=colour)
    ax.set_ylabel("taken as the truth")
    ax.set_title(f"agreement by {metric}" if metric else "agreement", size=10)
    return ax
