"""The two tables of a batch, and what its report says of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from ledgerformer.forecast.book import Book
from ledgerformer.forecast.ensemble import Ensemble
from ledgerformer.forecast.figures import examples_of, fan_of
from ledgerformer.forecast.loans import offers
from ledgerformer.forecast.plan import COLUMNS, ROUTES
from ledgerformer.progress import Progress


class Batch:
    """Gives the rows by period and the totals, a bounded number of sellers at a time."""

    def __init__(self, ensemble: Ensemble, book: Book, progress: Progress) -> None:
        self.ensemble, self.book, self.progress = ensemble, book, progress
        self._counts, self._offers, self._offered = np.zeros(len(ROUTES), np.int64), 0, 0.0
        self._fans: list[dict[str, Any]] = []

    def __iter__(self) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        book, steps = self.book, self.book.plan.steps
        periods = book.plan.first_day(book.origin + np.arange(steps)).astype("M8[D]")
        for sellers, routes, quantiles in self.ensemble.over(book):
            keys, names = book.keys(sellers), pl.Series("route", ROUTES).gather(routes)
            each, table = (
                np.repeat(np.arange(len(sellers)), steps),
                quantiles[:, :-1].reshape(-1, len(COLUMNS)),
            )
            rows = pl.DataFrame([keys.gather(each), pl.Series("period", np.tile(periods, len(sellers)))])
            rows = rows.hstack(pl.from_numpy(table, COLUMNS, orient="row")).with_columns(names.gather(each))
            totals = keys.to_frame().hstack(pl.from_numpy(quantiles[:, -1], COLUMNS, orient="row"))
            totals = totals.with_columns(names)
            if book.spec.loan:
                offer, repayment = offers(quantiles[:, -1], routes, book.spec.loan)
                totals = totals.with_columns(offer=offer, repayment=repayment)
                self._offers += int((offer > 0).sum())
                self._offered += float(offer.sum())
            self._counts += np.bincount(routes, minlength=len(ROUTES))
            for title, at in () if self._fans else examples_of(routes, quantiles[:, -1, -1]):
                windows = book.panel(sellers[at : at + 1]).windows(
                    np.zeros(1, np.int64), np.array([book.origin])
                )
                self._fans.append(fan_of(title, windows, quantiles[at : at + 1]))
            self.progress("Forecasting", (sellers[-1] + 1) / len(book))
            yield rows, totals

    @property
    def summary(self) -> dict[str, Any]:
        """Once the rows are all given."""
        book, loan = self.book, self.book.spec.loan
        return {
            "first_period": book.plan.date(book.origin),
            "sellers": len(book),
            "routes": dict(zip(ROUTES, self._counts.tolist(), strict=True)),
            "loan": loan and {"terms": loan.model_dump(), "offers": self._offers, "offered": self._offered},
            "fans": self._fans,
        }
