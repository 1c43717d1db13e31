"""Runs a packed case, alone or under compute-sanitizer. It needs only the driver."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

from processes import HERE, Record, run, skipped

SANITIZER_TOOLS = ["memcheck", "synccheck", "racecheck"]
# In units of the time after which a call counts as hung.
START, SANITIZED = 3, 6


def _make_files(case: Record, deadline: float, hang: float) -> Record | None:
    """The verdict if that fails. Cases share these files, which appear whole, with the last of them last."""
    if "recipe" not in case or Path(case["command"][-1]).exists():
        return None
    verdict = run(case["recipe"], deadline, START * hang, START * hang)
    return None if verdict["outcome"] == "passed" else verdict


def run_case(case: Record, deadline: float, hang: float) -> Record:
    program, *arguments = case["command"]
    command = [sys.executable, "-S", str(HERE / program)] if program.endswith(".py") else [program]
    return _make_files(case, deadline, hang) or run([*command, *arguments], deadline, START * hang, hang)


def sanitize(case: Record, deadline: float, hang: float) -> Record:
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if not sanitizer:
        return skipped("there is no compute-sanitizer")
    # The runtime tries the cubin before the PTX, and that call may fail.
    flags = ["--tool", case["tool"], "--error-exitcode", "1", "--report-api-errors", "no"]
    command = [sanitizer, *flags, *(word for word in case["command"] if word != "--against-sim")]
    verdict = _make_files(case, deadline, hang) or run(command, deadline, SANITIZED * hang, SANITIZED * hang)
    return skipped("compute-sanitizer refuses the device") if "Device not supported" in verdict["detail"] else verdict
