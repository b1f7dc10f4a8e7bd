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


def scaled(amounts: dict[int, Array], plain: Array | list[Array]) -> Bags:
    """Bags of `plain` tokens and, for each amount, the two tokens around it. Infinity has the last token."""
    sizes = np.array(list(amounts.values()), np.float64)
    others = np.asarray(plain, np.int64).reshape(len(plain), sizes.shape[1])
    return Bags(*_scaled(np.array(list(amounts)), sizes, others))


@compiled
def _scaled(firsts: Array, amounts: Array, plain: Array) -> tuple[Array, Array, Array]:
    count, size = amounts.shape[1], len(plain) + 2 * len(amounts)
    tokens, weights = np.empty(count * size, np.int32), np.ones(count * size, np.float32)
    offsets = np.zeros(count + 1, np.int32)
    for bag in range(count):
        for row in range(len(plain)):
            tokens[bag * size + row] = plain[row, bag]
        for row in range(len(amounts)):
            amount, at = amounts[row, bag], bag * size + len(plain) + 2 * row
            place = DOUBLINGS - 1 if amount == np.inf else min(np.log2(1 + amount), DOUBLINGS - 2)
            below = min(int(place), DOUBLINGS - 2)
            tokens[at], tokens[at + 1] = firsts[row] + below, firsts[row] + below + 1
            weights[at], weights[at + 1] = 1 - (place - below), place - below
        offsets[bag + 1] = (bag + 1) * size
    return tokens, weights, offsets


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
    if len(parts) == 1:
        return parts[0]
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
    room = len(rows) * (1 + codes.shape[1] + shares.shape[1]) + 1
    tokens, weights = np.empty(room, np.int32), np.empty(room, np.float32)
    offsets, at = np.zeros(len(rows) + 1, np.int32), np.uint64(0)
    # Every token is written, and one that is not wanted is overwritten: a branch here cannot be foreseen.
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        tokens[at], weights[at] = marker, 1.0
        at += np.uint64(1)
        for slot in range(codes.shape[1]):
            code, share = codes[row, slot], shares[row, slot] * (1 / 255) if slot < shares.shape[1] else 0.0
            wanted = (code != PAD) & (weight[slot] != 0)
            tokens[at], weights[at] = first[slot] + code, weight[slot] * (1 - share)
            at += np.uint64(wanted)
            if slot < shares.shape[1]:
                tokens[at], weights[at] = first[slot] + code + 1, weight[slot] * share
                at += np.uint64(wanted & (share != 0))
        offsets[i + 1] = at
    return tokens[: offsets[-1]], weights[: offsets[-1]], offsets
