#!/usr/bin/env python3
"""Runs the cases of this folder on the GPU, each in its own process. Needs only the driver and Python."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from driver import Driver, DriverError

HERE = Path(__file__).resolve().parent
SECONDS_PER_CASE = 120


def find_failure(command: list[str]) -> str | None:
    if command[0].endswith(".py"):
        command = [sys.executable, "-S", *command]
    elif not os.access(HERE / command[0], os.X_OK):
        (HERE / command[0]).chmod(0o755)  # Some ways of copying drop the mode.
    try:
        done = subprocess.run(command, cwd=HERE, capture_output=True, text=True, timeout=SECONDS_PER_CASE, check=False)
    except subprocess.TimeoutExpired:
        return f"still running after {SECONDS_PER_CASE} s"
    return f"{done.stdout}{done.stderr}exit status {done.returncode}" if done.returncode else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--driver", type=Path, help="a driver library to use instead, such as lib/libraddle_sim.so")
    parser.add_argument("--target", action="append", help="run only the cases for this target; may be repeated")
    parser.add_argument("--filter", default="", metavar="TEXT", help="run only the cases with this in their name")
    options = parser.parse_args()
    if options.driver:
        os.environ["RADDLE_CUDA_DRIVER"] = str(options.driver.resolve())
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [str(HERE / "lib"), os.getenv("LD_LIBRARY_PATH")]))

    driver = Driver()
    for device in driver.devices():
        print(f"device: {driver.name(device)}, compute capability {driver.capability(device) / 10}")
    cases = [
        case
        for case in json.loads((HERE / "cases.json").read_text())
        if options.filter in case["name"] and case["target"] in (options.target or [case["target"]])
    ]
    can_run = {case["target"]: driver.device_for(case["target"]) is not None for case in cases}

    def judge(target: str, command: list[str]) -> tuple[str, str]:
        if not can_run[target]:
            return "skipped", f"no device runs {target}"
        detail = find_failure(command) or ""
        return "failed" if detail else "passed", detail

    counts: Counter[str] = Counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        verdicts = pool.map(lambda case: judge(case["target"], case["command"]), cases)
        for case, (outcome, detail) in zip(cases, verdicts, strict=True):
            counts[outcome] += 1
            print(f"{outcome:8}{case['target']:8}{case['name']}", *detail.splitlines(), sep="\n    ", flush=True)
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return int(counts["failed"] > 0 or counts["passed"] == 0)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except DriverError as error:
        sys.exit(f"check.py: error: {error}")
