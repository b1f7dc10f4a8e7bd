"""Rows of codes as weighted sets of tokens."""

import numpy as np

from ledgerformer.compiled import compiled
from ledgerformer.data.arrays import Array, offsets_of
from ledgerformer.data.fields import PAD
from ledgerformer.data.tokeniser import Block
from ledgerformer.model.batches.tokens import Slots
from ledgerformer.nn.batch import Bags

DOUBLINGS = 34  # tokens on a scale that doubles
TIME_BLUR = 2.0


def scaled(amounts: dict[int, Array], plain: list[Array]) -> Bags:
    """Bags of `plain` tokens and, for each amount, the two tokens around it. Infinity has the last token."""
    tokens, weights = list(plain), [np.ones(len(column)) for column in plain]
    for first, amount in amounts.items():
        place = np.where(np.isinf(amount), DOUBLINGS - 1, np.minimum(np.log2(1 + amount), DOUBLINGS - 2))
        below = np.minimum(place.astype(np.int64), DOUBLINGS - 2)
        tokens += [first + below, first + below + 1]
        weights += [1 - (place - below), place - below]
    offsets = np.arange(len(tokens[0]) + 1, dtype=np.int32) * len(tokens)
    return Bags(
        np.stack(tokens, 1, dtype=np.int32).ravel(), np.stack(weights, 1, dtype=np.float32).ravel(), offsets
    )


def bags_of(block: Block, rows: Array, slots: Slots) -> Bags:
    return Bags(*_tokens(block.codes, block.shares, rows, *slots))


def end_to_end(parts: list[Bags]) -> Bags:
    """The bags of each part in turn."""
    if len(parts) == 1:
        return parts[0]
    offsets = offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])).astype(np.int32)
    return Bags(
        np.concatenate([p.tokens for p in parts]), np.concatenate([p.weights for p in parts]), offsets
    )


def side_by_side(parts: list[Bags]) -> Bags:
    """Bag i holds the tokens of every part's bag i."""
    offsets = np.add.reduce(np.stack([part.offsets for part in parts]), dtype=np.int32)
    tokens, weights = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.float32)
    free = offsets[:-1].copy()
    for part in parts:
        sizes = np.diff(part.offsets)
        places = np.repeat(free - part.offsets[:-1], sizes) + np.arange(len(part.tokens))
        tokens[places], weights[places] = part.tokens, part.weights
        free += sizes
    return Bags(tokens, weights, offsets)


@compiled
def _tokens(
    codes: Array, shares: Array, rows: Array, marker: int, first: Array, weight: Array
) -> tuple[Array, Array, Array]:
    room = len(rows) * (1 + codes.shape[1] + shares.shape[1])
    tokens, weights = np.empty(room, np.int32), np.empty(room, np.float32)
    offsets = np.zeros(len(rows) + 1, np.int32)
    at = 0
    for i in range(len(rows)):
        tokens[at], weights[at] = marker, 1.0
        at += 1
        for slot in range(codes.shape[1]):
            code = codes[rows[i], slot]
            if code == PAD or weight[slot] == 0:
                continue
            share = shares[rows[i], slot] / 255 if slot < shares.shape[1] else 0.0
            tokens[at], weights[at] = first[slot] + code, weight[slot] * (1 - share)
            at += 1
            if share:
                tokens[at], weights[at] = first[slot] + code + 1, weight[slot] * share
                at += 1
        offsets[i + 1] = at
    return tokens[:at], weights[:at], offsets
