"""What the processes that check.py starts have in common."""

import faulthandler
import gc
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bench.driver import Driver, driver_path
from bench.gpu.processes import Record, failed

IS_REHEARSAL = bool(os.getenv("GPU_CHECK_REHEARSAL"))
DEVICE = "cpu" if IS_REHEARSAL else "cuda"


def own_target() -> str:
    return Driver(driver_path()).timed_target()


@contextmanager
def watchdog() -> Iterator[None]:
    """Goes around work that compiles nothing. The alarm's default action ends even a wait in the driver."""
    signal.setitimer(signal.ITIMER_REAL, float(os.environ["GPU_CHECK_HANG"]))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def brief(error: Exception, length: int = 200) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:length]}"


def serve(answer: Callable[[Record], Record]) -> None:
    """The other side of `processes.Worker`: a line of JSON comes for each entry, and one goes back with its verdict."""
    import torch

    # Whatever a library prints must stay out of the verdicts.
    verdicts = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)
    torch.set_grad_enabled(False)
    for entry in map(json.loads, sys.stdin):
        print(f"== {entry['stage']}: {entry['name']}", file=sys.stderr, flush=True)
        try:
            torch.compiler.reset()
            # A program that is collected during a capture would wait for its stream, and break the capture.
            gc.collect()
            torch.manual_seed(0)
            verdict = answer(entry)
        except Exception as error:
            traceback.print_exc()
            # The GPU may be lost to this process.
            verdict = failed(brief(error, 1000)) | {"ends_process": True}
        print(json.dumps(verdict | {"torch": str(torch.__version__)}), file=verdicts, flush=True)
