"""A first task file, guessed from the tables' column names and contents."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from ledgerformer.data.clocks import date_share
from ledgerformer.data.source import Source
from ledgerformer.data.spelling import as_categories
from ledgerformer.errors import InputError
from ledgerformer.spec import Table
from ledgerformer.spec.file import override

SAMPLE_ROWS = 50_000
_KEY = "cust|client|user|member|borrower|applicant|holder|person|seller"
_LABEL = "^(label|target|y)$|label|target|default|bad|churn|fraud|outcome|delinq"
_EARLIER = "prior|prev|past|ever|has|had"
_CUT_OFF = "as_?of|cut_?off|appl|decision"
_PROTECTED = "^(sex|gender|race|ethnicity|religion|nationality|marital_status|age)$"


@dataclass(frozen=True)
class _Sample:
    path: Path
    names: dict[str, str]
    rows: pl.DataFrame

    @classmethod
    def of(cls, path: Path) -> "_Sample":
        source = Source(Table(path, key=""), "init")
        return cls(path, source.names, next(source.batches(source.names)).head(SAMPLE_ROWS))

    @property
    def times(self) -> list[str]:
        dated = [
            values.name
            for values in self.rows
            if values.dtype in (pl.Date, pl.Datetime)
            or (values.dtype == pl.String and date_share(values[:500]) > 0.9)
        ]
        return _preferring(
            f"{_CUT_OFF}|^(time|date|timestamp)$", [c for c in dated if not re.search("birth|dob", c)]
        )

    @property
    def flags(self) -> list[str]:
        flat = (values for values in self.rows if not values.dtype.is_nested())
        binary = [
            v.name
            for v in flat
            if set(as_categories(v).drop_nulls()) in ({"0", "1"}, {"true", "false"}, {"yes", "no"})
        ]
        return sorted(_preferring(_LABEL, binary), key=lambda column: bool(re.match(_EARLIER, column)))


def _preferring(pattern: str, columns: Sequence[str]) -> list[str]:
    return sorted(
        columns, key=lambda column: (column not in ("label", "target"), not re.search(pattern, column))
    )


def draft(paths: Sequence[Path], folder: Path, settings: Iterable[str]) -> str:
    """The text of a task file that will stand in `folder`."""
    samples = [_Sample.of(path) for path in paths]
    labelled = [sample for sample in samples if sample.times and sample.flags]
    if not labelled:
        raise InputError(
            f"None of {', '.join(map(str, paths))} looks like the examples. "
            "Add a table with one row per decision: a key, a date and a label of 0 or 1."
        )
    examples = max(
        labelled,
        key=lambda s: (
            bool(re.search(_CUT_OFF, s.times[0])) + bool(re.search(_LABEL, s.flags[0])),
            -len(s.rows),
        ),
    )
    others = [sample for sample in samples if sample is not examples]
    candidates = [column for column in examples.names if column not in (*examples.times, *examples.flags)]
    keys = _preferring(_KEY, _preferring("id$", candidates))
    keys.sort(key=lambda column: -sum(column in sample.names for sample in others))
    if not keys:
        raise InputError(f"{examples.path}: no column could be the customer's key. Add one.")

    def section(sample: _Sample, **roles: str | None) -> dict[str, Any]:
        named = {
            role: sample.names[column] for role, column in roles.items() if column in sample.names and column
        }
        return {"path": os.path.relpath(sample.path.absolute(), folder.absolute()), **named}

    task: dict[str, Any] = {"streams": {}}
    for sample in others:
        key = next((c for c in [*keys, *_preferring(_KEY, list(sample.names))] if c in sample.names), "")
        if sample.times and not (
            sample.rows[key].is_unique().all() and re.search(f"{_KEY}|profile", sample.path.stem)
        ):
            account = next((c for c in sample.names if re.fullmatch("account(_?id)?", c) and c != key), None)
            name = re.sub(r"\W+", "_", sample.path.stem).strip("_") or "events"
            name += "_" * sum(
                taken.rstrip("_") == name for taken in [*task["streams"], "examples", "profile"]
            )
            task["streams"][name] = section(sample, key=key, time=sample.times[0], account=account)
        elif "profile" in task:
            raise InputError(
                f"Neither {task['profile']['path']} nor {sample.path} has events with a readable date. "
                "Write dates as 2026-03-31 or, if both tables describe customers, join them."
            )
        else:
            updated = next(
                (c for c in sample.times if re.search(f"updat|modif|snapshot|valid|{_CUT_OFF}", c)), None
            )
            task["profile"] = section(sample, key=key, time=updated)
    roles = {"key": keys[0], "time": examples.times[0], "label": examples.flags[0], "split": "split"}
    task["examples"] = section(examples, **roles)
    protected = sorted(
        {name for s in samples for column, name in s.names.items() if re.search(_PROTECTED, column)}
    )
    spare = [
        name
        for column, name in examples.names.items()
        if column not in roles.values() and name not in protected
    ]
    task = {"protected": protected} | task
    override(task, settings)
    task["examples"] = task.pop("examples", {})  # last, as the comments below belong to it
    return (
        "# A draft: check each guess, then run `ledgerformer check` on this file.\n"
        + yaml.safe_dump(
            {key: value for key, value in task.items() if value}, sort_keys=False, allow_unicode=True
        )
        + f"  # Other columns that could be the label: {[examples.names[c] for c in examples.flags[1:6]]}\n"
        * (len(examples.flags) > 1)
        + "  # How long a label takes to mature:\n  # horizon: 6mo\n"
        + "  # Columns here may be outcomes. Keep only those known at the decision:\n"
        + f"  # features: {yaml.safe_dump(spare, default_flow_style=True, width=2**30, allow_unicode=True)}"
    )
