"""The instruments of scripts/bench measure what they say."""

import pytest
from harness import ptx_of

from bench.offline import call_times, floors, host_sweep, sweep
from bench.offline.machine_code import EXIT, Instruction, walk
from bench.problems.large_graphs import COSTLY_GRAPHS


@pytest.fixture(autouse=True)
def without_cache(monkeypatch):
    monkeypatch.setenv("RADDLE_CACHE_DIR", "")


def test_a_floor_is_held_against_its_row_of_the_table(tmp_path):
    # At the peak of 989 TFLOP/s, this GEMM takes 139 us.
    (tmp_path / "h100-products.csv").write_text("type,m,n,k,us\nbfloat16,4096,4096,4096,278\nbfloat16,8,64,64,1e-6\n")
    # A B200 is 2.3 times as fast, and four times that in NVFP4.
    (tmp_path / "b200-products.csv").write_text("type,m,n,k,us\nbfloat16,4096,4096,4096,130\nnvfp4,4096,4096,4096,36\n")
    for name in ("prefill", "decode", "experts"):
        (tmp_path / f"h100-{name}.csv").write_text("us\n")
    _, *rows = floors.floor_rows(tmp_path, "(bf16|NVFP4) GEMMs")
    groups = "bf16 GEMMs", "B200, bf16 GEMMs", "B200, NVFP4 GEMMs"
    assert [row[0] for row in rows] == [f"{group}, {sizes}" for group in groups for sizes in ("static", "dynamic")]
    assert all(0.45 < row[1] == pytest.approx(row[2]) and row[2] < 0.55 for row in rows), rows


def test_the_sweep_ranks_the_worst_first():
    _, worst, best = sweep.sweep_rows(["sm_80"], "^(add|LoRA)$")
    assert (worst[0], best[0]) == ("LoRA", "add") and 1 <= best[1] < 1.01 < worst[1] < 2


def test_a_branch_over_no_work_is_a_slow_path():
    def code(skipped):
        return [
            Instruction("BRA", True, 3),
            *[Instruction(skipped, False, None)] * 2,
            Instruction("STG", False, None),
            EXIT,
        ]

    assert [walk(code(opcode), 0, 4) for opcode in ("FMUL", "LDG")] == [2, 4]


@pytest.mark.parametrize("name", COSTLY_GRAPHS)
def test_the_costly_graphs_compile(name):
    assert ".entry" in ptx_of(COSTLY_GRAPHS[name][0](3))


def test_warm_calls_are_timed(monkeypatch):
    monkeypatch.setattr(call_times, "TENSORS", 5)
    _, *rows = call_times.call_rows(repeats=1, calls=50)
    assert len(rows) == 2 and all(time > 0 for row in rows for time in row[1:])


def test_each_interface_is_timed():
    _, *rows = host_sweep.host_rows(1, "^(add|cache write)$")
    assert len(rows) == 2 and all(time > 0 for row in rows for time in row[1:])
