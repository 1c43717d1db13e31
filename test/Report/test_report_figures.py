"""The figures of reports, against values worked out on paper, the simulator and ptxas."""

import re
import subprocess

import numpy as np
import pytest
from environment import SOURCE_DIR
from harness import optimize, run
from pytest import approx
from raddle_lit import find_ptxas
from reports import compile_with, counts, function, product, report_of

LAYER = function(
    "%x: tensor<128x64xf16>, %w: tensor<64x256xf16>, %b: tensor<256xf16>",
    """
    %p = raddle.matmul %x, %w : (tensor<128x64xf16>, tensor<64x256xf16>) -> tensor<128x256xf16>
    %c = raddle.broadcast %b : (tensor<256xf16>) -> tensor<128x256xf16>
    %s = arith.addf %p, %c : tensor<128x256xf16>
    %r = raddle.softmax %s {dim = 1 : i64} : (tensor<128x256xf16>) -> tensor<128x256xf16>
    """,
    "tensor<128x256xf16>",
)


def reasons(report):
    return [(path["reason"], path["source"]["line"], path["kernels"]) for path in report["slow_paths"]]


def test_a_layer():
    report = report_of(LAYER)
    ops, (dense, softmax) = report["ops"], report["kernels"]
    assert [(op["name"], op["source"]["line"], op["kernels"]) for op in ops] == [
        ("raddle.matmul", 2, [0]),
        ("raddle.broadcast", 3, [0]),
        ("arith.addf", 4, [0]),
        ("raddle.softmax", 5, [1]),
    ]
    # x has 16384 bytes, w 32768, b 512, and each result 65536.
    assert list(map(counts, ops)) == [(4194304, 49152, 65536), (0, 0, 0), (0, 66048, 65536), (0, 65536, 65536)]
    assert (dense["family"], dense["ops"], dense["after"]) == ("matmul", [0, 1, 2], [])
    assert (softmax["family"], softmax["ops"], softmax["after"]) == ("reduction", [3], [0])
    assert (counts(dense), counts(softmax)) == ((4194304, 49664, 65536), (0, 65536, 65536))
    assert (dense["intensity"], dense["bound_by"]) == (approx(36.40889), "memory")
    assert (dense["bound_seconds"], softmax["bound_seconds"]) == approx((56.4983e-9, 64.2825e-9), rel=1e-5)
    assert counts(report["total"]) == (4194304, 115200, 131072)
    assert report["total"]["bound_seconds"] == approx(120.7808e-9, rel=1e-5)
    assert (report["version"], report["slow_paths"]) == (1, [])


# 2 * 4096^3 is 137.439 GFLOP.
@pytest.mark.parametrize(
    ("target", "element", "attributes", "microseconds"),
    [
        ("sm_80", "f16", "", 440.51),
        ("sm_80", "f32", "{tf32}", 881.02),
        ("sm_80", "f32", "", 7048.15),
        ("sm_86", "bf16", "", 1099.51),
        ("sm_89", "f8E4M3FN", "", 189.833),
        ("sm_90a", "bf16", "", 138.968),
        ("sm_100f", "f16", "", 61.084),
        ("sm_120", "f16", "", 272.696),
    ],
)
def test_each_type_has_its_roof(target, element, attributes, microseconds):
    report = report_of(product(4096, 4096, 4096, element, attributes), f"--target={target}")
    for entry in (*report["ops"], *report["kernels"]):
        assert (entry["bound_by"], entry["bound_seconds"] * 1e6) == ("compute", approx(microseconds, rel=1e-5))
    assert any("without tensor cores" in why for why, *_ in reasons(report)) == (element == "f32" and not attributes)


@pytest.mark.parametrize(
    ("queries", "keys", "attributes", "first", "window"),
    [
        (8, 8, "", 0, 99),
        (12, 5, "", 0, 99),
        (3, 20, ", from_end", 17, 99),
        (16, 16, ", window = 4", 0, 4),
        (16, 9, ", offset = -3, window = 5", -3, 5),
    ],
)
def test_causal_attention_is_bounded_by_the_keys_it_sees(queries, keys, attributes, first, window):
    q, k = f"tensor<2x4x{queries}x32xf16>", f"tensor<2x1x{keys}x32xf16>"
    body = f"%r = raddle.sdpa %q, %k, %v {{causal{attributes}}} : ({q}, {k}, {k}) -> {q}"
    [kernel] = report_of(function(f"%q: {q}, %k: {k}, %v: {k}", body, q))["kernels"]
    distance = np.arange(queries)[:, None] + first - np.arange(keys)
    seen = ((distance >= 0) & (distance < window)).sum()
    # A pair takes two products of 32 multiply-adds, in each of 8 heads.
    assert counts(kernel) == (1024 * queries * keys, 512 * queries + 256 * keys, 512 * queries)
    assert kernel["flops"] - kernel["masked_flops"] == 1024 * seen
    assert kernel["intensity"] == approx(1024 * seen / (1024 * queries + 256 * keys))


