"""The report of a forecaster, and of a batch that it made."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ledgerformer.reports.report import _Illustrated

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ForecastReport(_Illustrated):
    """The `backtest`, the models' `weights`, the TFT's `importances` and, after a forecast, its `batch`."""

    _text, _page = "forecast.txt", "forecast.html"

    def _render(self, template: str, **more: Any) -> str:
        return super()._render(template, fan=_fan, **more)


def _fan(chart: Mapping[str, Any]) -> str:
    from ledgerformer.reports.charts import COLOURS, LOWERS, _drawn  # Matplotlib is slow to import

    periods, past = np.array(chart["periods"], "M8[D]"), chart["past"]
    ahead, (low, lower, median, upper, high) = periods[len(past) :], chart["bands"]

    def draw(figure: "Figure") -> None:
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
