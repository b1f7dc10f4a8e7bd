"""Progress with the time left: bars on a terminal, and a line now and then in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from ledgerformer.progress import Progress

LOG_SECONDS = 10


@contextmanager
def progress() -> Iterator[Progress]:
    console, lock = Console(stderr=True), threading.Lock()
    columns = bars.TextColumn("{task.description}"), bars.BarColumn(), bars.TextColumn("{task.fields[left]}")
    display = bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    stages: dict[str, tuple[bars.TaskID, float]] = {}
    logged = time.monotonic()

    def show(stage: str, done: float) -> None:
        nonlocal logged
        with lock:
            now = time.monotonic()
            if stage not in stages:
                stages[stage] = display.add_task(stage, total=1.0, left=""), now
            bar, start = stages[stage]
            left = (
                f"{done:.0%}, about {(now - start) * (1 - done) / done:,.0f} s left" if 0 < done < 1 else ""
            )
            display.update(bar, completed=done, left=left)
            if left and not console.is_terminal and now > logged + LOG_SECONDS:
                print(f"{stage}: {left}", file=sys.stderr)
                logged = now

    with display:
        yield show
