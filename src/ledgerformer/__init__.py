"""Risk models from raw customer event tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ledgerformer.api.base import Base
    from ledgerformer.api.demonstration import demo
    from ledgerformer.api.forecasting import Forecaster
    from ledgerformer.api.model import Model
    from ledgerformer.api.preparation import check, init
    from ledgerformer.api.pretraining import pretrain
    from ledgerformer.api.serving import Scorer, refresh, serve
    from ledgerformer.api.training import train
    from ledgerformer.errors import InputError
    from ledgerformer.spec import Examples, Profile, Stream, Task

__all__ = [
    "Base",
    "Examples",
    "Forecaster",
    "InputError",
    "Model",
    "Profile",
    "Scorer",
    "Stream",
    "Task",
    "check",
    "demo",
    "init",
    "pretrain",
    "refresh",
    "serve",
    "train",
]

# Imported on first use, so that `--help` and `check` do not wait for torch.
_HOMES = {
    "check": "api.preparation",
    "demo": "api.demonstration",
    "init": "api.preparation",
    "pretrain": "api.pretraining",
    "Base": "api.base",
    **dict.fromkeys(("Scorer", "refresh", "serve"), "api.serving"),
    "train": "api.training",
    "Forecaster": "api.forecasting",
    "InputError": "errors",
    "Model": "api.model",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'ledgerformer' has no attribute '{name}'")
    return getattr(import_module(f"ledgerformer.{_HOMES.get(name, 'spec')}"), name)


def __dir__() -> list[str]:
    return __all__
