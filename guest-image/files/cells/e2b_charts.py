"""Runs in a kernel that E2B's clients use, and describes each matplotlib figure as their `chart`.

matplotlib is slow to import, so nothing here does that before a cell has.
"""

from __future__ import annotations

import json
import re
import sys
from typing import TYPE_CHECKING

from IPython import get_ipython
from IPython.core.formatters import BaseFormatter

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

# More points would not fit in a result.
MAX_POINTS = 50_000
UNIT = re.compile(r"[(\[]([^()\[\]]+)[)\]]\s*$")


def label_of(artist: Artist, fallback: str) -> str:
    """matplotlib gives an artist without a label one that starts with an underscore."""
    label = artist.get_label()
    return label if label and not label.startswith("_") else fallback


def scale_of(axis: Axis) -> str:
    converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
    kinds = {"matplotlib.dates": "datetime", "matplotlib.category": "categorical"}
    return kinds.get(type(converter).__module__, axis.get_scale())


def values_on(axis: Axis, positions: list[float]) -> list[float | str]:
    scale = scale_of(axis)
    if scale == "datetime":
        return [sys.modules["matplotlib.dates"].num2date(each).isoformat() for each in positions]
    if scale == "categorical":
        return axis.get_major_formatter().format_ticks(positions)
    return [float(each) for each in positions]


def describe_labels(axes: Axes) -> dict:
    described = {}
    for name, label in (("x", axes.get_xlabel()), ("y", axes.get_ylabel())):
        unit = UNIT.search(label)
        described.update({f"{name}_label": label or None, f"{name}_unit": unit and unit[1]})
    return described


def describe_points(axes: Axes, kind: str, series: list[tuple[Artist, list]]) -> dict | None:
    from numpy import ma

    if sum(len(points) for _, points in series) > MAX_POINTS:
        return None
    described = {"type": kind, "elements": [], **describe_labels(axes)}
    for index, (artist, points) in enumerate(series):
        # A point that is missing or not a number is not drawn either.
        drawn = ma.compress_rows(ma.masked_invalid(points))
        xs, ys = (values_on(axis, [each[side] for each in drawn]) for side, axis in enumerate((axes.xaxis, axes.yaxis)))
        described["elements"].append(
            {"label": label_of(artist, f"Group {index}"), "points": list(zip(xs, ys, strict=True))}
        )
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        described[f"{name}_ticks"] = values_on(axis, axis.get_ticklocs())
        described[f"{name}_tick_labels"] = [text.get_text() for text in axis.get_ticklabels()]
        described[f"{name}_scale"] = scale_of(axis)
    return described


def describe_bars(axes: Axes, groups: list) -> dict:
    elements = []
    for index, bars in enumerate(groups):
        side = 1 if bars.orientation == "horizontal" else 0
        axis = (axes.xaxis, axes.yaxis)[side]
        names = [text.get_text() for text in axis.get_ticklabels()]
        # The bars of a histogram have no tick each, and are named by where they stand.
        if len(names) != len(bars):
            names = [str(each) for each in values_on(axis, [bar.get_center()[side] for bar in bars])]
        group = label_of(bars, f"Group {index}")
        elements += [
            {"label": name, "group": group, "value": float(size)}
            for name, size in zip(names, bars.datavalues, strict=True)
        ]
    return {"type": "bar", "elements": elements, **describe_labels(axes)}


def describe_contents(axes: Axes) -> dict | None:
    def having(artists: list, kind: str) -> list:
        return [each for each in artists if type(each).__name__ == kind]

    if wedges := having(axes.patches, "Wedge"):
        slices = [
            {"label": each.get_label(), "angle": float(each.theta2 - each.theta1), "radius": each.r} for each in wedges
        ]
        return {"type": "pie", "elements": slices}
    if groups := having(axes.containers, "BarContainer"):
        return describe_bars(axes, groups)
    if clouds := having(axes.collections, "PathCollection"):
        return describe_points(axes, "scatter", [(each, each.get_offsets()) for each in clouds])
    # A box plot is drawn with lines too, which it keeps out of the legend.
    if axes.lines and all(each.get_label() != "_nolegend_" for each in axes.lines):
        return describe_points(axes, "line", [(each, each.get_xydata()) for each in axes.lines])
    return None


def describe(axes: Axes) -> dict:
    return {"title": axes.get_title() or None, **(describe_contents(axes) or {"type": "unknown", "elements": []})}


class ChartFormatter(BaseFormatter):
    format_type = "e2b/chart"

    def __call__(self, value: object) -> dict | None:
        """A formatter that is registered by type would be dropped when inline plotting is set up."""
        figures = sys.modules.get("matplotlib.figure")
        if not figures or not isinstance(value, figures.Figure) or not value.axes:
            return None
        try:
            charts = json.loads(json.dumps([describe(axes) for axes in value.axes], allow_nan=False))
        except (AttributeError, IndexError, OverflowError, TypeError, ValueError):
            # The picture must still be shown.
            return None
        if len(charts) == 1:
            return charts[0]
        return {"type": "superchart", "title": value.get_suptitle() or None, "elements": charts}


display = get_ipython().display_formatter
display.formatters["e2b/chart"] = ChartFormatter(parent=display)
