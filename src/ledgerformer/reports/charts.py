"""Charts as inline SVG."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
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
RAISES, LOWERS, MOST_EVENTS = "#d55e00", "#0072b2", 2_000


def svg(chart: Mapping[str, Any]) -> str:
    def draw(figure: Figure) -> None:
        axes = figure.add_axes(
            (0.17, 0.14, 0.8, 0.77), title=chart["title"], xlabel=chart["x"], ylabel=chart["y"]
        )
        for name, (x, y) in chart["lines"].items():
            style = ":" if name in GUIDES else ".-" if len(x) < 20 else "-"
            axes.plot(x, y, style, color=COLOURS.get(name, "#888888"), label=name, linewidth=1.2)
        axes.legend(frameon=False)

    return _drawn(draw, (4.3, 3.3), chart["title"])


def timeline(events: Sequence[Mapping[str, Any]]) -> str:
    """A lane for each stream. An event's size and colour show how far it moves the score, and which way."""
    shown = sorted(events, key=lambda event: abs(event["attribution"]))[-MOST_EVENTS:]
    lanes = sorted({event["stream"] for event in shown}, reverse=True)
    shares = np.array([event["attribution"] for event in shown])
    sizes = np.abs(shares) / max(np.abs(shares).max(), 1e-12)

    def draw(figure: Figure) -> None:
        figure.set_layout_engine("constrained")
        axes = figure.add_subplot(ylim=(-0.6, len(lanes) - 0.4))
        times, colours = (
            np.array([event["time"] for event in shown], "M8[s]"),
            np.where(shares > 0, RAISES, LOWERS),
        )
        places = [lanes.index(event["stream"]) for event in shown]
        axes.scatter(
            times,
            places,
            10 + 240 * sizes,
            np.where(sizes < 0.1, "#aab0b8", colours),
            alpha=0.75,
            linewidths=0,
        )
        axes.set_yticks(range(len(lanes)), [lane[:40] for lane in lanes])

    return _drawn(draw, (8.6, 0.9 + 0.42 * len(lanes)), "timeline")


def _drawn(draw: Callable[[Figure], None], size: tuple[float, float], name: str) -> str:
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": name, "font.size": 9, "text.parse_math": False}
    settings |= {"axes.spines.top": False, "axes.spines.right": False, "date.converter": "concise"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        draw(figure := Figure(figsize=size))
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return text.getvalue()[text.getvalue().index("<svg") :]


def fan(chart: Mapping[str, Any]) -> str:
    periods, past = np.array(chart["periods"], "M8[D]"), chart["past"]
    ahead, (low, lower, median, upper, high) = periods[len(past) :], chart["bands"]

    def draw(figure: Figure) -> None:
        axes = figure.add_axes((0.15, 0.16, 0.82, 0.74), title=chart["title"], ylabel="Sales, as an index")
        axes.plot(periods[: len(past)], past, ".-", color=COLOURS["observed"], linewidth=1, markersize=2)
        for band in ((low, high), (lower, upper)):
            if len(ahead) > 1:
                axes.fill_between(ahead, *band, color=LOWERS, alpha=0.2, linewidth=0)
            else:
                axes.vlines(ahead, *band, color=LOWERS, alpha=0.2, linewidth=6)
        axes.plot(ahead, median, ".-", color=LOWERS, linewidth=1.2, markersize=2)
        axes.set_ylim(bottom=min(0, *past, *low))

    return _drawn(draw, (4.3, 2.7), chart["title"])
