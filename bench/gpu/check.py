#!/usr/bin/env python3
"""Checks Raddle on the GPU, and times its kernels beside PyTorch's. What tells the most runs first."""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from bench.driver import SIMULATOR, Driver, DriverError, capability_of, driver_path
from bench.gpu.processes import LATE, Record, Worker, run, skipped, stop_all
from bench.gpu.results import CHECKING_STAGES, TIMED_STAGES, Results

# In the pack, this file lies beside the payload and the folder bench.
PACK = Path(__file__).resolve().parent
STAGES = [*CHECKING_STAGES, *TIMED_STAGES, "end-to-end"]
PAYLOAD = "payload.tar.xz"
# In the payload: NumPy and ml_dtypes, for a Python 3.12 that lacks one.
SPARE_PACKAGES = "spare"
FIRST_ROUND_SECONDS = 180
# The share of a round in which processes share the GPU. In the rest one has it, for timing.
SHARED_TIME = 0.4
# For a command, and for an entry of each worker, in units of --hang. Most of that time is for starting and compiling.
LIMITS = {"command": 6, "speed": 9, "calls": 9, "models": 30}
SANITIZER_TOOLS = ["memcheck", "synccheck", "racecheck"]
# In a packed command, these words stand for what only the machine with the GPU knows.
PYTHON, DRIVER = "$python", "$driver"


