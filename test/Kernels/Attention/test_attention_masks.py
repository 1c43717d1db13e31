"""Bands, lengths, index masks and score functions: their numbers against NumPy, and the tiles that they skip."""

import re
from pathlib import Path

import numpy as np
import pytest
from graphs import Graph, kernels, pin, shapes
from harness import check, error_of, optimize, ptx_of, random, run

pytestmark = pytest.mark.usefixtures("each_target")

TILE = 32
SMALL_TILES = pin([TILE, TILE], [2], 2)
WAYS = {"fused": {}, "decomposed": {"flags": ["--attention=decomposed"]}, "reference": {"device": "reference"}}


def attend(q, k, v, visible, score=lambda s: s):
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    k, v = (np.nan_to_num(x, posinf=0).repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = np.where(visible, score(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e30))
    return weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1e-30)


def assert_attends(out, *arguments):
    np.testing.assert_allclose(out, attend(*arguments), atol=3e-3, rtol=2e-3)


def operands(g, query, cache, element="f16"):
    arrays = [random(shape, element, seed) for seed, shape in enumerate([query, cache, cache])]
    return arrays, [g.argument(x.shape, element) for x in arrays]


def tiles_of(launch, size=16):
    return launch["tensor_flops"] / (4 * TILE * TILE * size)


def visible_tiles(visible):
    padded = np.pad(visible, [(0, -n % TILE) for n in visible.shape])
    return padded.reshape(-1, TILE, padded.shape[1] // TILE, TILE).any((1, 3)).sum()


def band(queries, keys, length=None, offset=0, from_end=False, window=None):
    """The attributes and the mask that they stand for."""
    length = keys if length is None else length.reshape(-1, 1, 1, 1)
    age = np.arange(queries)[:, None] + offset + from_end * (length - queries) - np.arange(keys)
    attributes = f"causal, offset = {offset}" + ", from_end" * from_end + (f", window = {window}" if window else "")
    return attributes, (age >= 0) & (age < (window or np.inf)) & (np.arange(keys) < length)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("queries", "keys", "options"),
    [
        (100, 230, {"from_end": True}),
        (150, 70, {"from_end": True}),
        (130, 130, {"offset": -33}),
        (200, 200, {"window": 1}),
        (140, 300, {"offset": 5, "from_end": True, "window": 97}),
        (200, 40, {"window": 33}),
    ],
)
def test_bands_visit_only_their_tiles(queries, keys, options, way):
    g = Graph(hidden=[keys])
    arrays, values = operands(g, (1, 1, queries, 16), (1, 1, keys, 16))
    attributes, visible = band(queries, keys, **options)
    graph = g.text(g.sdpa(*values, attributes=f"{attributes}, {SMALL_TILES}" if way == "fused" else attributes))
    outputs = run(graph, np.zeros(keys, np.int8), *arrays, **WAYS[way])
    assert_attends(outputs[0], *arrays, visible)
    if way == "fused":
        assert tiles_of(outputs.launches[0]) == visible_tiles(visible)


class Traced:
    """An integer or i1 tensor both in a graph and in NumPy."""

    def __init__(self, g, value, array):
        self.g, self.value, self.array = g, value, array

    def lift(self, x):
        if isinstance(x, Traced):
            return x
        return Traced(self.g, self.g.full(str(x).lower(), self.value), self.array.dtype.type(x))

    def map(self, name, function, *others):
        both = [self, *map(self.lift, others)]
        return Traced(self.g, self.g.map(name, *(x.value for x in both)), function(*(x.array for x in both)))

    def compare(self, predicate, other):
        other = self.lift(other)
        a, b = (x.array.view(f"u{x.array.itemsize}") if predicate[0] == "u" else x.array for x in (self, other))
        array = {"eq": a == b, "ne": a != b, "lt": a < b, "le": a <= b, "gt": a > b, "ge": a >= b}[predicate[-2:]]
        return Traced(self.g, self.g.compare(predicate, self.value, other.value), array)

    def choose(self, a, b):
        return Traced(self.g, self.g.select(self.value, a.value, b.value), np.where(self.array, a.array, b.array))


