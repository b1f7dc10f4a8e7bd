"""The typed task file."""

from ledgerformer.spec.task import Examples, Kind, ModelOptions, Profile, Stream, Table, Task, TrainOptions

__all__ = ["Examples", "Kind", "ModelOptions", "Profile", "Stream", "Table", "Task", "TrainOptions"]
