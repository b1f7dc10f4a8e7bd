"""A small batch for every encoder and objective, recorded so that a GPU host needs only torch and NumPy.

Run this file to record them again, after a change to what a network reads.
"""

import dataclasses
import gzip
import json
from pathlib import Path

import numpy as np

from ledgerformer.nn import batch, design

FILE = Path(__file__).parent / "stored" / "batches.json.gz"


def _plain(value):
    if isinstance(value, np.ndarray):
        return {"array": value.ravel().tolist(), "dtype": value.dtype.str, "shape": value.shape}
    if dataclasses.is_dataclass(value):
        return {
            "design": type(value).__name__,
            "of": {name: _plain(own) for name, own in vars(value).items()},
        }
    if isinstance(value, tuple):
        return {"tuple": type(value).__name__, "of": [_plain(own) for own in value]}
    return value


def _typed(value):
    if "array" in value:
        return np.array(value["array"], value["dtype"]).reshape(value["shape"])
    if "design" in value:
        return getattr(design, value["design"])(**value["of"])
    if "tuple" in value:
        return (
            tuple(value["of"]) if value["tuple"] == "tuple" else getattr(batch, value["tuple"])(*value["of"])
        )
    return value


def cases():
    """By `encoder-objective`: the design or the shape, and the batch."""
    return json.loads(gzip.decompress(FILE.read_bytes()), object_hook=_typed)


def record():
    from tables import inputs_of, lender, linked, task_of

    from ledgerformer.model.designs import SIZES, design_of
    from ledgerformer.model.inference import Feeder
    from ledgerformer.model.pretexts import LESSONS
    from ledgerformer.model.pretraining import REFUSED
    from ledgerformer.spec import ModelOptions

    tables, rows, found = lender(), np.array([0, 240, 241, 482]), {}
    inputs = inputs_of(task_of(tables))
    answers = [np.float32(own) for own in (rows[:, None] % 2, np.zeros((4, 0)), np.full(4, 0.25))]
    options = {name: (inputs, ModelOptions(encoder=name)) for name in SIZES}
    options["joint"] = inputs, ModelOptions(fusion="joint")
    options["graph"] = inputs_of(linked(tables)), ModelOptions()
    for name, (own, model) in options.items():
        drawn = design_of(own, model, None)
        feeder = Feeder(
            own.data, drawn, [], np.array(own.matrix[:, : drawn.columns]) if drawn.columns else None
        )
        found[f"{name}-supervised"] = drawn, (feeder.build(rows), *answers)
        shape = drawn.backbone
        for objective in LESSONS if name in SIZES else ():
            if (name, objective) not in REFUSED:
                lessons = LESSONS[objective](inputs.data, shape, "31d")
                found[f"{name}-{objective}"] = (
                    shape,
                    lessons.batch(np.arange(480, 483), np.random.default_rng(0)),
                )
    FILE.write_bytes(
        gzip.compress(json.dumps({k: _plain(own) for k, own in found.items()}).encode(), mtime=0)
    )


if __name__ == "__main__":
    record()
