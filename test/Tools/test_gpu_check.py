"""The packed check must notice a wrong result. scripts/gpu-check --simulate rehearses the real cases."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from environment import BUILD_DIR, SOURCE_DIR
from handmade import ADD_PTX, add_program


def write_corpus_case(folder, expected):
    buffers = [{"name": name, "role": "input", "initial": name} for name in ("in", "addend", "status")]
    case = {
        "entry": "add",
        "target": "sm_80",
        "grid": [8, 1, 1],
        "block": [1, 1, 1],
        "cluster": [1, 1, 1],
        "dynamic_shared_bytes": 0,
        "buffers": [*buffers, {"name": "out", "role": "output", "initial": "in"}],
        "params": [
            *({"kind": "buffer", "buffer": name} for name in ("in", "addend", "out", "status")),
            {"kind": "null"},
        ],
        "checks": [{"buffer": "out", "dtype": "u32", "expected": "expected"}],
    }
    folder.mkdir()
    (folder / "case.json").write_text(json.dumps(case))
    (folder / "kernel.ptx").write_text(ADD_PTX)
    arrays = {"in": np.zeros(8, np.uint8), "addend": np.uint8([3]), "status": np.zeros(4, np.uint8)}
    np.savez(folder / "data.npz", expected=expected.view(np.uint32), **arrays)


@pytest.mark.parametrize(("last", "status", "summary"), [(3, 0, "2 passed, 0 failed"), (4, 1, "0 passed, 2 failed")])
def test_check(tmp_path, last, status, summary):
    shutil.copytree(SOURCE_DIR / "tools/gpu-check", tmp_path, dirs_exist_ok=True)
    expected = np.array([3] * 7 + [last], np.int8)
    write_corpus_case(tmp_path / "case", expected)
    (tmp_path / "add.rdl").write_bytes(add_program())
    np.save(tmp_path / "x.npy", np.zeros((4, 2), np.int8))
    np.save(tmp_path / "y.npy", expected.reshape(4, 2))
    replay = [shutil.which("raddle-replay"), "--device=cuda", "add.rdl", "x.npy", "y.npy"]
    cases = [("sm_80", ["corpus.py", "case"]), ("sm_80", replay), ("sm_999", replay)]
    (tmp_path / "cases.json").write_text(json.dumps([{"name": "add", "target": t, "command": c} for t, c in cases]))

    command = [sys.executable, "-S", tmp_path / "check.py", "--driver", BUILD_DIR / "lib/libraddle_sim.so"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (status, f"{summary}, 1 skipped")
    assert ("1 of 2 elements of out are wrong" in done.stdout) == ("1 of 8 elements are wrong" in done.stdout) == status
