"""Handles Slurm's time limit warning: the job saves a checkpoint, and then requeues itself."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from densefeed.terminal import say


def is_requeued() -> bool:
    return int(os.environ.get("SLURM_RESTART_COUNT") or 0) > 0


@contextmanager
def requeuing(first_rank: bool) -> Iterator[None]:
    """Treat the warning as SIGTERM, and requeue once the job has stopped.

    A job with no requeues left ends with a message. The usual handlers are replaced because
    submitit's saves nothing, and Lightning's saves in the middle of a training step.
    """
    submitted = "SUBMITIT_FOLDER" in os.environ
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not (in_main_thread and (submitted or "SLURM_JOB_ID" in os.environ)):
        yield
        return
    name = os.environ.get("SUBMITIT_PREEMPT_SIGNAL", "USR2") if submitted else "USR1"
    warning = signal.Signals[f"SIG{name}"]
    warned = threading.Event()

    def stop(*_: object) -> None:
        warned.set()
        signal.raise_signal(signal.SIGTERM)

    before = signal.signal(warning, stop)
    try:
        yield
    except KeyboardInterrupt:
        if not (warned.is_set() and first_rank):
            raise
        if submitted and callable(before):
            try:
                before(warning, None)  # submitit exits, or raises if no requeues are left
            except RuntimeError as error:
                say(f"{error} Raise hydra.launcher.max_num_timeout, or run it again.", error=True)
                return
        else:
            subprocess.run(["scontrol", "requeue", _job_id()], check=False)
        raise
    finally:
        signal.signal(warning, before)


def _job_id() -> str:
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):  # the job id may mean the whole array
        return f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ["SLURM_JOB_ID"]
