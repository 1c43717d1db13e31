"""Tunes a graph as a user does."""

from __future__ import annotations

import json
import os
import subprocess
from pathlib import Path

from processes import Record

# The simulator has no clock. This driver wraps it with a scripted one.
SCRIPTED_DRIVER = "gpu-check-clock.so"


def tune(graph: str, file: Path, device: str) -> list[Record]:
    """Writes the tuning file, and gives its entries."""
    rehearsed = {"RADDLE_CUDA_DRIVER": os.path.abspath(SCRIPTED_DRIVER)} if device == "cpu" else {}
    command = ["raddle/bin/raddle-run", "--target=sm_90a", "--tune", f"--tuning={file}"]
    subprocess.run(command, input=graph, text=True, env=os.environ | rehearsed, check=True)
    entries = list(json.loads(file.read_text())["chips"]["sm_90a"].values())
    if not entries or not all(0 < entry["us"] <= entry["untuned_us"] for entry in entries):
        raise ValueError(f"the tuner's times make no sense: {entries}")
    return entries
