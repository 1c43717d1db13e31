"""Checks what ptxas makes of a graph's kernels."""

import re
import subprocess

import pytest
from harness import ptx_of
from raddle_lit import find_ptxas

PTXAS = find_ptxas()


def assemble(graph, target, patterns, folder):
    ptx = folder / "kernels.ptx"
    ptx.write_text(text := ptx_of(graph, target))
    assert [pattern for pattern in patterns if not re.search(pattern, text)] == []
    if not PTXAS:
        pytest.skip("there is no ptxas")
    command = [PTXAS, "--verbose", "--gpu-name", target, ptx, "-o", folder / "kernels.cubin"]
    report = subprocess.run(command, text=True, check=True, capture_output=True).stderr
    frames = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", report)
    assert len(frames) >= text.count(".entry") and set(frames) == {("0", "0")}, report
    # ptxas only informs that it has serialised wgmma.
    assert "C75" not in report
    # A consumer would wait for ever for registers that its block did not start with.
    for kernel in text.split(".entry ")[1:]:
        if counts := dict(re.findall(r"setmaxnreg\.(\w+)\S*\s+(\d+)", kernel)):
            groups = int(re.search(r"\.reqntid (\d+)", kernel)[1]) // 128
            used = re.search(rf"properties for {kernel.split('(')[0]}\n.*\n.*Used (\d+)", report)[1]
            assert int(counts["dec"]) + (groups - 1) * int(counts["inc"]) <= groups * int(used)
