"""The rest of what a bank predicts: each task's events, and its label. All share one split by time."""

from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

from ledgerformer.simulate.months import DAY, HORIZON, HOUR, MINUTE, Array, Months

PRODUCTS = ["savings", "loan", "insurance", "premium"]
SERVICES = {"STREAM FLIX": 11.99, "TUNE BOX": 9.99, "IRON GYM": 34.0, "CLOUD DRIVE": 2.49, "DAILY NEWS": 15.0}
ONLINE = ["APP STORE", "GAME CREDITS", "CHARITY ONLINE", "BEAN COFFEE"]
TASKS: dict[str, tuple[str, dict[str, Any]]] = {
    "default": ("binary", {"label": "defaulted"}),
    "first_party_fraud": ("binary", {"label": "busted_out"}),
    "card_testing": ("binary", {"label": "card_test"}),
    "recurring": ("binary", {"label": "recurs"}),
    "laundering": ("binary", {"label": "launders"}),
    "engagement": ("binary", {"label": "opens"}),
    "uplift": ("uplift", {"label": "tops_up", "treatment": "messaged"}),
    "products": ("multilabel", {"label": PRODUCTS}),
    "lifetime_value": ("regression", {"label": "value"}),
}
Tables = dict[str, pl.DataFrame]


def with_tasks(
    bank: Months, at: Array, streams: Tables, decisions: pl.DataFrame
) -> tuple[Tables, pl.DataFrame, pl.DataFrame]:
    """The streams and the decisions at the entries `at`, both widened, and the card payments as examples."""
    rng, level = bank.rng, bank.state["level"][at]
    attention, appetite = rng.standard_normal((2, bank.customers))
    busts, sprees, top_ups = _bust_outs(bank, at)
    launders, laundered = _rings(bank, at)
    ordinary = pl.concat([streams["payments"], sprees, _online(bank)], how="vertical_relaxed")
    payments = pl.concat(
        [
            ordinary.with_columns(card_test=0, recurs=0),
            _card_tests(bank).with_columns(card_test=1, recurs=0),
            _subscriptions(bank, appetite).with_columns(card_test=0, recurs=1),
        ]
    )
    sent = bank.some(1.0)
    opened = rng.random(len(sent)) < expit(2 * attention[bank.customer[sent]] - 0.5)
    streams = streams | {
        "payments": payments.drop("card_test", "recurs"),
        "deposits": pl.concat([streams["deposits"], top_ups]),
        "transfers": pl.concat([streams["transfers"], laundered]),
        "messages": bank.table(sent, bank.any_time(sent), reaction=np.where(opened, "opened", "ignored")),
    }

    def happens(odds: Array) -> Array:
        return np.asarray(rng.random(len(at)) < expit(odds), np.int8)

    own, messaged = bank.customer[at], rng.integers(0, 2, len(at))
    wealth = (np.log(bank.income[own]) - 7.9) / 0.4
    takes = (wealth - level - 1.5, 1.2 * level - 1.5, 0.8 * wealth - 2, 1.5 * appetite[own] - 2)
    split = pl.when(pl.col("as_of") >= np.unique(decisions["as_of"])[-2].item()).then(pl.lit("test"))
    decisions = decisions.with_columns(
        busted_out=busts,
        launders=launders,
        opens=happens(2 * attention[own] - 0.5),
        messaged=messaged,
        # A message moves those who read them, and puts off a few who do not.
        tops_up=happens(0.4 * wealth - 1.2 + messaged * (2.4 * expit(2 * attention[own]) - 0.6)),
        value=happens(appetite[own] - level) * bank.money(at, 0.02 * np.exp(0.7 * appetite[own]), 0.9),
        **{product: happens(odds) for product, odds in zip(PRODUCTS, takes, strict=True)},
        split=split.otherwise(pl.lit("train")),
    )
    payments = payments.rename({"time": "as_of"}).filter(pl.col("as_of") >= decisions["as_of"].min())
    return streams, decisions, payments.with_columns(split=split.otherwise(pl.lit("train"))).sort("as_of")


def _bust_outs(bank: Months, at: Array) -> tuple[Array, pl.DataFrame, pl.DataFrame]:
    """First-party fraud: small top-ups that build a limit, then a spree. Some honest customers do either."""
    rng, draw = bank.rng, bank.rng.random(len(at))
    busts = draw < 0.03
    topping, spending = (
        np.repeat(own, rng.poisson(3, len(own))) for own in (at[draw < 0.08], at[busts | (draw > 0.95)])
    )
    sprees = bank.table(
        spending, bank.any_time(spending), amount=bank.money(spending, 0.2, 0.4), merchant="GADGET WORLD"
    )
    top_ups = bank.table(topping, bank.any_time(topping), amount=50.0 * rng.integers(1, 5, len(topping)))
    return busts.astype(np.int8), sprees, top_ups


def _rings(bank: Months, at: Array) -> tuple[Array, pl.DataFrame]:
    """Money goes round a ring within days. Honest chains pass it on alike, and do not close."""
    rng, launders, parts = bank.rng, np.zeros(len(at), np.int8), []
    for month in np.unique(bank.month[at]):
        free = rng.permutation(np.flatnonzero(bank.month[at] == month))
        for group in range(max(len(free) // 40, 2)):
            members, closes = free[5 * group : 5 * group + rng.integers(3, 6)], group % 2 == 0
            senders = at[members if closes else members[:-1]]
            launders[members] = closes
            start = bank.start[at[members[0]]] - rng.integers(0, 20 * (HORIZON - 1) * DAY)
            times = start + rng.integers(HOUR, 2 * DAY, len(senders)).cumsum()
            amounts = (rng.lognormal(6.3, 0.5) * 0.98 ** np.arange(len(senders))).round(2)
            recipients = bank.customer[at[np.roll(members, -1)]][: len(senders)]
            parts.append(bank.table(senders, times, recipient=recipients, amount=amounts))
    return launders, pl.concat(parts)


def _online(bank: Months) -> pl.DataFrame:
    """Small honest payments, so that an amount or a merchant alone marks no test and no subscription."""
    at, rng = bank.some(0.6), bank.rng
    amounts = np.where(
        rng.random(len(at)) < 0.3, rng.choice([*SERVICES.values()], len(at)), rng.lognormal(1, 1, len(at))
    )
    return bank.table(
        at, bank.any_time(at), amount=amounts.round(2), merchant=rng.choice([*ONLINE, *SERVICES], len(at))
    )


def _card_tests(bank: Months) -> pl.DataFrame:
    """Bursts of small payments, seconds or minutes apart, that try whether a stolen card works."""
    bursts, rng = bank.some(0.006), bank.rng
    sizes = rng.integers(3, 9, len(bursts))
    at, start = np.repeat(bursts, sizes), np.repeat(bank.any_time(bursts), sizes)
    times, amounts = start + rng.integers(0, 10 * MINUTE, len(at)), rng.lognormal(0.6, 0.8, len(at)).round(2)
    return bank.table(at, times, amount=amounts, merchant=rng.choice(ONLINE, len(at)))


def _subscriptions(bank: Months, appetite: Array) -> pl.DataFrame:
    """One price on one day of each month."""
    parts, rng = [], bank.rng
    for service, price in SERVICES.items():
        has, day = rng.random(bank.customers) < expit(1.2 * appetite - 2), rng.integers(1, 27, bank.customers)
        at = bank.open[has[bank.customer[bank.open]]]
        times = bank.start[at] + day[bank.customer[at]] * DAY + rng.integers(0, DAY, len(at))
        parts.append(bank.table(at, times, amount=price, merchant=service))
    return pl.concat(parts)
