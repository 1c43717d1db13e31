import numpy as np
import pytest
from graphs import TARGETS, Graph, kernels, pin, shapes
from harness import DTYPES, check, error_of, random, run

pytestmark = pytest.mark.usefixtures("each_target")


def attention(q, k, v=None, mask=None, element="f16", result=None, attributes=""):
    g = Graph()
    operands = [g.argument(shape, element) for shape in (q, k, v or k)]
    operands += [g.argument(*mask)] if mask else []
    return g.text(g.sdpa(*operands, element=result, attributes=attributes))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("causal", ["", "causal"])
@pytest.mark.parametrize(("queries", "keys"), [(128, 128), (37, 201), (141, 37), (1, 257), (23, 1)])
def test_one_kernel_for_any_lengths(queries, keys, causal, target):
    outputs = check(attention([2, 2, queries, 64], [2, 2, keys, 64], attributes=causal), target=target)
    assert kernels(outputs) == ["attention"]


def test_scores_are_never_stored():
    [launch] = check(attention([1, 1, 512, 32], [1, 1, 512, 32])).launches
    assert launch["unique_global_bytes"] == 4 * 512 * 32 * 2


@pytest.mark.own_target
def test_causal_attention_skips_hidden_tiles():
    plain, causal = (run(attention([1, 1, 1024, 32], [1, 1, 1024, 32], attributes=a)) for a in ("", "causal"))
    assert causal.launches[0]["tensor_flops"] <= 0.56 * plain.launches[0]["tensor_flops"]


@pytest.mark.parametrize(
    ("size", "value_size"), [(8, 8), (32, 128), (72, 20), (80, 80), (33, 7), (192, 128), (256, 256)]
)
def test_head_sizes(size, value_size):
    graph = attention([1, 2, 70, size], [1, 2, 90, size], [1, 2, 90, value_size], element="bf16", attributes="causal")
    assert kernels(check(graph)) == ["attention"]


@pytest.mark.parametrize(
    ("element", "result", "attributes", "flags"),
    [
        ("f16", "f32", "", ["--tolerance=2e-3"]),
        ("f8E4M3FN", "f16", "", []),
        ("f8E5M2", "bf16", "causal", []),
        ("f32", "f32", "tf32, causal", ["--tolerance=2e-3"]),
        ("f32", "f32", "causal, scale = -0.3", []),
    ],
)
@pytest.mark.parametrize("misalign", [[], ["--misalign"]])
def test_types(element, result, attributes, flags, misalign):
    graph = attention([1, 2, 75, 48], [1, 2, 100, 48], element=element, result=result, attributes=attributes)
    outputs = check(graph, flags=flags + misalign)
    assert kernels(outputs) == ["attention_general" if misalign else "attention"]
    assert (outputs.launches[0]["tensor_flops"] > 0) == (element != "f32" or "tf32" in attributes)


