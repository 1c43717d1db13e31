"""What ptxas makes of the kernels at the sizes of real models, which are too large to simulate in a test."""

import re
import subprocess

import pytest
from graphs import TARGETS
from raddle_lit import find_ptxas
from workloads import WORKLOADS, runs_on

PTXAS = find_ptxas()
SLOW_PATHS = ("ragged", " f32", "block-sparse 8")


def expected_instructions(name):
    if name.startswith(("matmul", "row-wise", "attention", "block-sparse")):
        return [] if any(word in name for word in SLOW_PATHS) else [r"mma\.sync", "ldmatrix", r"cp\.async\.cg"]
    reduces = name not in ("add", "transpose")
    # Four f16 rows are all the running variances that a thread holds.
    width = r"v2" if name.startswith("var outer") else r"(v4\.b32|v2\.b64)"
    return [rf"ld\.global\.nc\.{width}", *[r"shfl\.sync"] * reduces]


def assemble(name, target, patterns, folder):
    ptx = folder / "kernels.ptx"
    command = ["raddle-compile", "-", f"--target={target}", "--emit=ptx", "-o", ptx]
    subprocess.run(command, input=WORKLOADS[name], text=True, check=True, capture_output=True)
    text = ptx.read_text()
    assert [pattern for pattern in patterns if not re.search(pattern, text)] == []
    if not PTXAS:
        pytest.skip("there is no ptxas")
    command = [PTXAS, "--verbose", "--gpu-name", target, ptx, "-o", folder / "kernels.cubin"]
    report = subprocess.run(command, text=True, check=True, capture_output=True).stderr
    frames = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", report)
    assert len(frames) >= text.count(".entry") and set(frames) == {("0", "0")}, report
    # ptxas only informs that it has serialised wgmma.
    assert "C75" not in report


@pytest.mark.parametrize(("name", "target"), [(n, t) for n in WORKLOADS for t in TARGETS if runs_on(n, t)])
def test_kernels_use_the_fast_instructions_and_do_not_spill(name, target, tmp_path):
    assemble(name, target, expected_instructions(name), tmp_path)


@pytest.mark.parametrize("target", ["sm_90a", "sm_100", "sm_120"])
def test_a_long_softmax_meets_in_a_cluster(target, tmp_path):
    assemble("softmax of a vocabulary", target, [r"ld\.global\.v4", r"st\.async"], tmp_path)


@pytest.mark.parametrize(
    "name",
    ["matmul bf16 4096^3", "matmul f16 dynamic", "row-wise fp8 4096^3", "row-wise fp8 dynamic", "block-sparse 128"],
)
def test_large_products_use_wgmma_on_hopper(name, tmp_path):
    assemble(name, "sm_90a", [r"wgmma\.mma_async"], tmp_path)