for method, name, function in [
    ("add", "arith.addi", np.add),
    ("sub", "arith.subi", np.subtract),
    ("mul", "arith.muli", np.multiply),
    ("floordiv", "arith.floordivsi", np.floor_divide),
    ("mod", "arith.remui", np.mod),
    ("and", "arith.andi", np.bitwise_and),
    ("or", "arith.ori", np.bitwise_or),
    ("xor", "arith.xori", np.bitwise_xor),
    ("abs", "math.absi", np.abs),
    ("min", "arith.minsi", np.minimum),
    ("max", "arith.maxsi", np.maximum),
]:
    setattr(Traced, f"__{method}__", lambda self, *others, rule=(name, function): self.map(*rule, *others))


def indices(g, shape, element):
    """Each index as exporters make it: an iota of rank 1, reshaped and broadcast."""
    for dim, size in enumerate(shape):
        own = [size if other == dim else 1 for other in range(len(shape))]
        value = g.broadcast(g.reshape(g.iota([size], 0, element), own), shape)
        yield Traced(g, value, np.broadcast_to(np.arange(size, dtype=f"int{element[1:]}").reshape(own), shape))


LIMIT = 2**31 - 1
INDEX_MASKS = {
    "causal": lambda h, i, j: j.compare("sle", i + 70),
    "window": lambda h, i, j: j.compare("sle", i) & j.compare("sgt", i - 40),
    "unsigned window": lambda h, i, j: (i - j).compare("ult", 40),
    "both sides": lambda h, i, j: abs(i - j).compare("slt", 20),
    "window per head": lambda h, i, j: (i - j).compare("ule", h * 64 + 3),
    "chunks": lambda h, i, j: (i // 48).compare("eq", j // 48),
    "prefix": lambda h, i, j: i.compare("sge", j) | j.compare("slt", 50),
    "sinks": lambda h, i, j: j.compare("slt", 4) | (i - j).compare("ult", 30),
    "not the future": lambda h, i, j: (j * 2).compare("sgt", i) ^ True,
    "choice": lambda h, i, j: h.compare("ne", 0).choose(j, j - 100).compare("ugt", i + 100),
    "nothing": lambda h, i, j: j.compare("slt", 0),
    "wraps round": lambda h, i, j: (j + (LIMIT - 99)).compare("sgt", i),
}


@pytest.mark.parametrize(("name", "element"), [*((name, "i32") for name in INDEX_MASKS), ("window", "i64")])
def test_index_masks_cost_no_memory_and_skip_tiles(name, element):
    g = Graph()
    arrays, values = operands(g, (1, 2, 170, 16), (1, 2, 250, 16))
    mask = INDEX_MASKS[name](*indices(g, [2, 170, 250], element))
    outputs = run(g.text(g.sdpa(*values, mask.value, attributes=SMALL_TILES)), *arrays)
    assert_attends(outputs[0], *arrays, mask.array)
    [launch] = outputs.launches
    assert launch["unique_global_bytes"] <= 2 * (arrays[0].nbytes + arrays[1].nbytes)
    # Where a difference changes sign within a tile, its unsigned bounds say nothing.
    assert 0 <= tiles_of(launch) - sum(map(visible_tiles, mask.array)) <= (6 if name == "choice" else 0)


@pytest.mark.parametrize("name", ["window per head", "chunks", "sinks", "nothing"])
def test_index_masks_and_score_functions_with_tma(name):
    g = Graph()
    arrays, values = operands(g, (1, 2, 170, 64), (1, 2, 250, 64))
    mask = INDEX_MASKS[name](*indices(g, [2, 170, 250], "i32"))
    schedule = pin([128, 32], [8], 2, tma=True)
    out = g.sdpa(*values, mask.value, score=["%r = math.tanh %s : f32"], attributes=schedule)
    assert_attends(run(g.text(out), *arrays, target="sm_90a")[0], *arrays, mask.array, np.tanh)


def random_flag(generator, leaves, depth):
    def pick(*choices):
        return choices[generator.integers(len(choices))]

    def number(depth):
        if depth == 0:
            return pick(*leaves, leaves[-1])
        a, constant = number(depth - 1), pick(int(generator.integers(-150, 150)), 3, LIMIT - 70, 70 - LIMIT)
        name = pick("add", "sub", "sub", "mul", "min", "max", "abs", "floordiv", "choose")
        if name == "choose":
            return random_flag(generator, leaves, 0).choose(a, number(0))
        others = {"abs": [], "floordiv": [pick(7, 64)]}.get(name, [pick(constant, number(0))])
        return getattr(a, f"__{name}__")(*others)

    if depth == 0:
        predicate = pick("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
        return number(pick(0, 1, 2)).compare(predicate, number(pick(0, 1)))
    a, b = (random_flag(generator, leaves, depth - 1) for _ in range(2))
    return pick(a.__and__, a.__or__, a.__xor__)(b)


@pytest.mark.parametrize("seed", range(6))
def test_random_index_masks(seed):
    generator = np.random.default_rng(seed)
    queries = [5, 90][seed % 2]
    g = Graph(hidden=[203] * (seed % 4 < 2))
    arrays, values = operands(g, (2, 4, queries, 16), (2, 2, 203, 16))
    leaves = list(indices(g, [2, 4, queries, 203], "i32"))
    masks = [random_flag(generator, leaves, depth) for depth in (0, 0, 0, 1)]
    results = [g.sdpa(*values, mask.value, attributes=pin([16, 16], [1], 3)) for mask in masks]
    outputs = run(g.text(*results), *[np.zeros(size, np.int8) for size in g.hidden], *arrays)
    for out, mask in zip(outputs, masks, strict=True):
        assert_attends(out, *arrays, mask.array)


@pytest.mark.parametrize("flags", [[], ["--misalign"]])
def test_a_mask_of_positions_in_memory_with_padding_and_dilation(flags):
    g = Graph()
    shape = [2, 1, 45, 1300]
    arrays, values = operands(g, (2, 1, 45, 16), (2, 1, 1300, 16))
    *_, j = indices(g, shape, "i64")
    positions = np.arange(45).reshape(45, 1) + np.array([1150, 20]).reshape(2, 1, 1, 1)
    padding = random((2, 1, 1, 1300), "i1")
    i, real = (
        Traced(g, g.broadcast(g.argument(x.shape, e), shape), x) for x, e in [(positions, "i64"), (padding, "i1")]
    )
    window = j.compare("sle", i) & j.compare("sgt", i - 1100)
    mask = window & real & (j % 3).compare("ne", 0)
    graph = g.text(g.sdpa(*values, mask.value, attributes=SMALL_TILES))
    outputs = run(graph, *arrays, positions, padding, flags=flags)
    assert_attends(outputs[0], *arrays, mask.array)
    assert flags or tiles_of(outputs.launches[0]) == sum(map(visible_tiles, window.array[:, 0]))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("queries", [2, 70])
def test_soft_cap_and_alibi_stay_in_the_kernel(queries, way):
    g = Graph()
    arrays, values = operands(g, (1, 4, queries, 32), (1, 2, 300, 32))
    slopes = (2.0 ** -np.arange(4, 8)).reshape(4, 1, 1).astype(np.float32)
    bias = random((300,), "f16")
    i, j = indices(g, [queries, 300], "i32")
    body = """
      %cap = arith.constant 2.0 : f32
      %small = arith.divf %s, %cap : f32
      %bent = math.tanh %small : f32
      %capped = arith.mulf %bent, %cap : f32
      %distance = arith.sitofp %x1 : i32 to f32
      %r = math.fma %x0, %distance, %capped : f32"""
    attributes, visible = band(queries, 300, from_end=True)
    score = (g.argument(slopes.shape), (j - i).value, body)
    graph = g.text(g.sdpa(*values, g.argument(bias.shape, "f16"), score=score, attributes=attributes))
    outputs = run(graph, *arrays, slopes, bias, **WAYS[way])
    assert_attends(outputs[0], *arrays, visible, lambda s: 2 * np.tanh(s / 2) + slopes * (j - i).array + bias)
    assert way != "fused" or kernels(outputs) == ["attention"]


@pytest.mark.parametrize("body", ["%r = arith.constant 1.0 : f32", "%r = arith.extf %x0 : f16 to f32"])
def test_a_score_function_may_ignore_the_score(body):
    g = Graph()
    _, values = operands(g, (1, 2, 20, 16), (1, 2, 50, 16))
    check(g.text(g.sdpa(*values, score=(g.argument([50], "f16"), body))), passes=["--canonicalize", "--cse"])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("causal", [False, True])
def test_a_score_function_may_be_nan_for_hidden_keys(causal, way):
    g = Graph()
    arrays, values = operands(g, (1, 4, 9, 16), (1, 2, 9, 16))
    age = g.map("arith.subf", g.iota([9, 9], 0, "f32"), g.iota([9, 9], 1, "f32"))
    masks = [] if causal else [g.compare("oge", age, g.constant(0.0, age))]
    body = "%root = math.sqrt %x0 : f32\n%r = arith.subf %s, %root : f32"
    outputs = run(
        g.text(g.sdpa(*values, *masks, attributes="causal" * causal, score=(age, body))), *arrays, **WAYS[way]
    )
    ages = np.arange(9)[:, None] - np.arange(9)
    assert_attends(outputs[0], *arrays, ages >= 0, lambda s: s - np.sqrt(abs(ages)))


def spoil(arrays, lengths):
    for cache, junk in zip(arrays[1:], [np.inf, np.nan], strict=True):
        for sequence, length in zip(cache, lengths, strict=True):
            sequence[:, length:] = junk


@pytest.mark.parametrize("way", [*WAYS, "misaligned", "transposed", "f32"])
@pytest.mark.parametrize("queries", [3, 40])
def test_keys_past_a_length_may_hold_anything(queries, way):
    g = Graph()
    lengths = np.array([200, 0, 67, 2], np.int32)
    arrays, values = operands(g, (4, 2, queries, 16), (4, 1, 200, 16), "f32" if way == "f32" else "f16")
    spoil(arrays, lengths)
    inputs = [*arrays, lengths]
    count = g.argument([4], "i32")
    if way == "transposed":
        inputs += [x.swapaxes(2, 3).copy() for x in arrays[1:]]
        values[1:] = [g.transpose(g.argument(x.shape, "f16")) for x in inputs[4:]]
    attributes, visible = band(queries, 200, lengths, from_end=True, window=90)
    graph = g.text(g.sdpa(*values, lengths=count), g.sdpa(*values, lengths=count, attributes=attributes))
    whole, banded = run(graph, *inputs, **WAYS.get(way, {"flags": ["--misalign"] * (way == "misaligned")}))
    assert_attends(whole, *arrays, np.arange(200) < lengths.reshape(4, 1, 1, 1))
    assert_attends(banded, *arrays, visible)


@pytest.mark.parametrize("device", ["sim", "reference"])
@pytest.mark.parametrize("length", [-1, 41, 2**32 + 5])
def test_a_bad_length_fails_the_call(length, device):
    g = Graph()
    arrays, values = operands(g, (2, 1, 1, 16), (2, 1, 40, 16))
    graph = g.text(g.sdpa(*values, lengths=g.argument([2], "i64")))
    assert "has a length that is out of range" in error_of(graph, *arrays, np.array([40, length]), device=device)


@pytest.mark.parametrize("mode", ["fused", "decomposed"])
@pytest.mark.parametrize(
    ("query", "cache", "lengths", "element", "schedule"),
    [
        ((4, 3, 16), (2, 300, 16), [], "bf16", ""),
        ((3, 2, 2, 256), (1, 1, 150, 256), [3], "bf16", ""),
        ((2, 3, 2, 1, 32), (2, 3, 1, 333, 32), [3], "f8E4M3FN", ""),
        ((2, 4, 2, 24), (2, 2, 0, 24), [1], "f16", ""),
        ((2, 2, 50, 40), (2, 2, 99, 40), [2], "f16", pin([32, 64], [2, 2], 5)),
        ((2, 2, 3, 16), (2, 1, 290, 16), [2], "f32", pin([8, 64], [1, 2], 3)),
    ],
)
def test_lengths_with_other_ranks_types_and_schedules(query, cache, lengths, element, schedule, mode):
    g = Graph(hidden=[cache[-2]])
    _, values = operands(g, query, cache, element)
    attributes = ", ".join(filter(None, ["causal, from_end", schedule]))
    result = "f16" if element.startswith("f8") else element
    out = g.sdpa(*values, lengths=g.argument(lengths, "i32"), element=result, attributes=attributes)
    sizes = shapes([cache[-2]], query, cache, cache)
    check(g.text(out), flags=[f"--attention={mode}", *sizes], target="sm_90a")


@pytest.mark.parametrize(("element", "magnitude"), [("f16", 200.0), ("bf16", 3001.0), ("bf16", 171008.0)])
def test_huge_logits_survive_the_split_of_the_keys(element, magnitude):
    g = Graph()
    (_, k, v), values = operands(g, (1, 4, 2, 64), (1, 1, 900, 64), element)
    k = (np.sign(k.astype(np.float32)) * magnitude).astype(k.dtype)
    chosen = np.array([[0, 899], [450, 64], [63, 700], [5, 6]])
    [out] = run(g.text(g.sdpa(*values)), k[0, 0, chosen][None], k, v)
    np.testing.assert_array_equal(out[0], v[0, 0, chosen].astype(out.dtype))


def test_random_lengths_are_valid():
    g = Graph()
    _, values = operands(g, (8, 2, 1, 16), (8, 1, 20, 16))
    [out] = check(g.text(g.sdpa(*values, lengths=g.argument([8], "i32"))))
    assert out.any()


@pytest.mark.parametrize(("group", "queries"), [(4, 1), (3, 9), (4, 16), (8, 13), (16, 16)])
@pytest.mark.parametrize("window", [None, 700])
@pytest.mark.parametrize("length", [1900, 333])
def test_decoding_reads_only_the_valid_cache_and_that_once(group, queries, window, length):
    """One sequence has as many partial results at any length."""
    g, lengths = Graph(), np.array([length])
    arrays, values = operands(g, (1, group, queries, 32), (1, 1, 4096, 32))
    spoil(arrays, lengths)
    attributes, visible = band(queries, 4096, lengths, from_end=True, window=window)
    graph = g.text(g.sdpa(*values, lengths=g.argument([1], "i64"), attributes=attributes))
    outputs = run(graph, *arrays, lengths, target="sm_90a")
    assert_attends(outputs[0], *arrays, visible)
    [launch], [empty] = outputs.launches, run(graph, *arrays, 0 * lengths, target="sm_90a").launches
    assert launch["grid"][0] > 2
    # A key and its value are four sectors. A window starts within a tile.
    unseen = (launch["global_sectors"] - empty["global_sectors"]) / 4 - visible.any((1, 2)).sum()
    assert 0 <= unseen <= (63 if window else 0)


@pytest.mark.parametrize(
    ("group", "queries", "cluster", "transposed"), [(4, 5, 16, False), (3, 9, 4, True), (1, 70, 2, False)]
)
def test_a_cluster_shares_the_keys_and_then_the_rows(group, queries, cluster, transposed):
    g = Graph()
    lengths = np.array([700, 100])
    arrays, values = operands(g, (2, group, queries, 32), (2, 1, 700, 32))
    spoil(arrays, lengths)
    attributes, visible = band(queries, 700, lengths, from_end=True)
    attributes += ", " + pin([32, 32], [2], 3, cluster=cluster)
    out = g.sdpa(*values, lengths=g.argument([2], "i64"), attributes=attributes)
    graph = g.text(g.transpose(out) if transposed else out)
    outputs = run(graph, *arrays, lengths, target="sm_90a")
    assert_attends(outputs[0].swapaxes(2, 2 + transposed), *arrays, visible)
    assert outputs.launches[0]["grid"][0] == 2 * -(-group * queries // 32) * cluster
    assert "its cluster must be a power of two, up to 1 on sm_89" in error_of(graph, *arrays, lengths, target="sm_89")


@pytest.mark.parametrize(
    ("batch", "queries", "cluster"), [(1, 16, ["16"]), (2, 4, ["8"]), (1, 1, []), (8, 16, []), ("?", 16, [])]
)
def test_few_tiles_of_many_rows_choose_a_cluster(batch, queries, cluster):
    g = Graph()
    q, k = g.argument([batch, 32, queries, 128], "bf16"), g.argument([batch, 8, 4096, 128], "bf16")
    chosen = optimize(g.text(g.sdpa(q, k, k)), "--raddle-fuse", "--raddle-choose-schedules=target=sm_90a")
    assert re.findall(r"cluster = (\d+)", chosen) == cluster


def test_a_plain_score_takes_one_fma_and_one_exponential():
    def count(keys):
        g = Graph()
        _, values = operands(g, (1, 1, 128, 64), (1, 1, 256, 64))
        graph = g.text(g.sdpa(*values, attributes=pin([64, keys], [4], 2)))
        ptx = ptx_of(graph)
        [tuned] = [kernel for kernel in ptx.split(".entry ")[1:] if "general" not in kernel.split("(")[0]]
        names = re.findall(r"^\s*(\w+)(?:\.approx\.ftz|\.rn)?\.f32\s", tuned, re.MULTILINE)
        return {name: names.count(name) for name in names}

    narrow, wide = count(64), count(128)
    extra = {name: number - narrow[name] for name, number in wide.items() if number != narrow[name]}
    assert extra == dict.fromkeys(["max", "fma", "ex2", "add"], 32)


def test_the_examples_of_the_manual():
    page = (Path(__file__).parents[3] / "docs/reference/attention.md").read_text()
    examples = re.findall(r"```mlir\n(.*?)```", page, re.DOTALL)
    assert [kernels(check(example)) for example in examples] == [["attention"]] * 2
