"""Runs the tuner, which the package has only as the entry point of `raddle-run` in its compiler's library."""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

from bench.gpu.processes import Record
from bench.gpu.serving import IS_REHEARSAL, own_target

# The simulator has no clock. This driver wraps it with a scripted one.
SCRIPTED_DRIVER = "gpu-check-clock.so"


def tune(graph: str, file: Path) -> list[Record]:
    """Writes the tuning file, and gives its entries."""
    rehearsed = {"RADDLE_CUDA_DRIVER": os.path.abspath(SCRIPTED_DRIVER)} if IS_REHEARSAL else {}
    command = [sys.executable, "-m", __name__, f"--target={own_target()}", "--tune", f"--tuning={file}"]
    subprocess.run(command, input=graph, text=True, env=os.environ | rehearsed, check=True)
    entries = list(json.loads(file.read_text())["chips"][own_target()].values())
    if not entries or not all(0 < entry["us"] <= entry["untuned_us"] for entry in entries):
        raise ValueError(f"the tuner's times make no sense: {entries}")
    return entries


if __name__ == "__main__":
    words = (ctypes.c_char_p * (len(sys.argv) + 1))(*map(os.fsencode, sys.argv))
    sys.exit(ctypes.CDLL("raddle/lib/libraddle_compiler.so").raddle_run_main(len(sys.argv), words))
