"""What the benchmarks share: timing, peers, and Markdown tables."""

import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock


def seconds(call, repeats=3):
    """The median, after a call that warms up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def command(*arguments, allowed=(0,), **environment):
    """Seconds and peak resident gigabytes of one `ledgerformer` command."""
    start = time.perf_counter()
    line = [sys.executable, "-m", "ledgerformer", *map(str, arguments)]
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, env=os.environ | environment)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in allowed:
        raise SystemExit(f"{line} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def peer(python, script, *arguments):
    """The JSON that a script in `peers/` prints last."""
    line = [python, Path(__file__).parent / "peers" / script, *map(str, arguments)]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def header(*names):
    print()
    row(*names)
    print("|" + "---|" * len(names))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


@contextmanager
def steps_timed():
    """Gives a list that gets the start of each pretraining step, and the events of its batches."""
    from ledgerformer.data.dataset import Dataset
    from ledgerformer.training.steps import Optimiser

    marks, moved, clear = [], Dataset.moved, Optimiser.clear
    events = []

    def counted(*arguments):
        data = moved(*arguments)
        events.append(sum(int(plan.count.sum()) for plan in data.plans.values()))
        return data

    def marked(self):
        marks.append((time.perf_counter(), sum(events)))
        events.clear()
        clear(self)

    with mock.patch.object(Dataset, "moved", counted), mock.patch.object(Optimiser, "clear", marked):
        yield marks


def events_a_second(marks):
    """The first step is left out, as the held-out batches count with it."""
    return sum(count for _, count in marks[1:-1]) / (marks[-1][0] - marks[1][0])
