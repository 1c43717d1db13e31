"""Rows that one block cannot hold: in a cluster's registers, or in loops."""

import re

import numpy as np
import pytest
from graphs import Graph, kernels, pin, shapes
from harness import check, error_of, optimize, random, run
from row_graphs import layer_norm, softmax


def bounded_softmax(most, rows="?"):
    t = f"tensor<{rows}x?xf32>"
    return f"""
    func.func @main(%x: {t}) -> {t} {{
      %c1 = arith.constant 1 : index
      %n = tensor.dim %x, %c1 : {t}
      raddle.assume %n {{max = {most}}}
      %p = raddle.softmax %x {{dim = 1}} : ({t}) -> {t}
      return %p : {t}
    }}"""


def passes_over(launch, rows, cols, width):
    """How often a softmax moved its rows, of which once is the write."""
    return launch["global_sectors_ideal"] * 32 / (rows * cols * width)


@pytest.mark.parametrize(
    ("target", "rows", "cols", "cluster"),
    [
        ("sm_90a", 3, 16392, 4),
        ("sm_90a", 2, 50257, 8),
        ("sm_90a", 2, 128256, 8),
        ("sm_90a", 1, 151936, 16),
        ("sm_90a", 1, 262144, 16),
        ("sm_100", 2, 32000, 4),
        ("sm_120", 1, 131072, 8),
    ],
)
@pytest.mark.own_target
def test_a_row_that_fits_a_cluster_is_read_once(target, rows, cols, cluster):
    [launch] = check(softmax([rows, cols]), target=target).launches
    assert launch["grid"][0] == rows * cluster
    assert passes_over(launch, rows, cols, 2) == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("flags", [[], ["--misalign"]])
@pytest.mark.parametrize(("element", "cols"), [("f32", 70000), ("f32", 20001), ("f16", 33002)])
def test_layer_norm(element, cols, flags):
    assert len(check(layer_norm([2, cols], element), target="sm_90a", flags=flags).launches) == 1


@pytest.mark.parametrize("cols", [2, 255, 256, 520, 1000, 1024, 1032, 5000])
@pytest.mark.parametrize("make", [softmax, layer_norm])
def test_pinned_clusters_from_idle_blocks_to_many_steps(make, cols):
    check(make([5, cols], "f32", pin([1, 256], [2], cluster=4)), target="sm_90a")


@pytest.mark.parametrize("rows", ["?", 1])
@pytest.mark.parametrize(
    ("cols", "kernel", "blocks"),
    [
        (0, "_short", 1),
        (100, "_short", 1),
        (4100, "", 1),
        (8196, "", 2),
        (20000, "", 4),
        (65536, "", 8),
        (9002, "_general", 8),
    ],
)
def test_a_bounded_length_takes_as_many_blocks_as_it_needs(rows, cols, kernel, blocks):
    count = 3 if rows == "?" else rows
    flags = shapes([count, cols]) + ["--misalign"] * (kernel == "_general")
    outputs = check(bounded_softmax(65536, rows), target="sm_90a", flags=flags)
    # Rows that may be many have tiles of their own up to 1024 elements.
    assert kernels(outputs) == ["reduction" if rows == "?" and cols <= 1024 else f"reduction{kernel}"]
    if kernel == "":
        [launch] = outputs.launches
        assert launch["grid"][0] == -(-count * blocks // 8) * 8
        assert passes_over(launch, count, cols, 4) == pytest.approx(2, abs=0.01) or count == 1


@pytest.mark.parametrize("element", ["f32", "i64"])
@pytest.mark.parametrize("cols", [1000, 3001])
def test_every_kind_meets_in_a_cluster(element, cols):
    g = Graph()
    x = g.argument([3, cols], element)
    kinds = ["sum", "max", "min", "argmax", "argmin", *["mean", "var"] * (element == "f32")]
    results = [g.reduce(kind, x, [1], keepdim=True, attributes=pin([1, 128], [1], cluster=8)) for kind in kinds]
    values = np.random.default_rng(cols).integers(-40, 40, (3, cols)).astype(random([], element).dtype)
    check(g.text(*results), values, target="sm_90a")


@pytest.mark.parametrize("schedule", [pin([1, 512], [2], cluster=8), pin([1, 256], [1], cluster=2), pin([2, 512], [2])])
@pytest.mark.parametrize("zero_masked_rows", [False, True])
def test_infinities_and_nans(schedule, zero_masked_rows):
    x = random((8, 3000))
    x[0] = -np.inf
    x[1, :2900] = -np.inf
    x[2, 1700] = np.inf
    x[3, 2999] = np.nan
    x[4] = np.finfo(np.float32).min
    x[5] = np.linspace(-300, 300, 3000)
    x[6, :-1], x[6, -1] = np.finfo(np.float32).min, np.finfo(np.float32).max
    graph = softmax(x.shape, "f32", ", ".join([schedule, *["zero_masked_rows"] * zero_masked_rows]))
    [got], [expected] = (run(graph, x, target="sm_90a", device=device) for device in ("sim", "reference"))
    np.testing.assert_allclose(got, expected, rtol=2e-5, atol=1e-30)


@pytest.mark.parametrize("cols", [0, 5, 40000])
def test_a_sum_of_exponentials_is_one_pass(cols):
    g = Graph(hidden=[cols])
    x = g.argument([64, cols])
    top = g.reduce("max", x, [1], keepdim=True, attributes="allow_empty")
    exponentials = g.map("math.exp", g.map("arith.subf", x, g.broadcast(top, x.shape)))
    graph = g.text(g.reduce("sum", exponentials, [1], keepdim=True))
    values = random((64, cols))
    outputs = run(graph, np.zeros(cols, np.int8), values)
    expected = np.exp(values - values.max(1, keepdims=True, initial=-np.inf)).sum(1, np.float64, keepdims=True)
    np.testing.assert_allclose(outputs[0], expected, rtol=2e-6)
    assert outputs.launches[0]["global_sectors_ideal"] * 32 < 1.1 * values.nbytes + 8192


def test_few_long_columns_use_a_cluster_too():
    g = Graph()
    [launch] = check(g.text(g.softmax(g.transpose(g.argument([40000, 4])), 1)), target="sm_90a").launches
    assert launch["grid"][0] == 4 * 8


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_every_length_has_a_schedule(target):
    lengths = {base * odd + extra for base in (512, 4096, 16384) for odd in (7, 15, 31) for extra in (-8, -2, -1, 0)}
    graphs = [softmax([200, cols]).replace("@main", f"@f{cols}") for cols in lengths]
    passes = [f"--{name}=target={target}" for name in ("raddle-fuse", *["raddle-choose-schedules"] * 2)]
    assert optimize("".join(graphs), *passes).count("raddle.kernel") == len(lengths)


def test_rows_beyond_a_cluster_loop_in_one():
    plan = optimize(softmax([64, 300000]), "--raddle-lower-to-nvvm")
    assert re.findall(r"plan\.launch.*cluster = (\d+)", plan) == ["8", "8"]


@pytest.mark.parametrize(
    ("tile", "target", "message"),
    [
        ([1, 256, 2], "sm_89", "a cluster on sm_89 has a power of two of blocks up to 1"),
        ([1, 256, 3], "sm_90a", "a cluster on sm_90a has a power of two of blocks up to 16"),
        ([2, 256, 2], "sm_90a", "a block of a cluster takes one row"),
    ],
)
def test_bad_clusters(tile, target, message):
    assert message in error_of(softmax([4, 512], attributes=pin(tile[:2], [1], cluster=tile[2])), target=target)
