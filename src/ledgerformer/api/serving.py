"""Real-time scoring: fill a store, and score from it in this process or over HTTP."""

import json
import logging
import multiprocessing
import os
import signal
import socket
import tempfile
import threading
from datetime import date, datetime
from pathlib import Path
from typing import Any

from ledgerformer.api.model import Model
from ledgerformer.api.tasks import TaskLike, as_task
from ledgerformer.data.tables import require_same_shape
from ledgerformer.errors import InputError, needing
from ledgerformer.progress import Progress, silent
from ledgerformer.remote import PathLike
from ledgerformer.serving.values import cut_off_of

with needing("serve"):
    from ledgerformer.serving import refresh as refreshing
    from ledgerformer.serving import scorer

Local = str | os.PathLike[str]
API_KEY, SETTINGS = "LEDGERFORMER_API_KEY", "LEDGERFORMER_SERVICE"
SHORTEST_KEY, GRACE = 16, 30  # characters; and seconds for requests to finish at a shutdown


def _as_model(model: Model | PathLike) -> Model:
    return model if isinstance(model, Model) else Model.load(model)


def refresh(
    model: Model | PathLike,
    task: TaskLike,
    store: Local,
    as_of: date | datetime | str | None = None,
    *,
    progress: Progress = silent,
) -> refreshing.Refreshed:
    """Write each customer's state from the rows known before `as_of`, or before now, and switch over to them.

    `store` is a folder or a redis:// URL. Posted events that the tables lack are kept.
    """
    predictor, task = _as_model(model).predictor, as_task(task)
    require_same_shape(task, predictor.schema)
    cut_off = cut_off_of(predictor.schema.request.clocks["time"], as_of)
    return refreshing.refresh(predictor, task, store, cut_off, progress)


class Scorer(scorer.Scorer):
    """The service's own scorer: `score`, `add` and `erase` take and give what its routes do."""

    def __init__(self, model: Model | PathLike, store: Local, *, catalogue: Local = "en") -> None:
        model = _as_model(model)
        super().__init__(
            model.predictor, model._reference if "reference" in model.record else None, store, catalogue
        )


def serve(
    model: PathLike,
    store: Local,
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    workers: int = 1,
    catalogue: Local = "en",
    decision_log: Local | None = None,
) -> None:
    """Serve until SIGTERM or Ctrl-C. Beyond loopback, it needs a key in LEDGERFORMER_API_KEY."""
    with tempfile.TemporaryDirectory() as metrics:
        if workers > 1:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics
        with needing("serve"):
            import uvicorn

            from ledgerformer.serving.app import is_loopback
        if (key := os.environ.get(API_KEY)) is not None and not (
            len(key.strip()) >= SHORTEST_KEY and key.isascii()
        ):
            raise InputError(f"{API_KEY} needs at least {SHORTEST_KEY} ASCII characters.")
        if not (key or is_loopback(host)):
            raise InputError(
                f"--host {host} would let other machines read scores. Set {API_KEY}, or leave the host out."
            )
        if not (workers >= 1 and 0 <= port < 2**16):
            raise InputError("--workers is 1 or more, and --port is from 0 to 65535.")
        try:
            socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            ).close()
        except OSError as error:
            raise InputError(f"Cannot listen on {host}, port {port} ({error.strerror}).") from None
        os.environ[SETTINGS] = json.dumps(
            [own and str(own) for own in (model, store, catalogue, decision_log)]
        )
        try:
            app = application()  # here first, so that a wrong store is refused once, and clearly
            if workers > 1:
                app = f"{__name__}:worker"
            # The access log is off, as a path can hold a customer's key.
            uvicorn.run(
                app,
                host=host,
                port=port,
                workers=workers,
                factory=workers > 1,
                access_log=False,
                server_header=False,
                timeout_graceful_shutdown=GRACE,
                timeout_worker_healthcheck=120,
            )
        finally:
            del os.environ[SETTINGS]
            if workers > 1:
                del os.environ["PROMETHEUS_MULTIPROC_DIR"]


def worker() -> Any:
    """One of several. It ends with its supervisor, or it would hold the port after a `kill -9` of that."""

    def watch() -> None:
        if supervisor := multiprocessing.parent_process():
            supervisor.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
    return application()


def application() -> Any:
    from ledgerformer.serving.app import app_of
    from ledgerformer.serving.decisions import Decisions

    logging.basicConfig(format="Warning: %(message)s", level=logging.WARNING)
    model, store, catalogue, log = json.loads(os.environ[SETTINGS])
    own = Scorer(model, store, catalogue=catalogue)
    if log and not own.explains:
        raise InputError(
            "The decision log holds reasons, and this model was saved without a reference. Train it again."
        )
    return app_of(own, os.environ.get(API_KEY, "").strip() or None, Decisions(Path(log)) if log else None)
