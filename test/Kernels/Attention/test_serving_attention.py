"""Paged caches, packed sequences and the log-sum-exp."""

import numpy as np
import pytest
from graphs import Graph, kernels
from harness import check, error_of, ptx_of, random, run

TARGETS = ["sm_80", "sm_90a"]
HEADS, KV_HEADS, SIZE = 4, 2, 64


def attend(q, k, v, is_seen):
    """One sequence, with its heads first. Gives the output and the log-sum-exp."""
    k, v = (np.repeat(x.astype(np.float64), len(q) // len(x), 0) for x in (k, v))
    scores = np.where(is_seen, q.astype(np.float64) @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1]), -np.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        total = np.log(np.exp(scores).sum(-1, keepdims=True))
        return np.nan_to_num(np.exp(scores - total)) @ v, total


def uses_wgmma(text, target="sm_90a"):
    ptx = ptx_of(text, target)
    return "wgmma" in ptx and "cp.async.bulk.tensor" in ptx


def paged(g, pool, table):
    sequences, pages = table.shape
    rows = g.gather(pool, {0: g.reshape(table, [sequences * pages, 1, 1, 1])})
    return g.transpose(g.reshape(rows, [sequences, pages * pool.shape[1], *pool.shape[2:]]), 0, 2, 1, 3)


class Cache:
    """Pools whose unused slots hold NaN, and a table whose unused entries are -1."""

    def __init__(self, lengths, page, size=SIZE):
        self.lengths, pages = np.array(lengths, np.int32), -(-max(lengths) // page) + 1
        self.table = np.random.default_rng(page).permutation(len(lengths) * pages).reshape(-1, pages).astype(np.int32)
        self.rows = [random([len(lengths), pages * page, KV_HEADS, size], "bf16", seed) for seed in (1, 2)]
        self.pools = [np.empty([self.table.size, page, KV_HEADS, size], rows.dtype) for rows in self.rows]
        for pool, rows in zip(self.pools, self.rows, strict=True):
            rows[np.arange(pages * page) >= self.lengths[:, None]] = np.nan
            pool[self.table.ravel()] = rows.reshape(pool.shape)
        self.valid_table = self.table.copy()
        self.table[np.arange(pages) * page >= self.lengths[:, None]] = -1

    def operands(self, g):
        pools = [g.argument(pool.shape, "bf16") for pool in self.pools]
        table, lengths = g.argument(self.table.shape, "i32"), g.argument(self.lengths.shape, "i32")
        return [paged(g, pool, table) for pool in pools], lengths

    def of(self, sequence):
        return [rows[sequence, : self.lengths[sequence]].swapaxes(0, 1) for rows in self.rows]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("queries", [1, 3, 150])
@pytest.mark.parametrize("page", [1, 7, 16, 48, 256])
def test_paged_caches(page, queries, target):
    cache, g = Cache([300, 150, 517], page), Graph()
    q = g.argument([3, HEADS, queries, SIZE], "bf16")
    keys, lengths = cache.operands(g)
    text = g.text(g.sdpa(q, *keys, lengths=lengths, attributes="causal, from_end"))
    q = random(q.shape, "bf16")
    outputs = run(text, q, *cache.pools, cache.table, cache.lengths, target=target)
    assert kernels(outputs) == ["attention"] and "slow path" not in outputs.log
    for number, length in enumerate(cache.lengths):
        wanted, _ = attend(q[number], *cache.of(number), np.tri(queries, length, length - queries, bool))
        np.testing.assert_allclose(outputs[0][number], wanted, atol=0.02)
    check(text, q, *cache.pools, cache.valid_table, cache.lengths, target=target)


@pytest.mark.parametrize("window", [0, 100])
@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("tile", "page", "size"), [([64, 64], 0, 128), ([128, 128], 16, 128), ([128, 32], 256, 80), ([192, 96], 48, 64)]
)
def test_hopper_loads_pages_and_lengths_by_tma(tile, page, size, is_packed, window):
    cache, g = Cache([301, 0, 128, 17, 400], page or 16, size), Graph()
    counts = np.array([200, 3, 128, 1, 70] if is_packed else [140] * 5)
    q = random([1, HEADS, counts.sum(), size] if is_packed else [5, HEADS, 140, size], "bf16")
    query, stored = g.argument(q.shape, "bf16"), [*cache.pools, cache.table] if page else cache.rows
    if page:
        keys, lengths = cache.operands(g)
    else:
        keys = [g.transpose(g.argument(rows.shape, "bf16"), 0, 2, 1, 3) for rows in stored]
        lengths = g.argument([5], "i32")
    schedule = f"raddle.schedule = #raddle.schedule<tile = {tile}, warps = [{tile[0] // 16}], stages = 2, tma = true>"
    attributes = f"causal, from_end, {schedule}" + f", window = {window}" * bool(window)
    text = g.text(
        g.sdpa(query, *keys, lengths=lengths, ends=is_packed and g.argument([5], "i64"), attributes=attributes)
    )
    outputs = run(text, q, *stored, cache.lengths, *[counts.cumsum()] * is_packed, target="sm_90a")
    pieces = [np.split(x[0], counts.cumsum()[:-1], 1) if is_packed else x for x in (q, outputs[0])]
    for number, (count, length, own, got) in enumerate(zip(counts, cache.lengths, *pieces, strict=True)):
        is_seen = np.tri(count, length, length - count, bool)
        is_seen &= ~np.tri(count, length, length - count - (window or 999), bool)
        np.testing.assert_allclose(got, attend(own, *cache.of(number), is_seen)[0], atol=0.02)


@pytest.mark.parametrize("queries", [1, 100])
@pytest.mark.parametrize("page_number", [-1, 10**6])
def test_a_bad_page_fails_the_call(page_number, queries):
    cache, g = Cache([100], 16), Graph()
    q = g.argument([1, HEADS, queries, SIZE], "bf16")
    keys, lengths = cache.operands(g)
    cache.table[0, 6] = page_number
    inputs = random(q.shape, "bf16"), *cache.pools, cache.table, cache.lengths
    assert "index out of range" in error_of(g.text(g.sdpa(q, *keys, lengths=lengths)), *inputs, target="sm_90a")


def packed(cache, tokens, attributes, heads=HEADS):
    g = Graph()
    q = g.argument([1, heads, tokens, SIZE], "bf16")
    keys, lengths = cache.operands(g)
    options = {"lengths": lengths, "ends": g.argument(cache.lengths.shape, "i64")}
    output = g.sdpa(q, *keys, **options, attributes=attributes)
    total = g.sdpa(q, *keys, **options, attributes=", ".join(filter(None, [attributes, "log_sum_exp"])), element="f32")
    return g.text(output, total)


RULES = {
    "": lambda i, j, queries, keys: j >= 0 * i,
    "causal": lambda i, j, queries, keys: j <= i,
    "causal, from_end": lambda i, j, queries, keys: j <= i + keys - queries,
    "causal, from_end, offset = 2, window = 40": lambda i, j, queries, keys: (i + keys - queries + 2 - j) // 40 == 0,
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    ("counts", "heads", "dynamic"),
    [([1, 130, 0, 1, 33], HEADS, False), ([1, 1, 2, 1, 1], HEADS, True), ([70, 1, 5, 9, 64], KV_HEADS, True)],
)
def test_packed_sequences(counts, heads, dynamic, rule, target):
    cache, ends = Cache([400, 130, 20, 0, 90], 16), np.cumsum(counts)
    q = random([1, heads, ends[-1] + 3, SIZE], "bf16")
    text = packed(cache, "?" if dynamic else q.shape[2], rule, heads)
    outputs = check(text, q, *cache.pools, cache.valid_table, cache.lengths, ends, target=target)
    assert len(outputs.launches) == 1
    for number, (count, end, length) in enumerate(zip(counts, ends, cache.lengths, strict=True)):
        is_seen = RULES[rule](np.arange(count)[:, None], np.arange(length), count, length)
        wanted = attend(q[0, :, end - count : end], *cache.of(number), is_seen)
        for got, right, tolerance in zip(outputs, wanted, (0.02, 1e-5), strict=True):
            np.testing.assert_allclose(got[0, :, end - count : end], right, atol=tolerance)
    assert not outputs[0][:, :, -3:].any() and (outputs[1][:, :, -3:] == -np.inf).all()


def test_decomposed_packed_sequences():
    cache = Cache([40, 13, 0], 16)
    inputs = random([1, HEADS, 20, SIZE], "bf16"), *cache.pools, cache.valid_table, cache.lengths, np.array([5, 18, 19])
    check(packed(cache, "?", "causal, from_end"), *inputs, flags=["--attention=decomposed"])


@pytest.mark.parametrize("ends", [[5, 4], [-1, 4], [5, 21]])
@pytest.mark.parametrize("device", ["sim", "reference"])
def test_bad_ends_fail_the_call(ends, device):
    cache = Cache([40, 13], 16)
    inputs = random([1, HEADS, 20, SIZE], "bf16"), *cache.pools, cache.valid_table, cache.lengths, np.array(ends)
    assert "has an end that is out of range or out of order" in error_of(packed(cache, 20, ""), *inputs, device=device)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("queries", "keys", "element"), [(1, 2000, "f16"), (200, 200, "bf16"), (70, 33, "f32")])
