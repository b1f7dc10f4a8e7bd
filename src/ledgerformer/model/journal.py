"""What a run keeps while it trains: a checkpoint of each network, and its figures in TensorBoard's format."""

import json
import re
import struct
from collections.abc import Mapping

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from ledgerformer.data.arrays import Array
from ledgerformer.errors import InputError
from ledgerformer.files import remove, staged
from ledgerformer.remote import Location

EVENTS = "events.out.tfevents.0.ledgerformer"
Log = list[dict[str, float]]  # each entry has a step and some figures


class Journal:
    """Without a folder, it keeps only the figures."""

    def __init__(self, out: Location | None = None, run: str = "") -> None:
        """Checkpoints of the run with this hash go in a folder beside its output."""
        self.folder = None if out is None else beside(out, "checkpoints") / f"run-{run[:16]}"
        self.logs: dict[str, Log] = {}
        self.keeps = self.folder is not None  # checkpoints

    def restore(self, name: str) -> dict[str, Array] | None:
        if not (found := self.load(name)):
            return None
        self.logs[name], state = found
        return state

    def keep(self, name: str, figures: dict[str, float], state: Mapping[str, Array] | None) -> None:
        self.logs.setdefault(name, []).append(figures)
        self.save(name, self.logs[name], state)

    def load(self, name: str) -> tuple[Log, dict[str, Array]] | None:
        if self.folder is None or not (path := self.folder / name / "checkpoint.safetensors").exists():
            return None
        try:
            state = safetensors.numpy.load(path.read_bytes())
        except (SafetensorError, OSError):
            raise InputError(
                f"{path}: this checkpoint is damaged. Delete it to train from the start."
            ) from None
        return json.loads(state.pop("log").tobytes()), state

    def save(self, name: str, log: Log, state: Mapping[str, Array] | None) -> None:
        if self.folder is None or state is None:
            return
        with staged(self.folder / name / "checkpoint.safetensors") as draft:
            safetensors.numpy.save_file(
                {**state, "log": np.frombuffer(json.dumps(log).encode(), np.uint8)}, draft
            )
        with staged(self.folder / name / EVENTS) as draft:
            draft.write_bytes(events({name: log}))

    def diverged(self, error: Exception, setting: str) -> InputError:
        kept = self.folder and self.folder.exists() and f" The last good checkpoint stays in {self.folder}."
        return InputError(
            f"{error}{kept or ''} Lower {setting}, and run again{' to go on from it' if kept else ''}."
        )

    def clear(self) -> None:
        """Once the output is written, no run towards it is worth resuming."""
        if self.folder and (runs := self.folder.parent).is_dir():
            for run in runs.iterdir():
                if re.fullmatch("run-[0-9a-f]{16}", run.name):
                    remove(run)
            if not any(runs.iterdir()):
                remove(runs)


def beside(folder: Location, suffix: str) -> Location:
    folder = folder if folder.name not in ("", "..") else folder.resolve()
    return folder.parent / f"{folder.name}.{suffix}"


def events(logs: Mapping[str, Log]) -> bytes:
    """A TensorBoard event file."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    records = [Event(file_version="brain.Event:2")]
    for name, log in logs.items():
        for entry in log:
            values = [
                {"tag": f"{name}/{tag}", "simple_value": value}
                for tag, value in entry.items()
                if tag != "step"
            ]
            records.append(Event(step=int(entry["step"]), summary={"value": values}))
    bodies = [record.SerializeToString() for record in records]
    parts = (part for body in bodies for part in (struct.pack("<Q", len(body)), body))
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
