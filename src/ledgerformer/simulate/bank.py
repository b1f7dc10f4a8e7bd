"""Customers whose hidden state drifts from month to month, and drives both their events and their defaults.

The state has four independent parts, each of which shows in its own way:

- level: lower pay, late repayments, fuller cards, disputes and gambling;
- order: cash is drawn just before the repayment, rather than just after it;
- spacing: a failed login is retried within a minute, rather than an hour;
- timing: money is sent away within hours of pay day, rather than on any day.

The last three change no count and no amount.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

from ledgerformer.errors import InputError, suggest
from ledgerformer.simulate.months import HORIZON, HOUR, MINUTE, SIGNALS, Months
from ledgerformer.simulate.tasks import TASKS, with_tasks

EVERYDAY = [
    "FRESH MARKET",
    "CORNER GROCER",
    "CITY TRANSIT",
    "FUEL STOP",
    "BEAN COFFEE",
    "NOODLE BAR",
    "BOOK NOOK",
]
RISKY = ["LUCKY SPIN CASINO", "QUICK BET ONLINE", "PAYDAY LOAN FEE"]
TOWNS = ["NORTHGATE", "RIVERSIDE", "OLD TOWN", "HARBOUR", "WESTFIELD", "AIRPORT"]


@dataclass(frozen=True)
class Bank:
    """Simulated tables. `examples.true_probability` is the chance that each label was drawn with."""

    streams: dict[str, pl.DataFrame]
    customers: pl.DataFrame
    examples: pl.DataFrame
    payments: pl.DataFrame | None = None  # with `every_task`: card payments as examples

    def task_keys(self, name: str = "default") -> dict[str, Any]:
        """The keys of a task over these tables."""
        known = TASKS if self.payments is not None else ["default"]
        if name not in known:
            raise InputError(
                f"This bank has no task '{name}'; `every_task` adds some. {suggest(name, known)}"
            )
        streams: dict[str, Any] = {
            name: {"path": rows, "key": "customer", "time": "time"} for name, rows in self.streams.items()
        }
        streams["tradelines"]["account"] = "account"
        streams["transfers"]["ignore" if self.payments is None else "counterparty"] = "recipient"
        task, roles = TASKS[name]
        if self.payments is not None and roles["label"] in self.payments.columns:
            examples = {"path": self.payments, "horizon": "0d", "features": ["amount", "merchant"]}
        else:
            examples = {"path": self.examples, "horizon": f"{HORIZON}mo", "features": ["requested"]}
        examples |= {"key": "customer", "time": "as_of", **roles}
        return {
            "task": task,
            "streams": streams,
            "profile": {"path": self.customers, "key": "customer"},
            "examples": examples | ({} if self.payments is None else {"split": "split"}),
            "protected": ["sex"],
            "simulated": True,
        }


def simulate(
    customers: int = 3_000,
    months: int = 10,
    seed: int = 0,
    signals: Collection[str] = SIGNALS,
    every_task: bool = False,
) -> Bank:
    """Simulate a bank. Only the parts of the state named in `signals` move the chance of default.

    `every_task` adds fraud, laundering, subscriptions, products and a campaign, each with its label.
    """
    if every_task and months < 8:
        raise InputError(f"every_task needs 8 months or more to split by time, not {months}.")
    rng = np.random.default_rng(seed)
    bank = Months(customers, months, rng)
    deposits, transfers = _pay_days(bank)
    repayments, cash, tradelines = _credit(bank)
    streams = {
        "deposits": deposits,
        "payments": pl.concat([_purchases(bank), cash]),
        "logins": _logins(bank),
        "disputes": _disputes(bank),
        "repayments": repayments,
        "tradelines": tradelines,
        "transfers": transfers,
    }
    profile = {
        "customer": np.arange(customers),
        "stated_income": (bank.income * rng.lognormal(0, 0.2, customers)).round(-1),
        "home": rng.choice(["rents", "owns", "with family"], customers),
        "sex": rng.choice(["F", "M"], customers),
    }
    # Decisions fall on the first of the next month, once there are a few months of history.
    at = bank.open[(bank.month[bank.open] >= 3) & ((months - 1 - bank.month[bank.open]) % HORIZON == 0)]
    risk = sum(bank.state[signal][at] for signal in signals) / len(signals) ** 0.5
    probability = expit(2.2 * risk - 2.6)
    examples = {
        "customer": bank.customer[at],
        "as_of": bank.end[at] + 1,
        "requested": bank.money(at, 1.5, 0.5).round(-2),
        "defaulted": (rng.random(len(at)) < probability).astype(np.int8),
        "true_probability": probability,
    }
    decisions, payments = pl.DataFrame(examples), None
    if every_task:
        streams, decisions, payments = with_tasks(bank, at, streams, decisions)
    streams = {name: rows.sort("time", maintain_order=True) for name, rows in streams.items()}
    return Bank(streams, pl.DataFrame(profile), decisions, payments)


def _pay_days(bank: Months) -> tuple[pl.DataFrame, pl.DataFrame]:
    at, rng = bank.open, bank.rng
    paid = bank.any_time(at)
    deposits = bank.table(at, paid, amount=bank.money(at, np.exp(-0.15 * bank.state["level"][at]), 0.1))
    sent = np.where(
        bank.shows("timing", at), paid + rng.integers(MINUTE, 3 * HOUR, len(at)), bank.any_time(at)
    )
    recipient = (bank.customer[at] * 7 + rng.integers(1, 4, len(at))) % bank.customers
    return deposits, bank.table(at, sent, recipient=recipient, amount=bank.money(at, 0.2, 0.5))


def _credit(bank: Months) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    at, rng = bank.open, bank.rng
    repaid, late = bank.any_time(at), bank.shows("level", at, bias=-4.0)
    repayments = bank.table(
        at, repaid, amount=bank.money(at, 0.1, 0.2), days_late=late * rng.integers(1, 25, len(at))
    )
    drawn = repaid + np.where(bank.shows("order", at), -1, 1) * rng.integers(10 * MINUTE, 8 * HOUR, len(at))
    cash = bank.table(at, drawn, amount=bank.money(at, 0.04, 0.4), merchant="CASH MACHINE WITHDRAWAL")
    second = at[bank.customer[at] % 3 == 0]
    lines, card = np.concatenate([at, second]), np.repeat([0, 1], [len(at), len(second)])
    tradelines = {
        "customer": bank.customer[lines],
        "account": 2 * bank.customer[lines] + card,
        "time": bank.end[lines],
        "status": np.where(bank.shows("level", lines, bias=-4.5), "late", "current"),
        "utilisation": expit(0.5 * bank.state["level"][lines] + rng.standard_normal(len(lines))).round(2),
    }
    return repayments, cash, pl.DataFrame(tradelines)


def _purchases(bank: Months) -> pl.DataFrame:
    at, rng = bank.some(2.0), bank.rng
    names = np.where(bank.shows("level", at, -5.0), rng.choice(RISKY, len(at)), rng.choice(EVERYDAY, len(at)))
    branch = pl.Series(rng.integers(1, 40, len(at))).cast(pl.String)
    merchant = pl.Series(names) + " " + branch + " " + pl.Series(rng.choice(TOWNS, len(at)))
    return bank.table(at, bank.any_time(at), amount=bank.money(at, 0.015, 0.9), merchant=merchant)


def _logins(bank: Months) -> pl.DataFrame:
    at, plain, rng = bank.open, bank.some(0.5), bank.rng
    failed = bank.any_time(at)
    wait = np.where(bank.shows("spacing", at), MINUTE, HOUR) * rng.uniform(0.3, 1, len(at))
    return pl.concat(
        [
            bank.table(at, failed, outcome="failed"),
            bank.table(at, failed + wait.astype(np.int64), outcome="ok"),
            bank.table(plain, bank.any_time(plain), outcome="ok"),
        ]
    )


def _disputes(bank: Months) -> pl.DataFrame:
    at = bank.some(0.04 * np.exp(0.6 * bank.state["level"]))
    reason = bank.rng.choice(["not received", "not recognised", "charged twice"], len(at))
    return bank.table(at, bank.any_time(at), amount=bank.money(at, 0.03, 0.7), reason=reason)