def test_a_sink_is_an_epilogue(queries, keys, element, target):
    g = Graph()
    shapes = [2, HEADS, queries, SIZE], *[[2, KV_HEADS, keys, SIZE]] * 2, [HEADS, 1, 1]
    *operands, sinks = (g.argument(shape, element if len(shape) == 4 else "f32") for shape in shapes)
    output = g.sdpa(*operands, element="f32", attributes="causal, offset = -3" * (queries > 1))
    total = g.sdpa(*operands, element="f32", attributes="causal, offset = -3, " * (queries > 1) + "log_sum_exp")
    share = g.map("math.exp", g.map("arith.subf", g.broadcast(sinks, total.shape), total))
    share = g.broadcast(g.map("arith.addf", share, g.constant(1.0, share)), output.shape)
    q, k, v, sinks = inputs = [random(x.shape, x.element, seed) for seed, x in enumerate(g.arguments)]
    outputs = check(g.text(g.map("arith.divf", output, share), total), *inputs, target=target)
    assert len(outputs.launches) == 1
    for number in range(2):
        plain, logarithm = attend(q[number], k[number], v[number], queries == 1 or np.tri(queries, keys, -3, bool))
        np.testing.assert_allclose(outputs[0][number], plain / (1 + np.exp(sinks - logarithm)), atol=0.02)
        np.testing.assert_allclose(outputs[1][number], logarithm, atol=1e-5)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("factor", [1, 1e4, 3e8])
