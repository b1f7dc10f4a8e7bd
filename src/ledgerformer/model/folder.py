"""Models and bases on disk: JSON, safetensors, and XGBoost's own format."""

from collections.abc import Mapping
from typing import Any

import safetensors.numpy
import xgboost as xgb
from pydantic import TypeAdapter

from ledgerformer.data.dataset import Schema
from ledgerformer.features.aggregates import Aggregates
from ledgerformer.model.base import Base
from ledgerformer.model.manifest import Format
from ledgerformer.model.predictor import Networks, Predictor, Taught
from ledgerformer.model.stack import Blend
from ledgerformer.model.surprise import Surprise
from ledgerformer.model.targets import Target
from ledgerformer.model.trees import Trees
from ledgerformer.nn.design import Design
from ledgerformer.remote import Location

MODEL, BASE = Format("model", 1, "train"), Format("base", 1, "pretrain")
BACKBONE, HEAD, SURPRISE = (f"{name}.safetensors" for name in ("backbone", "head", "surprise"))


def _plain(value: Any) -> Any:
    return value and TypeAdapter(type(value)).dump_python(value)


def _typed(kind: type, value: Any) -> Any:
    return value and TypeAdapter(kind).validate_python(value)


def save_model(
    folder: Location, predictor: Predictor, record: dict[str, Any], pages: Mapping[str, bytes]
) -> None:
    networks = predictor.networks
    forests = {name: trees for name, trees in (("trees", predictor.trees), ("late", predictor.late)) if trees}
    files = {
        f"{name}-{at}.ubj": bytes(booster.save_raw("ubj"))
        for name, trees in forests.items()
        for at, booster in enumerate(trees.boosters)
    }
    for at, weights in enumerate(networks.weights):
        files[_weights_file(networks.design, at)] = safetensors.numpy.save(weights)
    if networks.frozen:
        files[BACKBONE] = safetensors.numpy.save(networks.frozen)
    if surprise := predictor.surprise:
        files[SURPRISE] = safetensors.numpy.save(surprise.weights)
    content = {
        "record": record,
        "target": _plain(predictor.target),
        "surprise": surprise and TypeAdapter(Surprise).dump_python(surprise, exclude={"weights"}),
        "shipped": predictor.shipped,
        "blends": {arm: _plain(blend) for arm, blend in predictor.blends.items()},
        "schema": _plain(predictor.schema),
        "networks": {
            "count": len(networks.weights),
            "design": _plain(networks.design),
            "hidden": networks.hidden,
            "table": _plain(networks.table),
        },
        "taught": _plain(predictor.taught),
        **{
            name: {"aggregates": _plain(own.aggregates), "columns": own.columns}
            for name, own in forests.items()
        },
    }
    MODEL.write(folder, content, files, pages)


def load_model(folder: Location) -> tuple[Predictor, dict[str, Any]]:
    content, files = MODEL.read(folder)

    def forest(name: str) -> Trees:
        columns = content[name]["columns"]
        boosters = [
            xgb.Booster(model_file=bytearray(files[f"{name}-{at}.ubj"])) for at in range(len(columns))
        ]
        return Trees(_typed(Aggregates, content[name]["aggregates"]), columns, boosters)

    own = content["networks"]
    design = _typed(Design, own["design"])
    networks = Networks(
        design,
        own["hidden"],
        _typed(Aggregates, own["table"]),
        safetensors.numpy.load(files[BACKBONE]) if BACKBONE in files else {},
        [safetensors.numpy.load(files[_weights_file(design, at)]) for at in range(own["count"])],
    )
    predictor = Predictor(
        schema=_typed(Schema, content["schema"]),
        trees=forest("trees"),
        networks=networks,
        late=forest("late") if "late" in content else None,
        blends={arm: _typed(Blend, blend) for arm, blend in content["blends"].items()},
        shipped=content["shipped"],
        taught=_typed(Taught, content["taught"]),
        target=_typed(Target, content.get("target")) or Target(),
        surprise=_typed(Surprise, content["surprise"] | {"weights": safetensors.numpy.load(files[SURPRISE])})
        if SURPRISE in files
        else None,
    )
    return predictor, content["record"]


def _weights_file(design: Design, fold: int) -> str:
    return f"{'network' if design.adapt == 'full' else 'adapter'}-{fold}.safetensors"


def save_base(folder: Location, base: Base, record: dict[str, Any], pages: Mapping[str, bytes]) -> None:
    content = {"record": record, "base": TypeAdapter(Base).dump_python(base, exclude={"weights", "head"})}
    files = {
        name: safetensors.numpy.save(own)
        for name, own in ((BACKBONE, base.weights), (HEAD, base.head))
        if own
    }
    BASE.write(folder, content, files, pages)


def load_base(folder: Location) -> tuple[Base, dict[str, Any]]:
    content, files = BASE.read(folder)
    arrays = {name: safetensors.numpy.load(own) for name, own in files.items()}
    base = content["base"] | {"weights": arrays[BACKBONE], "head": arrays.get(HEAD, {})}
    return _typed(Base, base), content["record"]