def test_only_the_elements_that_are_used_count():
    body = """
    %g = raddle.gather %table[%ids] {dims = array<i64: 0>} : (tensor<1000x64xf32>, tensor<8x1xi64>) -> tensor<8x64xf32>
    %s = raddle.slice %wide[0, 64] : (tensor<8x192xf32>) -> tensor<8x64xf32>
    %t = arith.mulf %s, %s : tensor<8x64xf32>
    %r = arith.addf %g, %t : tensor<8x64xf32>
    """
    arguments = "%table: tensor<1000x64xf32>, %ids: tensor<8x1xi64>, %wide: tensor<8x192xf32>"
    report = report_of(function(arguments, body, "tensor<8x64xf32>"))
    assert list(map(counts, report["ops"])) == [(0, 2048 + 64, 2048), (0, 0, 0), (0, 2048, 2048), (0, 4096, 2048)]
    assert list(map(counts, report["kernels"])) == [(0, 2048 + 64 + 2048, 2048)]


def test_a_scatter_writes_its_updates_unless_it_must_copy():
    cache = "tensor<512x64xf16>"
    graph = function(
        f"%row: tensor<1x64xf16>, %cache: {cache}, %at: tensor<1x1xi64>",
        "%r = raddle.scatter %row into %cache[%at] {dims = array<i64: 0>}"
        f" : (tensor<1x64xf16>, {cache}, tensor<1x1xi64>) -> {cache}",
        cache,
    )
    report = report_of(graph.replace(f"-> {cache} {{", f"-> ({cache} {{raddle.in_place = 1}}) {{"))
    assert (list(map(counts, report["kernels"])), reasons(report)) == ([(0, 136, 128)], [])
    report = report_of(graph)
    assert list(map(counts, report["kernels"])) == [(0, 65536, 65536), (0, 136, 128)]
    [(why, line, kernels)] = reasons(report)
    assert ("is copied, because a scatter may not overwrite it" in why, line, kernels[0]) == (True, 2, 0)


def test_a_convolution_keeps_its_flops_and_explains_its_launches():
    x, w, y = "tensor<1x3x10x10xf16>", "tensor<16x3x3x3xf16>", "tensor<1x16x8x8xf16>"
    report = report_of(function(f"%x: {x}, %w: {w}", f"%r = raddle.conv %x, %w : ({x}, {w}) -> {y}", y))
    assert [kernel["flops"] for kernel in report["kernels"]] == [0, 2 * 1024 * 27]
    assert any("channels last" in why and kernels[0] == 0 for why, _, kernels in reasons(report))


@pytest.mark.parametrize("attention", ["fused", "decomposed"])
def test_the_totals_and_launches_are_the_compilers_and_the_simulators(attention):
    graph = (SOURCE_DIR / "examples/transformer_block.mlir").read_text()
    flags = [f"--attention={attention}"]
    report = report_of(graph, "--target=sm_90a", *flags)
    assert f"raddle.flops = {report['total']['flops']} " in optimize(graph, "--raddle-count-flops")
    assert report["total"]["flops"] == sum(op["flops"] for op in report["ops"]) > 0
    assert all(op["kernels"] for op in report["ops"])
    for kernel, launch in zip(report["kernels"], run(graph, target="sm_90a", flags=flags).launches, strict=True):
        variant = kernel["variants"][kernel["taken"]]
        assert (variant["name"], kernel["blocks"], variant["threads"]) == (
            launch["kernel"],
            launch["grid"][0],
            launch["block"][0],
        )
        # Its blocks take their work from a counter.
        counter = 4 if kernel["family"] == "block_sparse" else 0
        schedule = variant["schedule"]
        if schedule["split"] > 1:
            counter = kernel["blocks"] * 4 * schedule["tile"][0] * schedule["tile"][1]
            counter += kernel["blocks"] // schedule["split"] * 4
        assert kernel["bytes_read"] + kernel["bytes_written"] + counter == launch["unique_global_bytes"]


