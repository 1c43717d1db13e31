"""What each release stored must open in every later one. A release adds a folder to Inputs, and none ever changes.

every-op.rdl is every-op.mlir compiled for sm_90a without ptxas. results.npz has the reference's results for the
arguments in arguments.npz. The tuning files give kernels of every-op.mlir other schedules than the cost model does.
"""

import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from environment import SOURCE_DIR
from harness import output_of

INPUTS = Path(__file__).parent / "Inputs"


def functions_of(release):
    return re.findall(r"(?m)^func\.func @(\w+)", (release / "every-op.mlir").read_text())


def name_of(value):
    return str(value.relative_to(INPUTS)) if isinstance(value, Path) else None


def unpack(archive, function, folder):
    with np.load(archive) as arrays:
        names = [name for name in arrays if name.startswith(function)]
        for name in names:
            np.save(folder / f"{archive.stem}-{name}.npy", arrays[name])
    return [folder / f"{archive.stem}-{name}.npy" for name in names]


@pytest.mark.parametrize("stored", ["every-op.mlir", "every-op.rdl"])
@pytest.mark.parametrize(
    ("release", "function"),
    [(release, function) for release in sorted(INPUTS.glob("[0-9]*")) for function in functions_of(release)],
    ids=name_of,
)
def test_results(release, stored, function, tmp_path):
    arguments = unpack(release / "arguments.npz", function, tmp_path)
    expected = [np.load(path) for path in unpack(release / "results.npz", function, tmp_path)]
    results = [tmp_path / f"{number}.npy" for number in range(len(expected))]
    files = [*(f"--input={path}" for path in arguments), *(f"--output={path}" for path in results)]
    # The check reads the graph that an artifact holds.
    flags = [f"--function={function}", "--target=sm_90a", "--device=sim", "--check", "--tolerance=1.2e-2"]
    output_of("raddle-run", release / stored, *flags, *files)
    assert expected
    for path, right in zip(results, expected, strict=True):
        np.testing.assert_allclose(np.load(path), right, atol=1.2e-2 * np.abs(right).max(), strict=True)


def fields_of(schedule):
    return json.dumps(
        {"stages": 1, "tma": False, "cluster": 1, "split": 1, "pingpong": False} | schedule, sort_keys=True
    )


@pytest.mark.parametrize("stored", sorted(INPUTS.glob("*/tuning*.json")), ids=name_of)
def test_every_tuning_entry_applies(stored, monkeypatch):
    monkeypatch.setenv("RADDLE_PTXAS", "")
    command = ["raddle-compile", stored.with_name("every-op.mlir"), "--target=sm_90a", f"--tuning={stored}"]
    used = Counter()
    for function in functions_of(stored.parent):
        report = json.loads(output_of(*command, f"--function={function}", "--report=json"))
        used.update(fields_of(kernel["variants"][0]["schedule"]) for kernel in report["kernels"])
    entries = json.loads(stored.read_text())["chips"]["sm_90a"].values()
    assert entries and not Counter(fields_of(entry["schedule"]) for entry in entries) - used


@pytest.mark.parametrize("stored", sorted(INPUTS.glob("*/*.mlirbc")), ids=name_of)
def test_bytecode_holds_the_same_graph_as_its_text(stored, tmp_path):
    output_of("raddle-opt", stored, "--emit-bytecode", "-o", tmp_path / "again.mlirbc")
    text = output_of("raddle-opt", stored.with_suffix(".mlir"))
    assert output_of("raddle-opt", stored) == output_of("raddle-opt", tmp_path / "again.mlirbc") == text


def test_every_op_of_a_graph_is_stored():
    ops = re.findall(r"(?m)^### `(raddle\.\w+)`", (SOURCE_DIR / "docs/reference/raddle-dialect.md").read_text())
    stored = re.findall(r"raddle\.\w+", "".join(path.read_text() for path in INPUTS.glob("*/*.mlir")))
    made_by_fusion = {"raddle.kernel", "raddle.bucket", "raddle.segment_sum", "raddle.sort_keys", "raddle.count_sort"}
    assert len(ops) > 20 and set(ops) - set(stored) <= made_by_fusion
