"""From shares of a score to its principal reasons."""

from typing import Any

import numpy as np
import polars as pl

from ledgerformer.explain.catalogue import Catalogue
from ledgerformer.explain.evidence import Evidence, evidence_of
from ledgerformer.explain.shares import Shares
from ledgerformer.explain.variants import GRAPH, TIMING, Player
from ledgerformer.spec.task import INCOMING

MOST, SLIGHT = 4, 0.01  # a share under this part of the largest is no principal reason
_WHERE = {"stream": pl.String, "field": pl.String, "contribution": pl.Float64}
REASONS = pl.List(pl.Struct({"code": pl.String, "text": pl.String, **_WHERE}))
CONTRIBUTIONS = pl.List(pl.Struct(_WHERE))


def where(player: Player) -> dict[str, Any]:
    return {"stream": player.table.removesuffix(INCOMING), "field": player.field}


def reasons_of(shares: Shares, catalogue: Catalogue) -> pl.Series:
    return pl.Series([principal(shares, at, catalogue) for at in range(len(shares.score))], dtype=REASONS)


def contributions_of(shares: Shares) -> pl.Series:
    count, players = shares.contributions.shape
    table = pl.DataFrame([own._asdict() for own in shares.variants.players])[
        np.tile(np.arange(players), count)
    ]
    table = table.rename({"table": "stream"}).with_columns(contribution=shares.contributions.ravel())
    return table.to_struct().reshape((count, players)).arr.to_list()


def principal(shares: Shares, example: int, catalogue: Catalogue) -> list[dict[str, Any]]:
    """Inputs that share a code are one reason, which has the sentence of the worst of them."""
    variants, own = shares.variants, shares.contributions[example]
    found: dict[str, list[Any]] = {}
    for at in np.argsort(-own, kind="stable"):
        if not catalogue.reasons and (len(found) == MOST or own[at] <= 0):
            break
        player = variants.players[at]
        evidence: Evidence | None = (
            evidence_of(variants, example, player) if player.field in (TIMING, GRAPH) else None
        )
        found.setdefault(
            catalogue.code(player, evidence.cause if evidence else None), [0.0, player, evidence]
        )[0] += own[at]
    ranked = sorted(found.items(), key=lambda item: -item[1][0])[:MOST]
    return [
        {"code": code, "text": catalogue.text(player, evidence or evidence_of(variants, example, player))}
        | where(player)
        | {"contribution": float(total)}
        for code, (total, player, evidence) in ranked
        if total > SLIGHT * own.max() > 1e-12
    ]
