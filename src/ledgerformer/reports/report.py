"""The findings and reports that calls return. Each is a mapping that also prints, and renders."""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import jinja2

MEANS = {"regression": "mean", "uplift": "mean outcome", "multiclass": "share outside the largest class"}


def _figure(value: float | None, sign: str = "") -> str:
    return "n/a" if value is None else f"{value:{sign},.{4 if abs(value) < 10 else 1}f}"


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ledgerformer.reports"),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["figure"] = _figure
    templates.filters["percent"] = lambda value, sign="": "n/a" if value is None else f"{value:{sign}.2%}"
    templates.globals["mean_title"] = lambda task: MEANS.get(task, "base rate")
    return templates


class Findings(Mapping[str, Any]):
    """What was read and inferred, and what looks wrong."""

    _text = "findings.txt"

    def __init__(self, content: dict[str, Any]) -> None:
        self._content = content

    def __getitem__(self, key: str) -> Any:
        return self._content[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._content)

    def __len__(self) -> int:
        return len(self._content)

    def __repr__(self) -> str:
        # Column names come from files, and must not steer a terminal.
        return "".join(c if c.isprintable() or c == "\n" else "?" for c in self._render(self._text).rstrip())

    @property
    def json(self) -> str:
        return json.dumps(self._content, indent=1) + "\n"

    def _render(self, template: str, **more: Any) -> str:
        return _templates().get_template(template).render(self._content, **more)


class _Illustrated(Findings):
    _page: str

    @property
    def html(self) -> str:
        """One page that needs no other file."""
        from ledgerformer.reports import charts  # Matplotlib is slow to import

        return self._render(self._page, svg=charts.svg, timeline=charts.timeline, fan=charts.fan)

    def _repr_html_(self) -> str:
        return self.html


class Report(_Illustrated):
    """The findings, the comparison of the arms, and what a validator asks."""

    _text, _page = "report.txt", "report.html"


class Page(_Illustrated):
    """One example's reasons and events."""

    _text, _page = "applicant.txt", "applicant.html"


class Monitor(_Illustrated):
    """Figures by period, and the `alerts` among them."""

    _text, _page = "monitor.txt", "monitor.html"


class ForecastReport(_Illustrated):
    """The `backtest`, the models' `weights`, the TFT's `importances` and, after a forecast, its `batch`."""

    _text, _page = "forecast.txt", "forecast.html"
