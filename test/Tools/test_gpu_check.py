"""The packed check must notice a wrong result. scripts/gpu-check --simulate rehearses the real cases."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
from xml.etree import ElementTree

import numpy as np
import pytest
from environment import BUILD_DIR, SOURCE_DIR
from handmade import ADD_PTX, add_program
from problems import GPT2, Attention, Product, Rows, graph_of
from results import Results
from targets import target_of

SUM = Rows("sum", 8, 256)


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


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(SOURCE_DIR / "tools/gpu-check", tmp_path, dirs_exist_ok=True)
    (tmp_path / "lib").symlink_to(BUILD_DIR / "lib")
    return tmp_path


def run_check(folder, cases, *flags):
    (folder / "cases.json").write_text(json.dumps(cases))
    done = subprocess.run([sys.executable, folder / "check.py", "--rehearse", *flags], capture_output=True, text=True)
    assert not done.stderr
    return done.returncode, [json.loads(line) for line in (folder / "results/results.jsonl").read_text().splitlines()]


def outcomes(records):
    return [record["outcome"] for record in records]


@pytest.mark.parametrize(("last", "status", "outcome"), [(3, 0, "passed"), (4, 1, "failed")])
def test_a_wrong_case_fails(folder, last, status, outcome):
    expected = np.array([3] * 7 + [last], np.int8)
    write_corpus_case(folder / "case", expected)
    (folder / "add.rdl").write_bytes(add_program())
    np.save(folder / "x.npy", np.zeros((4, 2), np.int8))
    np.save(folder / "y.npy", expected.reshape(4, 2))
    replay = [shutil.which("raddle-replay"), "--device=cuda", "add.rdl", "x.npy", "y.npy"]
    cases = [("sm_80", ["corpus.py", "case"]), ("sm_80", replay), ("sm_999", replay)]
    got, records = run_check(folder, [{"name": "add", "target": t, "command": c} for t, c in cases], "--only", "cases")
    assert (got, outcomes(records)) == (status, [outcome, outcome, "skipped"])
    table = (folder / "results/table.txt").read_text()
    assert ("1 of 2 elements of out are wrong" in table) == ("1 of 8 elements are wrong" in table) == status


def test_replay_notices_a_gpu_that_differs_from_the_simulator(tmp_path, monkeypatch):
    # This driver runs nothing and gives zeros, which is what the recording has too.
    monkeypatch.setenv("RADDLE_CUDA_DRIVER", str(BUILD_DIR / "lib/libraddle_test_driver.so"))
    monkeypatch.setenv("TEST_DRIVER_CHIPS", "80:166912")
    (tmp_path / "add.rdl").write_bytes(add_program())
    np.save(tmp_path / "x.npy", np.zeros((4, 2), np.int8))
    replay = ["raddle-replay", "--device=cuda", "add.rdl", "x.npy", "x.npy"]
    assert [subprocess.run(replay + flags, cwd=tmp_path).returncode for flags in ([], ["--against-sim"])] == [0, 1]


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def test_the_sanitizers_verdicts(folder, monkeypatch):
    verdicts = 'case $2 in synccheck) echo "Device not supported"; exit 1;; racecheck) echo hazard; exit 1;; esac'
    script(folder / "compute-sanitizer", f'{verdicts}\nshift 6; exec "$@"')
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    cases = [
        {"name": target, "target": target, "command": [script(folder / "fine", "")], "sanitize": True}
        for target in ("sm_80", "sm_90a", "sm_999")
    ]
    status, records = run_check(folder, cases, "--only", "sanitizer")
    assert (status, outcomes(records)) == (1, ["passed", "skipped", "failed"])
    assert (records[2]["name"], records[2]["detail"]) == ("racecheck sm_90a", "hazard\nexit status 1")


def pack_index(folder, entries, artifacts=()):
    heading = {"stage": "speed", "target": vars(target_of(SUM)), "flops": 1, "tokens": None, "compiles": None}
    (folder / "index.json").write_text(json.dumps([heading | entry for entry in entries]))
    with tarfile.open(folder / "rehearsal.tar.xz", "w:xz") as archive:
        for name in ["index.json", *artifacts]:
            archive.add(folder / name, name)


def test_a_wrong_problem_fails(folder):
    graphs = {"right.rdl": graph_of(SUM), "wrong.rdl": graph_of(SUM).replace("sum", "max")}
    for name, graph in graphs.items():
        subprocess.run(["raddle-compile", "--target=sm_90a", "-o", folder / name], input=graph, text=True, check=True)
    entries = [{"name": name, "kind": "Rows", "fields": vars(SUM), "artifacts": {"raddle": name}} for name in graphs]
    pack_index(folder, entries, graphs)
    status, records = run_check(folder, [])
    assert (status, outcomes(records)) == (1, ["passed", "failed"])
    assert (records[0]["verdict"], records[0]["times"]["raddle"]["us"]) == ("not measured", None)


def run_problems(folder, faults, *flags):
    (folder / "speed.py").write_text(
        "import os, sys, time\n"
        "for number in sys.argv[2:-1]:\n"
        f"    {faults}.get(number, int)()\n"
        """    print('{"outcome": "passed"}', flush=True)\n"""
    )
    pack_index(folder, [{"name": f"problem {number}"} for number in range(3)])
    return outcomes(run_check(folder, [], *flags)[1])


def test_a_crash_costs_one_problem(folder):
    assert run_problems(folder, "{'1': lambda: os._exit(9)}") == ["passed", "failed", "passed"]


def test_the_deadline_ends_a_problem_and_skips_the_rest(folder):
    assert run_problems(folder, "{'0': lambda: time.sleep(3600)}", "--seconds", "1") == ["skipped"] * 3
    assert "skipped 3 of speed: out of time" in (folder / "results/table.txt").read_text()


def test_times_are_held_to_their_targets(tmp_path):
    def add(problem, stage="speed", **times):
        record = {"stage": stage, "name": problem.name, "target": vars(target_of(problem)), "outcome": "passed"}
        record |= {"flops": problem.flops, "tokens": getattr(problem, "tokens", None)}
        record |= {"bytes": 10**6, "copy_bytes_per_us": 10**5}
        record["errors"] = {name: 0 for name in times if name in ("raddle", "other")}
        record["times"] = {name.replace("__", "."): {"us": us, "least": us, "most": us} for name, us in times.items()}
        results.add(record)
        return results.records[-1]["ratio"], results.records[-1]["verdict"]

    results, attention = Results(tmp_path, "made <up>"), Attention(1, 1, 1, 64, 64, 64)
    assert add(attention, raddle=10, cuDNN=8, flash=20) == (0.8, "missed")
    assert add(attention, "schedules", raddle=10, other=5, cuDNN=8) == (0.8, "missed")
    assert add(Product(8, 8, 8, bias_silu=True), raddle=10, cuBLAS=5, torch__compile=12) == (1.2, "met")
    assert add(Product(8, 8, 8), raddle=10)[1] == "not measured"
    assert add(SUM, raddle=12.5, eager=100) == (0.8, "missed")
    assert add(Attention(1, 1, 1, 4, 64, 64), raddle=12.5) == (0.8, "met")
    assert add(GPT2, raddle=1000, torch__compile=1100) == (1.1, "missed")

    table = (tmp_path / "table.txt").read_text()
    assert re.search(r"1024000 tokens/s +torch.compile +930909 tokens/s +1.10x, target 1.20: missed", table)
    assert "2.00x the cost model's, 1.60x cuDNN: other" in table
    bars = ElementTree.parse(tmp_path / "speed.svg").findall("{*}rect[@x]")
    assert [int(bar.get("width")) for bar in bars] == [160, 240, 0, 160, 160, 220]
