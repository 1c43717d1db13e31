"""Checks the Python package on a GPU: stress cases, tiny models, then timings beside eager PyTorch and Inductor.

Each job has a process of its own. They compile at the same time, and are timed one after the other.
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

# Else asking whether there is a GPU starts the driver, which then fails in every forked child.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

import full_size
import models
import torch
import torch._dynamo
import transformers

import raddle.ops
import raddle.torch

#: It compiles and checks, and returns its verdict or a function that measures.
Job = Callable[[], str | Callable[[], str]]


def case_jobs(folder: Path, device: str, target: str | None) -> Iterator[tuple[str, Job]]:
    sys.path.insert(0, str(folder))
    runner = __import__("run")
    options = argparse.Namespace(backend="raddle", device=device, target=target)

    def job(make: Any) -> str:
        runner.check(make, options)
        raddle.synchronize()
        return ""

    return ((name, partial(job, make)) for name, make in runner.find_cases(folder))


def model_jobs(device: str, target: str | None) -> Iterator[tuple[str, Job]]:
    def outputs(model: models.Model) -> str:
        checks = (
            models.check_outputs(*model.make(), dtype, device, target) for dtype in (torch.float32, torch.bfloat16)
        )
        return "; ".join(checks)

    def tokens(model: models.Model, cache: str) -> str:
        return models.check_tokens(*model.make(num_hidden_layers=1), device, target, cache_implementation=cache)

    yield "model.gpt2.generate", partial(tokens, models.MODELS["gpt2"], "dynamic")
    yield "model.llama.generate", partial(tokens, models.MODELS["llama"], "static")
    yield from ((f"model.{name}", partial(outputs, model)) for name, model in models.MODELS.items())


def timing_jobs(device: str, runners: list[str]) -> Iterator[tuple[str, Job]]:
    def job(name: str, runner: str) -> Callable[[], str]:
        call, first = full_size.prepare(name, runner, device, small=device == "cpu")
        lists_kernels = runner != "eager" and device != "cpu"
        return lambda: (
            f"{full_size.measure(call, device)}; {first}"
            + (f"\n{full_size.kernel_table(call)}" if lists_kernels else "")
        )

    return ((f"time.{name}.{runner}", partial(job, name, runner)) for runner in runners for name in full_size.WORKLOADS)


def work(job: Job, parent: Connection) -> None:
    torch.set_num_threads(1)
    try:
        with torch.no_grad():
            result = job()
            if callable(result):
                parent.send(None)
                parent.recv()
                result = result()
        parent.send((True, result))
    except Exception as error:
        place = traceback.format_tb(error.__traceback__)[-1]
        parent.send((False, f"{type(error).__name__}: {str(error)[:600]}\n{place}".rstrip()))


class Pool:
    def __init__(self, jobs: list[tuple[str, Job]], size: int, seconds: float) -> None:
        self.queued, self.size, self.seconds = list(jobs), size, seconds
        self.start = time.monotonic()
        self.running: dict[Any, str] = {}
        self.compiled: dict[Any, str] = {}
        self.verdicts: list[bool] = []

    def left(self) -> float:
        return self.start + self.seconds - time.monotonic()

    def run(self, reserve: float) -> None:
        """Stops what is still compiling `reserve` seconds before the end, so that the rest can be timed."""
        context, processes = multiprocessing.get_context("fork"), {}
        while (self.queued or self.running) and self.left() > reserve:
            while self.queued and len(self.running) < self.size:
                name, job = self.queued.pop(0)
                ours, theirs = context.Pipe()
                processes[ours] = context.Process(target=work, args=(job, theirs))
                processes[ours].start()
                theirs.close()
                self.running[ours] = name
            for child in wait(list(self.running), 1):
                self.hear(child, self.running.pop(child))
        for child in self.running:
            processes[child].kill()
        for name in [*self.running.values(), *(name for name, _ in self.queued)]:
            self.report(name, False, "out of time")
        for child, name in sorted(self.compiled.items(), key=lambda item: not item[1].endswith("raddle")):
            with contextlib.suppress(OSError):
                child.send(None)
            if child.poll(max(self.left(), 0)):
                self.hear(child, name)
            else:
                self.report(name, False, "out of time")
        for process in processes.values():
            process.kill()

    def hear(self, child: Any, name: str) -> None:
        try:
            answer = child.recv()
        except (EOFError, OSError):
            answer = False, "crashed"
        if answer is None:
            self.compiled[child] = name
        else:
            self.report(name, *answer)

    def report(self, name: str, passed: bool, text: str) -> None:
        self.verdicts.append(passed)
        print(f"{time.monotonic() - self.start:3.0f} s {'ok  ' if passed else 'FAIL'} {name} {text}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, help="a folder of stress cases with their run.py")
    parser.add_argument("--device", default="cuda", help="cpu rehearses in the simulator, with small workloads")
    parser.add_argument("--target")
    parser.add_argument("--runners", nargs="+", choices=full_size.RUNNERS, default=full_size.RUNNERS)
    parser.add_argument("--seconds", type=float, default=3600, help="what is not done by then fails")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("-k", nargs="+", default=[""], metavar="WORD", help="only the jobs whose name holds one")
    options = parser.parse_args()

    # The children inherit all that is imported here. The driver must not start before they do.
    transformers.logging.set_verbosity_error()
    torch.backends.cudnn.allow_tf32 = False
    raddle.torch._capture.decompositions()
    for model in models.MODELS.values():
        getattr(transformers, model.architecture)
    jobs = [*timing_jobs(options.device, options.runners), *model_jobs(options.device, options.target)]
    jobs += case_jobs(options.cases, options.device, options.target) if options.cases else []
    jobs = [(name, job) for name, job in jobs if any(word in name for word in options.k)]
    print(
        f"PyTorch {torch.__version__}, Transformers {transformers.__version__}, ptxas {raddle._native.find_ptxas()}",
        flush=True,
    )

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ.update(RADDLE_CACHE_DIR="", TORCHINDUCTOR_CACHE_DIR=folder, TORCHINDUCTOR_COMPILE_THREADS="1")
        pool = Pool(jobs, options.jobs, options.seconds)
        pool.run(reserve=2 * sum(name.startswith("time.") for name, _ in jobs))
    print(f"{sum(pool.verdicts)} of {len(jobs)} passed")
    return 0 if jobs and all(pool.verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
