"""Progress with the time left: bars on a terminal, and a line now and then in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from ledgerformer.progress import Progress

LOG_SECONDS, PACE_SECONDS = 10, 2


@contextmanager
def progress() -> Iterator[Progress]:
    console, lock = Console(stderr=True), threading.Lock()
    columns = bars.TextColumn("{task.description}"), bars.BarColumn(), bars.TextColumn("{task.fields[left]}")
    display = bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    stages: dict[str, bars.TaskID] = {}
    starts: dict[str, tuple[float, float]] = {}
    logged = time.monotonic()

    def show(stage: str, done: float) -> None:
        nonlocal logged
        with lock:
            now = time.monotonic()
            if stage not in stages:
                stages[stage] = display.add_task(stage, total=1.0, left="")
            # The pace is taken from the first progress on, as what comes before may include compiling.
            start, first = starts.setdefault(stage, (now, done)) if done else (now, 0.0)
            left = ""
            if first < done < 1 and now > start + PACE_SECONDS:
                left = f"{done:.0%}, about {(now - start) * (1 - done) / (done - first):,.0f} s left"
            display.update(stages[stage], completed=done, left=left)
            if left and not console.is_terminal and now > logged + LOG_SECONDS:
                print(f"{stage}: {left}", file=sys.stderr)
                logged = now

    with display:
        yield show