def test_the_log_sum_exp_alone(factor, target):
    g = Graph()
    operands = [g.argument([1, 2, 130, SIZE], "bf16") for _ in range(3)]
    q, k, v = (random([1, 2, 130, SIZE], "bf16", seed) for seed in range(3))
    q = (q.astype(np.float32) * factor).astype(k.dtype)
    (got,) = run(g.text(g.sdpa(*operands, element="f32", attributes="log_sum_exp")), q, k, v, target=target)
    scores = q.astype(np.float64) @ k.astype(np.float64).swapaxes(2, 3) / 8
    np.testing.assert_allclose(got, np.logaddexp.reduce(scores, -1, keepdims=True), rtol=2e-6)


@pytest.mark.parametrize("target", ["sm_86", *TARGETS])
@pytest.mark.parametrize(("heads", "queries", "page"), [(16, 1, 0), (128, 1, 64), (16, 2, 16), (2, 70, 0)])
def test_latent_attention_reads_its_cache_once(heads, queries, page, target):
    g, lengths = Graph(), np.array([300, 77], np.int32)
    q, rows = random([2, heads, queries, 576], "bf16"), random([2, 1, 320, 576], "bf16", 1)
    rows[1, :, 77:] = np.nan
    query = g.argument(q.shape, "bf16")
    if page:
        stored = [rows.reshape(-1, page, 1, 576)[::-1], np.arange(640 // page, dtype=np.int32)[::-1].reshape(2, -1)]
        keys = paged(g, g.argument(stored[0].shape, "bf16"), g.argument(stored[1].shape, "i32"))
    else:
        stored, keys = [rows], g.argument(rows.shape, "bf16")
    values = g.slice(keys, [0] * 4, [2, 1, 320, 512])
    output = g.sdpa(query, keys, values, lengths=g.argument([2], "i32"), attributes="causal, from_end")
    outputs = run(g.text(output), q, *stored, lengths, target=target)
    assert kernels(outputs) == ["attention"]
    for number, length in enumerate(lengths):
        own = rows[number, :, :length]
        wanted, _ = attend(q[number], own, own[..., :512], np.tri(queries, length, length - queries, bool))
        np.testing.assert_allclose(outputs[0][number], wanted, atol=0.02)
    if heads * queries == 16:
        # Without split-KV, no partial results are read.
        [whole] = run(g.text(output), q, *stored, lengths, target=target, flags=["--batch-invariant"]).launches
        assert whole["global_bytes_loaded"] - q.nbytes < 1.05 * lengths.sum() * 576 * 2


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("sizes", "queries"), [((192, 128), 150), ((576, 512), 3), ((512, 512), 1), ((328, 264), 40)])
def test_keys_and_values_of_other_sizes(sizes, queries, target):
    g = Graph()
    shapes = [1, 4, queries, sizes[0]], [1, 2, 333, sizes[0]], [1, 2, 333, sizes[1]]
    text = g.text(g.sdpa(*(g.argument(shape, "f16") for shape in shapes), attributes="causal, from_end"))
    inputs = [random(shape, "f16", seed) for seed, shape in enumerate(shapes)]
    assert kernels(check(text, *inputs, target=target)) == ["attention"]


def documents(tokens, element, attributes="causal", either=False):
    g = Graph()
    operands, labels = [g.argument([1, 1, tokens, SIZE], "f16") for _ in range(3)], g.argument([tokens], element)
    rows, cols = (g.broadcast(g.reshape(labels, shape), [tokens] * 2) for shape in ([tokens, 1], [1, tokens]))
    mask = g.compare("eq", rows, cols)
    if either:
        mask = g.map("arith.ori", mask, g.compare("eq", g.iota(mask.shape, 1), g.constant(0, g.iota(mask.shape, 1))))
    inputs = [random(x.shape, "f16", seed) for seed, x in enumerate(operands)]
    return g.text(g.sdpa(*operands, mask, attributes=attributes)), *inputs


@pytest.mark.parametrize("target", TARGETS)
def test_packed_documents_skip_the_tiles_of_others(target):
    def flops(labels):
        (launch,) = check(*documents(3072, "i64"), labels, target=target).launches
        return launch["tensor_flops"]

    starts = np.sort(np.random.default_rng(0).integers(0, 3072, 15))
    assert flops(np.searchsorted(starts, np.arange(3072))) < 0.3 * flops(np.zeros(3072, np.int64))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("either", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_labels_in_any_order(seed, either, target):
    generator = np.random.default_rng(seed)
    labels = np.repeat(generator.choice([-(2**31), -1, 0, 7, 2**31 - 1], 40), generator.integers(1, 150, 40))[:701]
    check(*documents(701, "i32", "causal" * (seed > 0), either), labels.astype(np.int32), target=target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("attributes", ["", "nan_masked_rows"])
def test_padding_hides_whole_tiles_and_whole_sequences(attributes, target):
    g = Graph()
    operands = [g.argument([3, 1, 400, SIZE], "f16") for _ in range(3)]
    text = g.text(g.sdpa(*operands, g.argument([3, 1, 1, 400], "i1"), attributes=attributes))
    keys = np.arange(400)
    is_kept = np.stack([keys >= 270, keys < 0, keys != 131]).reshape(3, 1, 1, 400)
    check(text, *(random(x.shape, "f16", seed) for seed, x in enumerate(operands)), is_kept, target=target)


def widened(g, cache, element, scale):
    if cache.element == "i8":
        wide = g.cast("sitofp", cache, element)
    else:
        wide = g.cast("truncf", g.cast("extf", cache, "f32"), element)
    return g.map("arith.mulf", wide, g.broadcast(scale, wide.shape)) if scale else wide


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("stored", "element", "is_scaled", "queries", "sizes", "page"),
    [
        ("f8E4M3FN", "bf16", False, 1, (128, 128), 0),
        ("f8E4M3FN", "f16", False, 3, (96, 48), 16),
        ("f8E4M3FN", "bf16", True, 16, (64, 64), 48),
        ("f8E5M2", "bf16", False, 300, (32, 80), 0),
        ("f8E5M2", "f16", True, 1, (256, 256), 1),
        ("i8", "bf16", True, 2, (64, 32), 16),
        ("f8E4M3FN", "bf16", False, 200, (128, 128), 16),
        ("f8E4M3FN", "f16", True, 130, (96, 48), 48),
        ("i8", "bf16", True, 70, (256, 256), 0),
    ],
)
def test_narrow_caches_are_widened_in_registers(stored, element, is_scaled, queries, sizes, page, target):
    g, inputs = Graph(), []

    def given(array, element):
        inputs.append(array)
        return g.argument(array.shape, element)

    q = given(random([2, 8, queries, sizes[0]], element), element)
    table = page and given(np.arange(672 // page, dtype=np.int32)[::-1].reshape(2, -1), "i32")
    caches = []
    for seed, size in enumerate(sizes):
        shape = [672 // page, page, 2, size] if page else [2, 2, 336, size]
        cache = given(random(shape, stored, seed), stored)
        factors = random([2, 1, size], element, seed)
        scale = is_scaled and given((factors / (64 if stored == "i8" else 1)).astype(factors.dtype), element)
        if page and not is_scaled:
            caches.append(paged(g, widened(g, cache, element, scale), table))
        else:
            caches.append(widened(g, paged(g, cache, table) if page else cache, element, scale))
    output = g.sdpa(q, *caches, lengths=given(np.array([333, 70], np.int32), "i32"), attributes="causal, from_end")
    outputs = check(g.text(output), *inputs, target=target)
    assert kernels(outputs) == ["attention"] and "slow path" not in outputs.log
    assert uses_wgmma(g.text(output), target) == (target == "sm_90a" and queries > 64)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("stored", ["f8E4M3FN", "f8E5M2"])
def test_a_narrow_cache_keeps_each_code(stored, target):
    g = Graph()
    codes = np.arange(256, dtype=np.uint8).view(random([1], stored).dtype).reshape(1, 1, 1, 256)
    q, cache = g.argument([1, 1, 1, 256], "bf16"), g.argument(codes.shape, stored)
    text = g.text(g.sdpa(q, q, widened(g, cache, "bf16", None)))
    [output] = run(text, random(q.shape, "bf16"), codes, target=target)
    np.testing.assert_array_equal(output.astype(np.float32), codes.astype(np.float32))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("factor", [1, 2.0**-40, 2.0**11, 2.0**125])
def test_queries_that_f16_cannot_hold_meet_fp8_keys(factor, target):
    g, size = Graph(), 128
    q, k, v = g.argument([1, 4, 1, size], "bf16"), *(g.argument([1, 1, 700, size], "f8E4M3FN") for _ in "kv")
    caches = [widened(g, cache, "bf16", None) for cache in (k, v)]
    scale = max(1 / factor, 1) / 16
    text = g.text(g.sdpa(q, *caches, attributes=f"scale = {scale:.17e}"))
    q, k, v = (random(x.shape, x.element, seed) for seed, x in enumerate((q, k, v)))
    if factor > 1:
        q[0, 2, 0, 5], k[..., 5] = factor, 0
    else:
        q = (q.astype(np.float32) * factor).astype(q.dtype)
    wanted, _ = attend(q[0].astype(np.float64) * scale * np.sqrt(size), k[0], v[0], True)
    np.testing.assert_allclose(run(text, q, k, v, target=target)[0][0], wanted, atol=2e-3)


@pytest.mark.parametrize("stored", ["bf16", "f8E4M3FN"])
@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("stride", [1, 2])
def test_hopper_loads_sequences_that_start_at_any_row(stride, is_packed, stored):
    """The last sequence runs into the clamp, so that its rows do not all follow each other."""
    begins, lengths, total = np.array([5, 700, 1290, 1000]), np.array([290, 131, 0, 350], np.int32), 1300
    g, counts = Graph(), np.array([200, 131, 4, 90] if is_packed else [140] * 4)
    q = g.argument([1, HEADS, counts.sum(), 128] if is_packed else [4, HEADS, 140, 128], "bf16")
    pools = [g.argument([total, KV_HEADS, 128], stored) for _ in "kv"]
    rows = g.iota([4, 400], 1)
    rows = g.map("arith.muli", rows, g.constant(stride, rows))
    rows = g.map("arith.addi", rows, g.broadcast(g.argument([4, 1], "i64"), rows.shape))
    rows = g.reshape(g.map("arith.minsi", rows, g.constant(total - 1, rows)), [1600, 1, 1])
    caches = [g.transpose(g.reshape(g.gather(x, {0: rows}), [4, 400, KV_HEADS, 128]), 0, 2, 1, 3) for x in pools]
    caches = [x if stored == "bf16" else widened(g, x, "bf16", None) for x in caches]
    options = {"lengths": g.argument([4], "i32"), "ends": is_packed and g.argument([4], "i64")}
    text = g.text(g.sdpa(q, *caches, **options, attributes="causal, from_end"))
    assert uses_wgmma(text)

    q, *pools = (random(x.shape, x.element, seed) for seed, x in enumerate([q, *pools]))
    taken = [np.minimum(begin + stride * np.arange(n), total - 1) for begin, n in zip(begins, lengths, strict=True)]
    for pool in pools:
        pool[~np.isin(np.arange(total), np.concatenate(taken))] = np.nan
    outputs = run(text, q, *pools, begins[:, None], lengths, *[counts.cumsum()] * is_packed, target="sm_90a")
    assert kernels(outputs) == ["attention"]
    pieces = [np.split(x[0], counts.cumsum()[:-1], 1) if is_packed else x for x in (q, outputs[0])]
    for count, rows, own, got in zip(counts, taken, *pieces, strict=True):
        is_seen = np.tri(count, len(rows), len(rows) - count, bool)
        wanted, _ = attend(own, *(pool[rows].swapaxes(0, 1) for pool in pools), is_seen)
        np.testing.assert_allclose(got, wanted, atol=0.02)


@pytest.mark.parametrize("stored", ["f8E4M3FN", "f8E5M2"])
@pytest.mark.parametrize(("size", "attributes"), [(128, "causal"), (48, ""), (256, "causal"), (64, "f32_weights")])
def test_hopper_widens_fp8_operands_for_wgmma(size, attributes, stored):
    g = Graph()
    operands = [g.argument([2, heads, 333, size], stored) for heads in (HEADS, KV_HEADS, KV_HEADS)]
    text = g.text(g.sdpa(*operands, element="f16", attributes=attributes))
    assert uses_wgmma(text)
    check(text, *(random(x.shape, stored, seed) for seed, x in enumerate(operands)), target="sm_90a")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("form", ["lengths", "packed", "mask"])
@pytest.mark.parametrize("sequences", [5, 150])
def test_a_long_sequence_is_shared_among_more_blocks(sequences, form, target):
    is_packed = form == "packed"
    lengths = np.random.default_rng(0).integers(0, 60, sequences)
    lengths[[2, -1]] = 6000, 700
    g, pool = Graph(), random([512, 16, KV_HEADS, SIZE], "bf16", 1)
    table = np.random.default_rng(1).integers(0, 512, [sequences, 400], np.int32)
    q = random([1, HEADS, sequences, SIZE] if is_packed else [sequences, HEADS, 1, SIZE], "bf16")
    query, cache = g.argument(q.shape, "bf16"), paged(g, g.argument(pool.shape, "bf16"), g.argument(table.shape, "i32"))
    options = {"lengths": g.argument([sequences], "i64"), "ends": is_packed and g.argument([sequences], "i64")}
    if form == "mask":
        keys = g.iota([sequences, 1, 1, 6400], 3)
        limits = g.broadcast(g.reshape(options["lengths"], [sequences, 1, 1, 1]), keys.shape)
        text = g.text(g.sdpa(query, cache, cache, g.compare("sgt", limits, keys)))
    else:
        text = g.text(g.sdpa(query, cache, cache, **options))

    def call(lengths):
        return run(text, q, pool, table, lengths, *[np.arange(sequences) + 1] * is_packed, target=target)

    outputs = call(lengths)
    queries, rows = (x[0].swapaxes(0, 1)[:, :, None] if is_packed else x for x in (q, outputs[0]))
    for own, got, pages, length in zip(queries, rows, table, lengths, strict=True):
        keys = pool[pages].reshape(-1, KV_HEADS, SIZE)[:length].swapaxes(0, 1)
        np.testing.assert_allclose(got, attend(own, keys, keys, True)[0], atol=0.02)
    # Beside the keys and values, a split tile reads a partial result of each of its blocks.
    short = np.minimum(lengths, 60)
    unsplit, split = (each.launches[0]["global_bytes_loaded"] for each in (call(short), outputs))
    cache_bytes = (lengths - short).sum() * KV_HEADS * SIZE * 2
    assert cache_bytes / 4 > split - unsplit - cache_bytes >= 20 * HEADS * SIZE * 4


@pytest.mark.parametrize("stored", ["bf16", "f8E4M3FN"])
@pytest.mark.parametrize("page", [32, 0])
def test_hopper_leaves_out_what_follows_the_last_key(page, stored):
    g, rows = Graph(), random([160, 1, SIZE], stored)
    rows[100:] = np.nan
    q, pool = g.argument([1, 2, 200, SIZE], "bf16"), g.argument(rows.shape, stored)
    if page:
        cache = paged(g, g.reshape(pool, [5, page, 1, SIZE]), g.argument([1, 4], "i64"))
        cache, numbers = g.slice(cache, [0] * 4, [1, 1, 100, SIZE]), np.arange(4)[None]
    else:
        index = g.map("arith.addi", g.iota([100, 1, 1], 0), g.broadcast(g.argument([1], "i64"), [100, 1, 1]))
        cache, numbers = g.reshape(g.gather(pool, {0: index}), [1, 1, 100, SIZE]), np.zeros(1, np.int64)
    cache = cache if stored == "bf16" else widened(g, cache, "bf16", None)
    text = g.text(g.sdpa(q, cache, cache))
    assert uses_wgmma(text)
    q, keys = random(q.shape, "bf16"), rows[:100].swapaxes(0, 1)
    [output] = run(text, q, rows, numbers, target="sm_90a")
    np.testing.assert_allclose(output[0], attend(q[0], keys, keys, True)[0], atol=0.02)
