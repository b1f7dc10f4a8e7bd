"""A made-up example of any schema, to export and check the networks on without a customer's data."""

import numpy as np
import polars as pl

from ledgerformer.data.dataset import Dataset, Schema
from ledgerformer.data.fields import NULL
from ledgerformer.data.store import Store
from ledgerformer.data.times import DAY, HOUR, NEVER
from ledgerformer.data.tokeniser import Block, Tokeniser
from ledgerformer.data.views import Plan
from ledgerformer.features.graph import AROUND, OWN
from ledgerformer.features.walks import NEIGHBOURS
from ledgerformer.spec.task import INCOMING

AS_OF = 20_000 * DAY


def sample_of(schema: Schema, events: int, seed: int) -> Dataset:
    """With this many events in each stream, ever further apart."""
    rng, key, as_of = np.random.default_rng(seed), np.zeros(1, np.int32), np.array([AS_OF])

    def block(tokeniser: Tokeniser, count: int) -> Block:
        sizes = np.repeat([own.size for own in tokeniser.fields], [own.slots for own in tokeniser.fields])
        codes, shape = (
            rng.integers(NULL, sizes.astype(int), (count, len(sizes))),
            (count, len(tokeniser.numbers)),
        )
        return Block(
            codes.astype(np.int16), rng.normal(size=shape).astype(np.float32), np.zeros(shape, np.uint8)
        )

    place, around = (
        rng.random((1, len(OWN)), np.float32),
        rng.random((1, 2, NEIGHBOURS, len(AROUND)), np.float32),
    )
    around[:, :, events:] = np.nan
    plans = {}
    for name, stream in schema.streams.items():
        time = AS_OF - np.arange(events, 0, -1) ** 2 * HOUR // 4
        account = rng.integers(1, 9, events).astype(np.uint64) if "account" in stream.roles else None
        peer = rng.integers(9, size=events) if name.removesuffix(INCOMING) in schema.graphs else None
        spans, rows = (time, time, np.full(events, NEVER)), block(stream.layout.tokeniser, events)
        plans[name] = Plan(
            Store(np.array([0, events]), *spans, None, account, peer, rows, NEVER), key, as_of, None
        )
    static = {name: block(tokeniser, 1) for name, tokeniser in schema.static.items()}
    return Dataset(schema, pl.DataFrame(), key, as_of, static, plans, lambda *_: (place, around))