def test_sizes_choose_the_variant():
    graph = product("?", 1024, "?")

    def taken(*shapes):
        report = report_of(graph, *(f"--shape={shape}" for shape in shapes))
        [kernel] = report["kernels"]
        return kernel["variants"][kernel["taken"]]["kind"], kernel["flops"], report

    kind, flops, report = taken("100x1024", "1024x64")
    assert (kind, flops, report["slow_paths"]) == ("tuned", 13107200, [])
    assert [(a["dynamic"], a["assumed"]) for a in report["arguments"]] == [([0], []), ([1], [])]
    *others, tuned, short, general = (variant["conditions"] for variant in report["kernels"][0]["variants"])
    assert tuned == ["arg0.dim0 > 64", *short]
    assert short[:2] == ["arg1.dim1 is a multiple of 8", "arg0, arg1, result0 are 16-byte aligned"]
    assert general == []
    assert others and all("its schedule suits the sizes best" in conditions for conditions in others)

    kind, flops, report = taken("1:1024x64")
    assert (kind, flops, report["arguments"][0]["assumed"]) == ("short", 2 * 32 * 1024 * 64, [0])
    kind, _, report = taken("100x1024", "1024x63")
    [(why, line, kernels)] = reasons(report)
    assert (kind, line, kernels) == ("general", 2, [0])
    assert why.endswith("it is not true that arg1.dim1 is a multiple of 8")


def test_remarks_go_to_their_kernels_and_their_function():
    graph = product(64, 63, 64).replace("@main", "@odd") + product(64, 64, 64).replace("@main", "@even")
    done = compile_with(graph, "--report", "--function=odd")
    assert (b"on a slow path, because" in done.stdout, done.stderr) == (True, b"")
    assert [(line, kernels) for _, line, kernels in reasons(report_of(graph, "--function=odd"))] == [(2, [0])]
    assert reasons(report_of(graph, "--function=even")) == []

    q = "tensor<1x1x8x640xf16>"
    report = report_of(function(f"%q: {q}", f"%r = raddle.sdpa %q, %q, %q : ({q}, {q}, {q}) -> {q}", q))
    [(line, kernels)] = [place for why, *place in reasons(report) if why.startswith("attention is decomposed, because")]
    assert (line, kernels) == (2, list(range(len(report["kernels"]))))


PINNED = product(
    256, 256, 256, attributes="{raddle.schedule = #raddle.schedule<tile = [64, 128, 32], warps = [2, 2], stages = 3>}"
)


def test_the_schedule_without_ptxas():
    report = report_of(PINNED)
    [kernel] = report["kernels"]
    variant = kernel["variants"][0]
    defaults = {"tma": False, "cluster": 1, "split": 1, "pingpong": False}
    assert variant["schedule"] == {"tile": [64, 128, 32], "warps": [2, 2], "stages": 3} | defaults
    assert (kernel["blocks"], variant["threads"], variant["shared_bytes"]) == (8, 128, 3 * (64 + 128) * 32 * 2)
    assert (report["ptxas"], variant["registers"], variant["spill_bytes"]) == (False, None, None)
    assert b"Registers are unknown, because ptxas was not found" in compile_with(PINNED, "--report").stdout


@pytest.mark.skipif(not find_ptxas(), reason="needs ptxas")
def test_registers_and_spills_are_what_ptxas_says(tmp_path):
    # 1024 threads get 64 registers each, and here that many hold sums.
    crowded = PINNED.replace("[64, 128, 32], warps = [2, 2]", "[256, 256, 32], warps = [8, 4]")
    for graph in (PINNED, crowded):
        report = report_of(graph, f"--dump-dir={tmp_path}", ptxas=True)
        variant = report["kernels"][0]["variants"][0]
        command = ["ptxas", "-v", "-arch=sm_80", tmp_path / f"{variant['name']}.ptx", "-o", tmp_path / "cubin"]
        said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        spilled, used = map(int, re.search(r"(\d+) bytes spill stores.*Used (\d+) reg", said, re.S).groups())
        assert (variant["registers"], variant["spill_bytes"]) == (used, spilled)
        assert any("spills" in why for why, *_ in reasons(report)) == (graph == crowded)
