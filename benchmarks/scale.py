"""Time and memory of `train` and `score` on simulated payments, as their number grows. It needs Linux."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml
from measure import header, row

STAGES = ("Reading", "Trees", "Network")


def work(command, folder, *settings):
    """One command, in a process of its own. It prints how long each stage took, and what was learnt."""
    import ledgerformer as lf

    task, marks = lf.Task.load(Path(folder, "task.yaml"), settings), {}
    if command == "score":
        lf.Model.load(Path(folder, "model")).score(task, arm="hybrid", out=Path(folder, "scores.parquet"))
        return {}

    def note(stage, done):
        marks.setdefault(stage, [time.perf_counter(), 0])[1] = time.perf_counter()

    model = lf.train(task, Path(folder, "model"), progress=note)
    return {
        "stages": [round(marks[stage][1] - marks[stage][0]) for stage in STAGES],
        "steps": [log[-1]["step"] for log in model.record["logs"].values()],
        "auc": [
            round(model.report["arms"][arm]["roc_auc"]["value"], 3) for arm in ("trees", "network", "hybrid")
        ],
    }


def watched(*arguments):
    """Seconds, peak resident gigabytes, the peak of those that no file backs, and what `work` printed."""
    start, peaks = time.perf_counter(), {"VmHWM": 0, "RssAnon": 0}
    process = subprocess.Popen(
        [sys.executable, __file__, "--work", *map(str, arguments)], stdout=subprocess.PIPE
    )
    while process.poll() is None:
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if (name := line.partition(":")[0]) in peaks:
                peaks[name] = max(peaks[name], int(line.split()[1]) * 1024 / 1e9)
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - start, *peaks.values(), json.loads(process.stdout.read())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sizes", nargs="*", default=["5", "50"], help="millions of events; 5+1 adds a customer with 1"
    )
    parser.add_argument("--set", action="append", default=[], metavar="A.B=VALUE")
    parser.add_argument("--work", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        print(json.dumps(work(*options.work)))
        sys.exit()
    from ledgerformer.simulate.crowd import write_crowd

    header("Events, M", "Command", "s", "Peak GB", "Not file-backed", ", ".join(STAGES), "Steps", "ROC-AUC")
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            keys = write_crowd(Path(scratch), *(round(float(part) * 1e6) for part in size.split("+")))
            Path(scratch, "task.yaml").write_text(yaml.safe_dump(keys))
            for command in ("train", "score"):
                seconds, peak, own, found = watched(command, scratch, *options.set)
                row(
                    size,
                    command,
                    f"{seconds:.0f}",
                    f"{peak:.2f}",
                    f"{own:.2f}",
                    *(found.values() or [""] * 3),
                )
