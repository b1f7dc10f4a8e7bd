"""Argument parsing. Each command imports what it needs, so that `--help` is quick."""

import logging
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from ledgerformer.errors import InputError
from ledgerformer.remote import located

app = typer.Typer(
    help="Risk models from raw customer event tables.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ALERT = 3  # an exit status of its own, as a crash has 1 and bad input 2

ModelFolder = Annotated[Path, typer.Argument(metavar="MODEL", help="A model folder.")]
TaskFile = Annotated[Path, typer.Argument(metavar="TASK", help="The task file.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="A.B=VALUE", help="Override a key of the task. May be repeated."),
]


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="A folder for the tables, the task file and the model.")] = Path(
        "demo"
    ),
    settings: Settings = None,
) -> None:
    """Simulate a small bank, train on it, and print the comparison."""
    from ledgerformer.api.demonstration import demo
    from ledgerformer.cli.display import progress

    with progress() as show:
        model = demo(out, settings or (), progress=show)
    typer.echo(f"{model.report}\n\nReport: {out / 'model' / 'report.html'}")


@app.command()
def init(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Parquet or CSV tables.")],
    out: Annotated[Path, typer.Option(help="The task file to write.")] = Path("task.yaml"),
    settings: Settings = None,
) -> None:
    """Draft a task file from the tables."""
    from ledgerformer.api.preparation import init

    typer.echo(f"{init(files, out, settings or ())}\nWritten to {out}")


@app.command()
def check(task: TaskFile, settings: Settings = None) -> None:
    """Show what is read and inferred, and what looks wrong."""
    from ledgerformer.api.preparation import check
    from ledgerformer.cli.display import progress
    from ledgerformer.spec import Task

    with progress() as show:
        findings = check(Task.load(task, settings or ()), progress=show)
    typer.echo(str(findings))


@app.command()
def train(
    task: TaskFile,
    out: Annotated[Path, typer.Option(help="The model folder to write.")],
    base: Annotated[Path | None, typer.Option(help="A base folder for the network to start from.")] = None,
    settings: Settings = None,
) -> None:
    """Train the trees, the network and their hybrid, and compare them."""
    from ledgerformer.cli.display import progress
    from ledgerformer.spec import Task

    loaded = Task.load(task, settings or ())  # a mistake here need not wait for torch
    from ledgerformer.api.training import out_of_fold_path, train

    with progress() as show:
        model = train(loaded, out, base=base, progress=show)
    typer.echo(f"{model.report}\n\nReport: {located(out) / 'report.html'}")
    typer.echo(f"Out-of-fold scores: {out_of_fold_path(located(out))}")


@app.command()
def score(
    model: ModelFolder,
    task: TaskFile,
    out: Annotated[Path, typer.Option(help="The Parquet or CSV file to write.")],
    arm: Annotated[
        str | None, typer.Option(help="trees, network or hybrid, instead of the shipped arm.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Write the scores of each example. Labels are not needed."""
    from ledgerformer.api.model import Model
    from ledgerformer.spec import Task

    scores = Model.load(model).score(Task.load(task, settings or ()), arm=arm, out=out)  # type: ignore[arg-type]
    typer.echo(f"Scored {len(scores):,} examples: {located(out)}")


@app.command()
def explain(
    model: ModelFolder,
    task: TaskFile,
    out: Annotated[
        Path, typer.Option(help="The Parquet or CSV file to write or, with --row, the HTML page.")
    ],
    catalogue: Annotated[str, typer.Option(help="en, ko, or a YAML file of your codes and wording.")] = "en",
    row: Annotated[
        int | None, typer.Option(help="Write the page of this one example, counted from 0.")
    ] = None,
    importance: Annotated[
        bool, typer.Option("--importance", help="Write permutation importances instead.")
    ] = False,
    settings: Settings = None,
) -> None:
    """Write each example's principal reasons, worst first."""
    from ledgerformer.api.model import Model
    from ledgerformer.cli.display import progress
    from ledgerformer.spec import Task

    if importance and row is not None:
        raise InputError("--importance is about all examples, and --row about one. Pass either.")
    loaded, given = Model.load(model), Task.load(task, settings or ())
    if importance:
        loaded.importance(given, out=out)
    elif row is not None:
        typer.echo(f"{loaded.page(given, row, catalogue=catalogue, out=out)}\n")
    else:
        with progress() as show:
            loaded.explain(given, catalogue=catalogue, out=out, progress=show)
    typer.echo(f"Written to {located(out)}")


@app.command()
def monitor(
    model: ModelFolder,
    task: TaskFile,
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    every: Annotated[str, typer.Option(help="day, week, month, quarter or year.")] = "month",
    settings: Settings = None,
) -> None:
    """Show drift and matured performance by period. Exits with 3 if there is an alert."""
    from ledgerformer.api.model import Model
    from ledgerformer.spec import Task

    found = Model.load(model).monitor(Task.load(task, settings or ()), every=every, out=out)
    typer.echo(f"{found}\n\nReport: {located(out) / 'monitor.html'}")
    raise typer.Exit(ALERT if found["alerts"] else 0)


@app.command()
def pretrain(
    task: TaskFile,
    out: Annotated[Path, typer.Option(help="The base folder to write.")],
    settings: Settings = None,
) -> None:
    """Train a backbone on the events alone. Labels and examples are not needed."""
    from ledgerformer.cli.display import progress
    from ledgerformer.spec import Task

    loaded = Task.load(task, settings or ())
    from ledgerformer.api.pretraining import pretrain

    with progress() as show:
        base = pretrain(loaded, out, progress=show)
    typer.echo(f"{base}\n\nWritten to {located(out)}")


@app.command()
def embed(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model folder or a base folder.")],
    task: TaskFile,
    out: Annotated[Path, typer.Option(help="The Parquet file to write.")],
    settings: Settings = None,
) -> None:
    """Write one vector for each example."""
    from ledgerformer.api.model import load
    from ledgerformer.spec import Task

    load(model).embed(Task.load(task, settings or ()), out=out)
    typer.echo(f"Written to {located(out)}")


def main() -> None:
    logging.basicConfig(format="Warning: %(message)s", level=logging.WARNING)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that half-written output is cleared away
    try:
        app(prog_name="ledgerformer")
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