@pytest.mark.parametrize(("tile", "warps"), [([128, 64], [4]), ([128, 128], [8]), ([16, 16], [1]), ([96, 48], [2])])
def test_pinned_tiles(tile, warps):
    [launch] = check(attention([1, 1, 300, 64], [1, 1, 300, 64], attributes=f"causal, {pin(tile, warps, 2)}")).launches
    assert launch["grid"][0] == -(-300 // tile[0])


@pytest.mark.parametrize("mode", ["fused", "decomposed"])
@pytest.mark.parametrize(
    ("mask", "attributes"),
    [(([2, 1, 21, 99], "i1"), ""), (([1, 12, 1, 99], "f16"), ""), (([21, 99], "f32"), "causal"), (([99], "i1"), "")],
)
def test_grouped_heads_with_masks(mask, attributes, mode):
    graph = attention([2, 12, 21, 32], [2, 2, 99, 32], [1, 3, 99, 16], mask, attributes=attributes)
    outputs = check(graph, flags=[f"--attention={mode}"])
    assert kernels(outputs) == (["attention"] if mode == "fused" else ["matmul", "reduction", "matmul"])


@pytest.mark.parametrize("mode", ["fused", "decomposed"])
@pytest.mark.parametrize(("queries", "keys"), [(48, 64), (19, 7), (33, 130), (5, 0)])
def test_dynamic_sizes(queries, keys, mode):
    graph = attention(["?", "?", "?", 32], ["?", "?", "?", 32], mask=(["?", "?"], "f16"))
    cache = [2, 2, keys, 32]
    outputs = check(graph, flags=[f"--attention={mode}", *shapes([2, 4, queries, 32], cache, cache, [queries, keys])])
    assert mode == "decomposed" or kernels(outputs) == ["attention"]


def test_unbounded_head_sizes_are_decomposed_with_a_remark():
    outputs = check(attention([1, 2, 9, "?"], [1, 2, 11, "?"]), flags=shapes([1, 2, 9, 24], *[[1, 2, 11, 24]] * 2))
    assert "attention is decomposed" in outputs.log


def test_bounded_head_sizes_stay_fused():
    graph = """
    func.func @main(%q: tensor<2x40x?xf16>) -> tensor<2x40x?xf16> {
      %c2 = arith.constant 2 : index
      %d = tensor.dim %q, %c2 : tensor<2x40x?xf16>
      raddle.assume %d {max = 64}
      %o = raddle.sdpa %q, %q, %q : (tensor<2x40x?xf16>, tensor<2x40x?xf16>, tensor<2x40x?xf16>) -> tensor<2x40x?xf16>
      return %o : tensor<2x40x?xf16>
    }"""
    assert kernels(check(graph, random((2, 40, 24), "f16"))) == ["attention"]
    assert kernels(check(graph, random((2, 40, 21), "f16"))) == ["attention_general"]


def test_a_head_size_that_only_a_dead_op_bounds():
    g = Graph()
    q = g.argument([2, 20, "?"], "f16")
    g.reshape(q, [960])
    assert kernels(check(g.text(g.sdpa(q, q, q)), random((2, 20, 24), "f16"))) == ["attention"]


@pytest.mark.parametrize("mode", ["fused", "decomposed"])
def test_rows_that_see_no_key_give_zeros(mode):
    position = np.arange(150)
    mask = (position[None, :] <= position[:, None]) & (position >= np.array([0, 131, 150]).reshape(3, 1, 1, 1))
    q, k, v = (random((3, 1, 150, 32), "f16", seed) for seed in range(3))
    graph = attention(q.shape, k.shape, mask=(mask.shape, "i1"))
    [out] = check(graph, q, k, v, mask, flags=[f"--attention={mode}"])
    assert (out[2] == 0).all() and (out[1, :, :131] == 0).all() and (out[1, :, 131] == v[1, :, 131]).all()


def test_the_lowest_finite_bias_is_not_minus_infinity():
    q, k, v = (random((1, 1, 70, 16), "bf16", seed) for seed in range(3))
    bias = np.full((70, 70), np.finfo(np.float32).min, np.float32)
    [out] = run(attention(q.shape, k.shape, mask=(bias.shape, "f32"), element="bf16"), q, k, v, bias)
    np.testing.assert_allclose(out, np.broadcast_to(v.astype(np.float32).mean(2), out.shape), atol=2e-3)


@pytest.mark.parametrize("mode", ["fused", "decomposed"])
@pytest.mark.parametrize(("element", "magnitude"), [("f16", 200.0), ("bf16", 171008.0)])
def test_huge_logits_pick_one_key(element, magnitude, mode):
    generator = np.random.default_rng(0)
    k = (generator.choice([-1.0, 1.0], (1, 1, 100, 64)) * magnitude).astype(DTYPES[element])
    chosen = generator.permutation(100)[:33]
    v = random(k.shape, element)
    graph = attention([1, 1, 33, 64], k.shape, element=element)
    [out] = run(graph, k[:, :, chosen], k, v, flags=[f"--attention={mode}"])
    np.testing.assert_array_equal(out, v[:, :, chosen].astype(out.dtype))


def test_packed_views_and_the_transposed_result_cost_no_launch():
    g = Graph()
    packed = g.transpose(g.argument([75, 2, 6, 32], "f16"), 1, 2, 0, 3)
    q = g.slice(packed, [0, 0, 0, 0], [2, 4, 75, 32])
    k, v = (g.slice(packed, [0, head, 0, 0], [2, 1, 75, 32]) for head in (4, 5))
    out = g.sdpa(g.map("math.tanh", q), k, v, attributes="causal")
    assert kernels(check(g.text(g.reshape(g.transpose(out, 2, 0, 1, 3), [75, 2, 128])))) == ["attention"]


@pytest.mark.parametrize("element", ["f16", "f32"])
@pytest.mark.parametrize(("queries", "keys", "value_size"), [(1, 1500, 64), (4, 700, 40), (16, 515, 64), (3, 0, 64)])
def test_decoding_splits_the_keys_over_blocks(queries, keys, value_size, element):
    q, k, v = (random(shape, element) for shape in [(2, 8, queries, 64), (2, 2, keys, 64), (2, 2, keys, value_size)])
    # One sequence ends early, so that some blocks see no key, and one query sees none at all.
    mask = np.arange(keys) < np.array([keys, 70]).reshape(2, 1, 1, 1) * np.ones((queries, 1))
    mask[0, 0, -1] &= queries == 1
    cache = ["?", 2, "?"]
    graph = attention(
        ["?", 8, queries, 64], [*cache, 64], [*cache, value_size], (["?", 1, queries, "?"], "i1"), element
    )
    [launch] = check(graph, q, k, v, mask).launches
    assert launch["grid"][0] >= (16 if keys else 4)


@pytest.mark.parametrize("queries", [1, 4])
def test_decoding_reads_the_cache_once_for_a_group_of_heads(queries):
    [launch] = check(attention([1, 32, queries, 64], [1, 8, 8192, 64], element="bf16")).launches
    assert launch["grid"][0] >= 128
    # The rest is the partial results. Each head on its own would read the cache four times.
    assert launch["global_sectors"] * 32 <= 1.2 * 2 * 8 * 8192 * 64 * 2


@pytest.mark.parametrize("rise", [-1 / 8, 1 / 32, 1 / 16, 1 / 2])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(("element", "queries"), [("f16", 70), ("f16", 3), ("f32", 70)])
def test_scores_that_rise_along_the_keys(rise, has_bias, element, queries):
    """The top lags behind them for a few tiles, or for none. Only every other row rises."""
    # In sixteenths, so that the scores are exact in f32.
    q, k, v = (np.round(random([1, 1, n, 16], "f32", seed) * 4) / 16 for seed, n in enumerate((queries, 600, 600)))
    q[..., 0] = np.arange(queries) % 2
    k[..., 0] = rise * (np.arange(600) - 300)
    mask = ([queries, 600], element) if has_bias else None
    graph = attention(q.shape, k.shape, mask=mask, element=element, attributes="scale = 1.0")
    check(graph, q, k, v, *[np.zeros([queries, 600], np.float32)] * has_bias)


def test_attention_without_heads():
    g = Graph(hidden=[0])
    q, k, v = (g.argument([0, length, 2]) for length in (3, 8, 8))
    arrays = [np.zeros(0, np.int8), *(random(x.shape) for x in (q, k, v))]
    assert check(g.text(g.sdpa(q, k, v)), *arrays)[0].shape == (0, 3, 2)


@pytest.mark.parametrize("length", [-1, 41])
@pytest.mark.parametrize(("head", "flags"), [(32, []), (32, ["--attention=decomposed"]), (272, [])])
def test_a_length_outside_the_cache_fails_the_call(head, flags, length):
    g = Graph()
    q, cache = random((1, 1, 2, head), "f16"), random((1, 1, 40, head), "f16")
    operands = [g.argument(x.shape, "f16") for x in (q, cache, cache)]
    graph = g.text(g.sdpa(*operands, lengths=g.argument([1], "i32")))
    assert "length that is out of range" in error_of(graph, q, cache, cache, np.int32([length]), flags=flags)
