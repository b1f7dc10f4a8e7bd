"""Charts as inline SVG."""

import io
from collections.abc import Mapping
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# Told apart by colour-blind readers.
COLOURS = {
    "trees": "#0072b2",
    "network": "#e69f00",
    "hybrid": "#009e73",
    "champion": "#cc79a7",
    "observed": "#1c2430",
}
GUIDES = ("chance", "ideal")


def svg(chart: Mapping[str, Any]) -> str:
    settings: Any = {
        "svg.fonttype": "none",
        "svg.hashsalt": chart["title"],
        "font.size": 9,
        "text.parse_math": False,
    }
    with matplotlib.rc_context(settings):
        figure = Figure(figsize=(4.3, 3.3))
        axes = figure.add_axes(
            (0.16, 0.14, 0.81, 0.77), title=chart["title"], xlabel=chart["x"], ylabel=chart["y"]
        )
        axes.spines[["top", "right"]].set_visible(False)
        for name, (x, y) in chart["lines"].items():
            style = ":" if name in GUIDES else ".-" if len(x) < 20 else "-"
            axes.plot(x, y, style, color=COLOURS.get(name, "#888888"), label=name, linewidth=1.2)
        axes.legend(frameon=False)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return text.getvalue()[text.getvalue().index("<svg") :]
