"""Offers, sized so that the sales withheld at a chosen quantile repay them with their fee."""

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.forecast.plan import DORMANT
from ledgerformer.spec.forecast import PERCENTS, Loan


def offers(totals: Array, routes: Array, loan: Loan) -> tuple[Array, Array]:
    """Each seller's offer and its repayment, from the quantiles of its total [sellers, levels]."""
    sales = totals[:, PERCENTS.index(round(loan.quantile * 100))].astype(np.float64)
    most = np.clip(loan.share * sales / (1 + loan.fee), 0, loan.cap or np.inf)
    offer = np.where(routes == DORMANT, 0, np.floor(most * 100 + 1e-6) / 100)
    return offer, np.round(offer * (1 + loan.fee), 2)


def outcome(totals: Array, routes: Array, actual: Array, loan: Loan) -> dict[str, float | None]:
    """How the offers would have fared, had each seller taken its own and gone on selling as it did."""
    offer, owed = offers(totals, routes, loan)
    made, withheld = offer > 0, loan.share * np.maximum(actual, 0)
    return {
        "quantile": loan.quantile,
        "offers": int(made.sum()),
        "offered": float(offer.sum()),
        "covered": float((withheld >= owed - 0.005)[made].mean()) if made.any() else None,
        "collected": float(np.minimum(withheld, owed).sum() / owed.sum()) if made.any() else None,
    }
