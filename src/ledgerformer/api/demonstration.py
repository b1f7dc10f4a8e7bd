"""The whole path on a simulated bank."""

import os
from collections.abc import Iterable
from pathlib import Path

import polars as pl
import yaml

from ledgerformer.api.model import Model
from ledgerformer.api.training import out_of_fold_path, train_against
from ledgerformer.errors import InputError
from ledgerformer.files import require_free, staged
from ledgerformer.model.folder import MODEL
from ledgerformer.progress import Progress, silent
from ledgerformer.remote import Remote, located
from ledgerformer.simulate import simulate
from ledgerformer.spec import Task
from ledgerformer.spec.file import override

HEADER = "# Simulated tables, written by `ledgerformer demo`. The next demo in this folder replaces them.\n"


def demo(out: str | os.PathLike[str], settings: Iterable[str] = (), *, progress: Progress = silent) -> Model:
    """Write a simulated bank's tables, their task file and a trained model to the folder `out`."""
    if isinstance(located(out), Remote):
        raise InputError(f"{located(out)}: the demo writes to this machine. Name a local folder.")
    out, bank = Path(out), simulate()
    keys = bank.task_keys()
    sections = keys["streams"] | {"customers": keys["profile"], "examples": keys["examples"]}
    frames: dict[str, pl.DataFrame] = {}
    for name, section in sections.items():
        frames[f"{name}.parquet"], section["path"] = section["path"], f"{name}.parquet"
    override(keys, settings)

    def require_earlier_demo() -> None:
        task_file = out / "task.yaml"
        ours = task_file.is_file() and task_file.read_bytes().startswith(HEADER.encode())
        names = [task_file, out / "model", out_of_fold_path(out / "model"), *(out / name for name in frames)]
        require_free(out, names if ours else [])
        MODEL.require_replaceable(out / "model")

    require_earlier_demo()
    with staged(out) as draft:
        draft.mkdir()
        for name, frame in frames.items():
            frame.write_parquet(draft / name)
        (draft / "task.yaml").write_bytes((HEADER + yaml.safe_dump(keys, sort_keys=False)).encode())
        ceiling = {"ceiling": bank.examples["true_probability"].to_numpy()}
        model = train_against(Task.load(draft / "task.yaml"), ceiling, draft / "model", None, progress)
        require_earlier_demo()
    return model
