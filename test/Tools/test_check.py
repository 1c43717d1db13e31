"""raddle-run --check passes right kernels however they drift, and fails on an error that is small for the tensor.

A wrong program is an artifact in which the graph or the PTX has been edited.
"""

import os
import re
import struct
import subprocess
import zlib

import numpy as np
import pytest
from graphs import Graph
from harness import check, error_of, random


def layers(element, depth, ending):
    g = Graph()
    x = g.argument([1, 1, 48, 32], element)
    weights = [g.argument([32, 32], element) for _ in range(3)]
    for _ in range(depth):
        bounded = g.map("math.tanh", x)
        x = g.map("arith.addf", x, g.sdpa(*(g.matmul(bounded, w) for w in weights), attributes="causal"))
    match ending:
        case "relu":
            x = g.map("arith.maximumf", x, g.full(0.0, x))
        case "argmax":
            x = g.reduce("argmax", x, [3])
        case "f32":
            x = g.cast("extf", x, "f32")
    return g.text(x)


@pytest.mark.parametrize("ending", ["", "relu", "argmax", "f32"])
@pytest.mark.parametrize("element", ["f16", "bf16"])
def test_a_deep_graph_passes(element, ending):
    graph = layers(element, 16, ending)
    assert "check: passed" in check(graph).log
    if ending != "argmax":
        assert "check failed" in error_of(graph, flags=["--check", "--tolerance=2e-4"])


@pytest.mark.parametrize("seed", range(2))
def test_fp8_roundings_between_products_pass(seed):
    g = Graph()
    x = g.argument([1, 2, 64, 64], "bf16")
    for _ in range(2):
        x = g.cast("truncf", g.sdpa(x, x, x, attributes="causal, scale = 0.02"), "f8E4M3FN")
        x = g.matmul(x, g.argument([64, 64], "f8E4M3FN"), "bf16")
    assert "check: passed" in check(g.text(x), flags=[f"--seed={seed}"], target="sm_90a").log


def test_tf32_and_attention_by_hand_pass():
    g = Graph()
    q, k, v = (g.argument([2, 48, 32], "bf16") for _ in range(3))
    by_hand = g.matmul(g.softmax(g.matmul(q, g.transpose(k)), 2), v)
    rough = g.matmul(g.argument([32, 64]), g.argument([64, 32]), attributes="tf32")
    arrays = [4 * random((2, 48, 32), "bf16", seed) for seed in range(3)]
    outputs = check(g.text(by_hand, rough), *arrays, random((32, 64)), random((64, 32)))
    assert "attention" in outputs.log


def run_edited(folder, graph, pattern, replacement, *flags):
    """Runs the artifact of `graph` after an edit that keeps its length."""
    environment = {name: value for name, value in os.environ.items() if name != "RADDLE_SIM_CHECKS"}
    command = ["raddle-compile", "-", "--target=sm_89", "-o", "-"]
    data = subprocess.check_output(command, input=graph.encode(), env=environment | {"RADDLE_PTXAS": ""})
    rest, count = re.subn(pattern, lambda found: replacement.ljust(len(found[0])), data[16:])
    assert count and len(rest) == len(data) - 16
    (folder / "edited.rdl").write_bytes(data[:12] + struct.pack("<I", zlib.crc32(rest)) + rest)
    command = ["raddle-run", "edited.rdl", "--device=sim", *flags]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, env=environment)


@pytest.mark.parametrize(
    ("element", "huge", "factor"), [("f32", -3.4e38, 1.2501), ("f16", -65000, 1.26), ("bf16", -1e9, 1.32)]
)
def test_a_small_error_beside_huge_elements_fails(tmp_path, element, huge, factor):
    g = Graph()
    y = g.matmul(g.argument([16, 32], element), g.argument([32, 32], element))
    graph = g.text(g.map("arith.addf", g.map("arith.mulf", y, g.full(1.25, y)), g.argument([16, 32], element)))
    mask = np.where(np.arange(32) > np.arange(16)[:, None], huge, 0.0)
    np.savez(tmp_path / "in.npz", random((16, 32)), random((32, 32)), mask)

    def check_with(number):
        return run_edited(tmp_path, graph, rb"1\.250000e\+00", f"{number:e}".encode(), "--check", "--input=in.npz")

    assert "check: passed" in check_with(1.25).stdout
    assert "elements are wrong" in check_with(factor).stderr


def test_a_check_is_strict(tmp_path):
    g = Graph()
    graph = g.text(g.map("math.exp", g.argument([1])))
    plain, checked = (run_edited(tmp_path, graph, rb"mov\.\w+\s+%r\d+, %tid\.x;", b"", *f) for f in ([], ["--check"]))
    assert "undefined_register_read" in checked.stderr and "undefined_register_read" not in plain.stderr
