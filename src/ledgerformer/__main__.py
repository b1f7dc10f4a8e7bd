"""The command as a process of its own, which starts and ends as quickly as it can."""

import gc
import sys


def run() -> None:
    # No command needs scikit-learn, and XGBoost would spend over a second importing it.
    sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]
    gc.set_threshold(100_000)  # importing torch makes a million lasting objects
    from ledgerformer.cli import main

    try:
        main()
    finally:
        gc.freeze()  # or leaving would search them all for cycles


if __name__ == "__main__":
    run()
