"""From a task to a network's design: its sizes, and which encoder reads which table."""

import numpy as np

from ledgerformer.data.dataset import Dataset
from ledgerformer.errors import InputError
from ledgerformer.features.graph import AROUND, OWN
from ledgerformer.model.base import Base
from ledgerformer.model.batches import batcher_of
from ledgerformer.model.batches.streams import lines_of_streams
from ledgerformer.model.batches.timeline import lines_of
from ledgerformer.model.inputs import Inputs
from ledgerformer.nn.design import TOKENWISE, Adapt, Design, EncoderName, Shape
from ledgerformer.spec import ModelOptions

# Width, layers and context. PRAGMA's S, M and L and nuFormer's S and L are the published ones.
SIZES: dict[EncoderName, dict[str, tuple[int, list[int], int]]] = {
    "timeline": {"tiny": (32, [2], 16), "S": (64, [3], 16), "M": (128, [4], 16), "L": (256, [6], 16)},
    "streams": {"tiny": (32, [1], 16), "S": (64, [2], 16), "M": (192, [2], 32), "L": (256, [3], 64)},
    "tradeline": {"tiny": (64, [1], 64), "S": (128, [2], 64), "M": (256, [4], 128), "L": (512, [6], 128)},
    "pragma": {
        "tiny": (64, [1, 2, 1], 256),
        "S": (192, [1, 5, 2], 6_500),
        "M": (512, [3, 16, 6], 6_500),
        "L": (1_024, [9, 45, 18], 6_500),
    },
    "nuformer": {
        "tiny": (64, [2], 256),
        "S": (256, [24], 2_048),
        "M": (512, [24], 2_048),
        "L": (1_024, [24], 2_048),
    },
}
JOINT_COLUMNS, MAX_WINDOW = 64, 128
FEW_LABELS = 500
ROWS_PER_CUSTOMER = 20  # more of one history are no reason for a larger network
WINDOWED = ("timeline", "streams")  # one pass over a customer serves all of their examples


def backbone_shape(
    data: Dataset, options: ModelOptions, windows: dict[str, list[int]], rows: int, profile: bool
) -> Shape:
    """The encoder of the customer's own streams. `profile` lets one that has a profile branch use it."""
    encoder = options.encoder
    tables = [name for name, stream in data.schema.streams.items() if not stream.shared]
    if encoder == "streams":  # what was fetched for a decision has no earlier day
        tables = [name for name in tables if not data.schema.streams[name].key]
    if not tables and encoder != "timeline":
        raise InputError(
            f"model.encoder: {encoder} reads a customer's events, and the task has none. Add a stream."
        )
    tables += ["profile"] * (encoder == "pragma" and profile and "profile" in data.static)
    size = options.size if options.size != "auto" else "tiny" if rows < 1e6 else "S" if rows < 2e7 else "M"
    width, layers, context = SIZES[encoder][size]
    if encoder in WINDOWED and (options.context or 0) > MAX_WINDOW:
        raise InputError(f"model.context: {encoder}'s attention window is at most {MAX_WINDOW}. Lower it.")
    shape = Shape(
        encoder=encoder,
        tables=tables,
        width=width,
        layers=layers,
        context=options.context or context,
        time_encoding=options.time_encoding,
        milestones=options.milestones,
        lag=options.lag,
        scales=_scales(
            lines_of_streams(tables) if encoder == "streams" else lines_of(data.schema, tables), windows
        ),
    )
    return batcher_of(data, shape).shape


def design_of(inputs: Inputs, options: ModelOptions, base: Base | None) -> Design:
    data, windows = inputs.data, inputs.aggregates.windows
    if base is None and options.adapt not in (None, "full"):
        raise InputError(
            f"model.adapt: {options.adapt} adapts a base, and there is none. Pass one with --base."
        )
    for key in ("encoder", "context", "time_encoding", "milestones", "lag") if base else ():
        if base and key in options.model_fields_set and getattr(options, key) != getattr(base.shape, key):
            raise InputError(
                f"model.{key} is {getattr(options, key)}, and the base has {getattr(base.shape, key)}. "
                "Remove the key."
            )
    if base and options.size != "auto" and SIZES[base.shape.encoder][options.size][0] != base.shape.width:
        raise InputError(f"model.size is {options.size}, and the base has another size. Remove the key.")
    rows = min(len(inputs.rows), ROWS_PER_CUSTOMER * len(np.unique(data.customers[inputs.rows])))
    backbone = base.shape if base else backbone_shape(data, options, windows, rows, profile=True)
    for name in inputs.monotone:
        if backbone.encoder in TOKENWISE and name.partition(".")[0] in data.plans:
            raise InputError(
                f"model.monotone: {backbone.encoder} reads tied events in an order that '{name}' can change, "
                "so it cannot be monotone in it. Use the timeline encoder."
            )
    tables = [name for name in data.schema.tokenisers if name not in backbone.tables]
    width = backbone.width if backbone.encoder in WINDOWED else min(backbone.width // 2, 128)
    side = Shape(
        encoder="timeline",
        tables=tables,
        width=width,
        layers=[1],
        scales=_scales(lines_of(data.schema, tables), windows),
    )
    return Design(
        backbone=backbone,
        side=batcher_of(data, side).shape,
        adapt=options.adapt or _default_adapt(base, len(inputs.rows)),
        columns=min(JOINT_COLUMNS, len(inputs.free_columns)) * (options.fusion == "joint"),
        outputs=inputs.target.outputs,
        auxiliary=inputs.heads,
        graphs=data.schema.graphs,
        graph_columns=(len(OWN), len(AROUND)),
    )


def _default_adapt(base: Base | None, rows: int) -> Adapt:
    if base is None or base.shape.encoder not in TOKENWISE:
        return "full"
    return "probe" if rows < FEW_LABELS else "lora"


def _scales(lines: list[list[str]], windows: dict[str, list[int]]) -> list[list[float]]:
    """Four time scales for each line, which span its streams' windows."""
    days = [[hours / 24 for name in names for hours in windows[name]] for names in lines]
    return [np.geomspace(min(own), max(2 * max(own), 8 * min(own)), 4).tolist() for own in days]
