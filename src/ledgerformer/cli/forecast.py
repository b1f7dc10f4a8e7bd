"""The `forecast` command."""

from pathlib import Path
from typing import Annotated

import typer

from ledgerformer.cli.commands import Settings, TaskFile, app


@app.command()
def forecast(
    task: TaskFile,
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    model: Annotated[
        Path | None, typer.Option(help="An earlier folder, whose model is used without training.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Forecast each seller's sales, and size its loan."""
    from ledgerformer.cli.display import progress
    from ledgerformer.spec import Task

    loaded = Task.load(task, settings or ())
    from ledgerformer.api.forecasting import forecast_into

    with progress() as show:
        report = forecast_into(loaded, out, model, show)
    typer.echo(f"{report}\n\nForecasts: {out / 'forecast.parquet'}\nReport: {out / 'report.html'}")
