"""The commands of the scoring service."""

from pathlib import Path
from typing import Annotated

import typer

from ledgerformer.cli.commands import ModelFolder, Settings, TaskFile, app
from ledgerformer.errors import InputError

Store = Annotated[str, typer.Option(help="A folder, or a redis:// URL.", envvar="LEDGERFORMER_STORE")]


@app.command()
def refresh(
    model: ModelFolder,
    task: TaskFile,
    store: Store,
    as_of: Annotated[
        str | None, typer.Option(help="Read the rows known before this date or time, not now.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Write every customer's state to a store. A running service switches over to it."""
    from ledgerformer.api.serving import refresh
    from ledgerformer.cli.display import progress
    from ledgerformer.spec import Task

    with progress() as show:
        found = refresh(model, Task.load(task, settings or ()), store, as_of, progress=show)
    typer.echo(str(found))


@app.command()
def serve(
    model: ModelFolder,
    store: Store,
    port: int = 8000,
    host: Annotated[str, typer.Option(help="Beyond loopback, set LEDGERFORMER_API_KEY.")] = "127.0.0.1",
    workers: Annotated[int, typer.Option(help="Processes. Each uses one core.")] = 1,
    catalogue: Annotated[str, typer.Option(help="en, ko, or a YAML file of your codes and wording.")] = "en",
    decision_log: Annotated[
        Path | None, typer.Option(help="A file to append each score and its reasons to.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Run the scoring service."""
    if settings:
        raise InputError("--set: `serve` reads no task. Pass the setting to `refresh`.")
    from ledgerformer.api.serving import serve

    serve(model, store, port=port, host=host, workers=workers, catalogue=catalogue, decision_log=decision_log)
