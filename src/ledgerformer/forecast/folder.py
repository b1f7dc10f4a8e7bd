"""A forecaster on disk: JSON, safetensors and XGBoost's own format. None of it names a seller."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy
from pydantic import TypeAdapter

from ledgerformer.forecast.attributes import Attributes
from ledgerformer.forecast.calibration import Calibration
from ledgerformer.forecast.ensemble import Ensemble, member_of
from ledgerformer.forecast.inputs import Inputs
from ledgerformer.forecast.networks import Network
from ledgerformer.forecast.trees import Trees
from ledgerformer.model.manifest import Format
from ledgerformer.spec import TrainOptions

FOLDER = Format("forecaster", 1, "forecast")
CALIBRATION = "calibration.safetensors"


@dataclass(frozen=True)
class _Saved:
    inputs: Inputs
    attributes: Attributes | None
    weights: dict[str, float]
    pretrained: str | None
    origin: int


def save(folder: Path, ensemble: Ensemble, record: dict[str, Any], pages: Mapping[str, bytes]) -> None:
    saved = _Saved(
        ensemble.inputs, ensemble.attributes, ensemble.weights, ensemble.pretrained, ensemble.origin
    )
    files = {
        f"{name}.{own.suffix}": own.dump()
        for name, own in ensemble.members.items()
        if isinstance(own, Network | Trees)
    }
    files[CALIBRATION] = safetensors.numpy.save(vars(ensemble.calibration))
    FOLDER.write(folder, {"record": record, "ensemble": TypeAdapter(_Saved).dump_python(saved)}, files, pages)


def load(folder: Path, options: TrainOptions, pretrained: str | None) -> tuple[Ensemble, dict[str, Any]]:
    """`pretrained` says where a Chronos model is now, if it has moved."""
    content, files = FOLDER.read(folder)
    saved = TypeAdapter(_Saved).validate_python(content["ensemble"])
    pretrained = pretrained or saved.pretrained
    members = {name: member_of(name, saved.inputs, options, pretrained) for name in saved.weights}
    for name, own in members.items():
        if isinstance(own, Network | Trees):
            own.restore(files[f"{name}.{own.suffix}"])
    calibration = Calibration(**safetensors.numpy.load(files[CALIBRATION]))
    parts = saved.inputs, saved.attributes, members, saved.weights, calibration, pretrained, saved.origin
    return Ensemble(*parts), content["record"]
