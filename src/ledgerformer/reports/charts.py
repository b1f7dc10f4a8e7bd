"""Charts as inline SVG."""

import io

import matplotlib
from matplotlib.figure import Figure

COLOURS = {
    "trees": "#0072b2",
    "network": "#e69f00",
    "hybrid": "#009e73",
}  # told apart by colour-blind readers


def curves(arms: dict[str, dict[str, list[float]]], base_rate: float) -> str:
    """ROC and precision-recall curves."""
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ledgerformer", "font.size": 9}):
        figure = Figure(figsize=(8.4, 3.5), layout="constrained")
        roc, precision = figure.subplots(1, 2)
        for arm, points in arms.items():
            colour = COLOURS.get(arm, "#777777")
            roc.plot(
                [0, *points["false_alarms"]], [0, *points["recall"]], color=colour, label=arm, linewidth=1.2
            )
            precision.plot(points["recall"], points["precision"], color=colour, linewidth=1.2)
        roc.plot([0, 1], [0, 1], ":", color="#999999", label="chance")
        precision.axhline(base_rate, linestyle=":", color="#999999")
        roc.set(xlabel="False positive rate", ylabel="Recall", xlim=(0, 1), ylim=(0, 1.01))
        precision.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.01))
        roc.legend(frameon=False, loc="lower right")
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return text.getvalue()[text.getvalue().index("<svg") :]
