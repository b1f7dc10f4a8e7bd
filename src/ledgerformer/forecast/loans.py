"""Offers, sized so that the sales withheld at a chosen quantile repay them with their fee."""

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.forecast.windows import Windows
from ledgerformer.spec.forecast import PERCENTS, Loan

HEADROOM = 2  # times the sales that a seller has proven


def ceilings(windows: Windows) -> Array:
    """The most sales that an offer may rest on, as a forecast follows even one or two large periods."""
    return HEADROOM * windows.plan.steps * windows.proven.astype(np.float64)


def offers(totals: Array, ceiling: Array, loan: Loan) -> dict[str, Array]:
    """The output columns, from the quantiles of each seller's total [sellers, levels]."""
    sales = np.clip(totals[:, PERCENTS.index(round(loan.quantile * 100))].astype(np.float64), 0, ceiling)
    most = np.minimum(loan.share * sales / (1 + loan.fee), loan.cap or np.inf)
    offer = np.floor(most * 100 + 1e-6) / 100
    return {"sized_on": sales, "offer": offer, "repayment": np.round(offer * (1 + loan.fee), 2)}


def outcome(totals: Array, ceiling: Array, actual: Array, loan: Loan) -> dict[str, float | None]:
    """How the offers would have fared, had each seller taken its own and gone on selling as it did."""
    _, offer, owed = offers(totals, ceiling, loan).values()
    made, withheld = offer > 0, loan.share * np.maximum(actual, 0)
    return {
        "quantile": loan.quantile,
        "offers": int(made.sum()),
        "offered": float(offer.sum()),
        "covered": float((withheld >= owed - 0.005)[made].mean()) if made.any() else None,
        "collected": float(np.minimum(withheld, owed).sum() / owed.sum()) if made.any() else None,
    }
