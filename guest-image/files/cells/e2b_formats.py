"""Runs in a kernel that E2B's clients use, and adds the forms of a result that they expect."""

from __future__ import annotations

import json

from IPython import get_ipython
from IPython.core.formatters import BaseFormatter

# The columns of a larger frame would not fit in a result.
MAX_FRAME_CELLS = 200_000


class FrameFormatter(BaseFormatter):
    format_type = "e2b/data"
    print_method = "_repr_e2b_data_"
    _return_type = dict


def frame_as_columns(frame: object) -> dict | None:
    if frame.size > MAX_FRAME_CELLS:
        return None
    options = {"orient": "values", "date_format": "iso", "default_handler": str, "double_precision": 15}
    return {str(name): json.loads(column.to_json(**options)) for name, column in frame.items()}


def as_json(value: list | dict) -> list | dict | None:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError, RecursionError):
        return None


display = get_ipython().display_formatter
frames = display.formatters["e2b/data"] = FrameFormatter(parent=display)
# pandas 3 names the class by the package.
for module in ("pandas.core.frame", "pandas"):
    frames.for_type_by_name(module, "DataFrame", frame_as_columns)
for kind in (list, dict):
    display.formatters["application/json"].for_type(kind, as_json)