class Check:
    """Runs in the unpacked payload. What the first round has no time for waits for the second."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.driver = options, Driver(driver_path())
        title = "REHEARSAL on the simulator: nothing is timed" if options.rehearse else self.driver.describe()
        print(title, flush=True)
        self.results = Results(options.output, title)
        self.sanitizer = shutil.which("compute-sanitizer", path=f"{os.getenv('PATH')}:/usr/local/cuda/bin") or ""
        self.waiting = [
            entry
            for entry in self._entries()
            if entry["stage"] in options.only and options.filter.search(entry["name"])
        ]
        for entry in list(self.waiting):
            if why := self._obstacle_to(entry):
                self._settle(entry, skipped(why))
        self.uncompiled = {entry["name"] for entry in self._waiting("speed") if entry.get("compiles")}
        self.timer = self._worker("speed")

    def _entries(self) -> list[Record]:
        index = json.loads(Path("index.json").read_text())
        targets = {case["target"] for case in index["cases"] if case.get("sanitize")}
        own = max(
            (target for target in targets if self.driver.device_for(target) is not None), key=capability_of, default=""
        )
        cases = sorted(index["cases"], key=lambda case: (not case.get("sanitize"), case["target"] != own))
        return [
            *(case | {"stage": "cases", "name": f"{case['target']} {case['name']}"} for case in cases),
            *index["calls"],
            *(
                case | {"stage": "sanitizer", "name": f"{tool} {case['name']}", "tool": tool}
                for tool in SANITIZER_TOOLS
                for case in cases
                if case.get("sanitize") and case["target"] == own
            ),
            *index.get("rehearsal" if self.options.rehearse else "full", []),
        ]

    def _obstacle_to(self, entry: Record) -> str | None:
        if self.driver.device_for(entry["target"]) is None:
            return f"no device runs {entry['target']}"
        if "tool" in entry and not self.sanitizer:
            return "there is no compute-sanitizer"
        return next((f"this Python has no {name}" for name in entry.get("needs", []) if not find_spec(name)), None)

    def _waiting(self, *stages: str) -> list[Record]:
        return [entry for entry in self.waiting if entry["stage"] in stages]

    def _settle(self, entry: Record, verdict: Record) -> None:
        if verdict != skipped(LATE):
            self.waiting.remove(entry)
            self.results.add([entry], verdict)

    def _is_uncompiled(self, entry: Record) -> bool:
        return entry["stage"] == "speed" and entry["name"] in self.uncompiled

    def _rank(self, entry: Record) -> tuple[bool, bool]:
        """A family that has failed may hang, and a peer that is not compiled is slow: both go last."""
        is_suspect = not self.results.failed_families().isdisjoint(entry["families"])
        return is_suspect, self._is_uncompiled(entry)

    def _worker(self, module: str) -> Worker:
        return Worker(f"bench.gpu.{module}", self.results.log, LIMITS[module] * self.options.hang)

    def _drain(
        self, queue: Iterator[Record], module: str, deadline: float, take: Callable[[Record, Record], None]
    ) -> None:
        with contextlib.closing(self._worker(module)) as worker:
            for entry in queue:
                take(entry, worker.ask(entry, deadline))

    def _note_compiled(self, entry: Record, verdict: Record) -> None:
        if verdict["outcome"] == "passed":
            self.uncompiled.remove(entry["name"])

    def _run_command(self, entry: Record, deadline: float) -> None:
        command = [{PYTHON: sys.executable, DRIVER: driver_path()}.get(word) or word for word in entry["command"]]
        if "tool" in entry:
            # The runtime tries the cubin before the PTX, and that call may fail.
            flags = ["--tool", entry["tool"], "--error-exitcode", "1", "--report-api-errors", "no"]
            command = [self.sanitizer, *flags, *command, "--sanitized"]
        verdict = run(command, LIMITS["command"] * self.options.hang, deadline)
        is_refused = "tool" in entry and "Device not supported" in verdict["detail"]
        self._settle(entry, skipped("compute-sanitizer refuses the device") if is_refused else verdict)

    def _share_the_gpu(self, stages: list[str], timed: Iterable[Record], deadline: float) -> None:
        """Half of the cores run commands. The others run workers, some of which compile the peers of `timed` ahead."""
        half = max(len(os.sched_getaffinity(0)) // 2, 1)
        entries = sorted(self._waiting(*stages), key=self._rank)
        # Threads can share the iterator of a list.
        calls, models = (iter([e for e in entries if e["stage"] == stage]) for stage in ("torch", "models"))
        peers = iter([e | {"stage": "compiling"} for e in timed if self._is_uncompiled(e)])
        with ThreadPoolExecutor(half) as running, ThreadPoolExecutor(half) as compiling:
            jobs = [running.submit(self._run_command, entry, deadline) for entry in entries if "command" in entry]
            for _ in range(half):
                jobs.append(compiling.submit(self._drain, peers, "speed", deadline, self._note_compiled))
                jobs.append(compiling.submit(self._drain, calls, "calls", deadline, self._settle))
            jobs += [compiling.submit(self._drain, models, "models", deadline, self._settle) for _ in range(half)]
            try:
                for job in jobs:
                    job.result()
            except BaseException:
                stop_all()
                raise
        # Inductor tuned on a crowded GPU, and must do that again alone.
        for choice in Path().rglob("*.best_config"):
            choice.unlink()

    def _run_round(self, stages: list[str], timed: list[Record], round_end: float, end: float) -> None:
        if timed:
            self.timer.start()
            round_end -= (1 - SHARED_TIME) * (round_end - time.monotonic())
        self._share_the_gpu(stages, timed, round_end)
        while timed:
            timed.remove(entry := min(timed, key=self._rank))
            self._settle(entry, self.timer.ask(entry, end))

    def run(self, start: float) -> None:
        end = start + self.options.seconds
        first_end = end if self.options.rehearse else min(start + FIRST_ROUND_SECONDS, end)
        firsts: dict[str, Record] = {}
        for entry in self._waiting("speed"):
            firsts.setdefault(entry["families"][0], entry)
        self._run_round(["cases", "torch"], list(firsts.values()), first_end, end)
        print(f"\nAfter {time.monotonic() - start:.0f} s:", *self.results.families(), "", sep="\n", flush=True)
        self._run_round(["cases", "torch", "sanitizer"], self._waiting(*TIMED_STAGES), end, end)
        self.timer.close()
        self._share_the_gpu(list(CHECKING_STAGES), [], end)
        self._drain(iter(self._waiting("end-to-end")), "models", end, self._settle)
        self.results.add(self.waiting, skipped(LATE))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=PACK / "results", metavar="FOLDER", help="gets the results")
    parser.add_argument("--seconds", type=float, default=520, help="what has not run by then is skipped")
    parser.add_argument("--hang", type=float, metavar="SECONDS", help="a longer call has failed (10; rehearsed, 200)")
    parser.add_argument("--only", nargs="+", choices=STAGES, default=STAGES, help="the stages to run")
    parser.add_argument("--filter", default="", metavar="REGEX", help="only what has this in its name")
    parser.add_argument("--rehearse", action="store_true", help="on the simulator, with small problems and no clock")
    options = parser.parse_args()
    if options.hang is None:
        options.hang = 200 if options.rehearse else 10
    if not (0 < options.seconds < 1e6 and 0 < options.hang < 1e6):
        parser.error("--seconds and --hang must lie between 0 and a million")
    try:
        options.filter = re.compile(options.filter)
    except re.error as error:
        parser.error(f"--filter: {error}")
    options.output = options.output.absolute()
    return options


def set_environment(scratch: str, options: argparse.Namespace) -> None:
    if options.rehearse:
        os.environ.update(RADDLE_CUDA_DRIVER=f"{scratch}/raddle/lib/{SIMULATOR}", GPU_CHECK_REHEARSAL="1")
    packages = [str(PACK), scratch]
    if sys.version_info[:2] == (3, 12) and not (find_spec("numpy") and find_spec("ml_dtypes")):
        packages.append(f"{scratch}/{SPARE_PACKAGES}")
    sys.path += packages
    os.environ.update(
        PYTHONPATH=os.pathsep.join(filter(None, [*packages, os.getenv("PYTHONPATH")])),
        GPU_CHECK_HANG=str(options.hang),
        RADDLE_CACHE_DIR="",
        TORCHINDUCTOR_CACHE_DIR=f"{scratch}/inductor",
        TORCHINDUCTOR_COMPILE_THREADS="1",
        # Else Inductor moves it when it first compiles, and later kernels miss what was compiled ahead.
        TRITON_CACHE_DIR=f"{scratch}/triton",
    )


def main() -> int:
    start, options = time.monotonic(), parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, contextlib.chdir(scratch):
        shutil.unpack_archive(PACK / PAYLOAD)
        set_environment(scratch, options)
        check = Check(options)
        try:
            check.run(start)
        finally:
            stop_all()
    results = check.results
    results.plot()
    print(f"\nThe results are in {results.folder}", *results.summary(), sep="\n")
    return int(results.count("failed") > 0 or results.count("passed") == 0)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (DriverError, OSError) as error:
        sys.exit(f"check.py: error: {error}")
    except KeyboardInterrupt:
        sys.exit("check.py: stopped; the results so far are written")
