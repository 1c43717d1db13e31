"""The ops of today's served models against eager PyTorch: sorts, experts, packed attention and rotary tables."""

import math

import pytest
import torch
import torch.nn.functional as F
from eager import assert_same, check, compiled, randint, randn
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention

import raddle

EXACT = {"rtol": 0, "atol": 0}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8, torch.int64, torch.bool])
def test_sorts_are_stable(dtype):
    def function(x):
        return x.sort(stable=True), x.sort(dim=0, descending=True, stable=True), x.argsort(stable=True)

    check(function, *((randint(0, 200, rows, 37).to(dtype),) for rows in (3, 6)), strides=False, **EXACT)


def test_top_k():
    def function(x):
        return x.topk(5), x.topk(2, dim=0, largest=False), x.topk(x.shape[1] // 2), x.topk(0), x[0, 0].topk(1)

    check(function, (randn(3, 40),), (randn(4, 61),), strides=False, **EXACT)


def test_searches_and_histograms():
    def function(rows, x, numbers):
        found = torch.searchsorted(rows, x), torch.searchsorted(rows[0], x, right=True), torch.bucketize(x, rows[1])
        return found, x.histc(7), x.histc(5, -1, 1), numbers.float().histc(10, 0, 9)

    check(function, (randn(3, 20).sort().values, randn(3, 50), randint(-2, 13, 99)), **EXACT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
@pytest.mark.parametrize("include_self", [False, True])
def test_scatter_reduce(dtype, include_self):
    def function(x, index, source):
        kinds = ("sum", "mean", "amax", "amin")
        return [x.scatter_reduce(1, index, source, kind, include_self=include_self) for kind in kinds]

    check(function, ((randn(3, 9) * 20).to(dtype), randint(0, 7, 3, 12), (randn(3, 12) * 20).to(dtype)))


def test_masked_scatter():
    check(torch.masked_scatter, (randn(5, 6), randn(5, 1) > 0, randn(30)), **EXACT)
    with pytest.raises(raddle.Error, match="out of range"):
        compiled(torch.masked_scatter)(randn(5, 6), torch.ones(5, 6, dtype=torch.bool), randn(29))


def test_a_condition_on_data():
    check(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), (randn(9).abs(),), (-randn(9).abs(),))


@pytest.mark.parametrize("upper", [False, True])
def test_triangular_systems(upper):
    def function(a, b):
        solve = torch.linalg.solve_triangular
        return solve(a, b, upper=upper), solve(a, b.mT, upper=upper, left=False, unitriangular=True)

    check(function, (randn(2, 21, 21) / 8 + torch.eye(21), randn(2, 21, 5)), strides=False, rtol=1e-4, atol=1e-5)


def test_rotary_tables_in_wide_types():
    def function(x, positions):
        angles = positions.double()[:, None] / 10000 ** (torch.arange(0, 16, 2, dtype=torch.float64) / 16)
        turns = torch.polar(torch.ones_like(angles).float(), angles.float())
        turned = torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (8, 2))) * turns.conj()).flatten(-2)
        return angles.cos().float(), angles.sin().float(), turned, turns

    check(function, (randn(3, 5, 16), torch.tensor([0, 1, 77, 4096, 1_000_000])))


def test_grouped_products():
    ends = torch.tensor([9, 9, 50, 70], dtype=torch.int32)
    x, weights = randn(70, 64, dtype=torch.bfloat16), randn(4, 48, 64, dtype=torch.bfloat16)
    check(lambda x, w, ends: torch._grouped_mm(x, w.mT, ends), (x, weights, ends), rtol=1e-2, atol=1e-2)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention(launches):
    mask = create_block_mask(lambda b, h, i, j: (i >= j) & (i - j < 40), None, None, 128, 128, device="cpu")

    def function(q, k, v, slopes):
        def score(s, b, h, i, j):
            return 30 * torch.tanh(s / 30) + slopes[h] * (j - i)

        return flex_attention(q, k, v, score, mask, enable_gqa=True, return_aux=AuxRequest(lse=True))

    q, k, v = (randn(1, heads, 128, 32, seed=seed) for seed, heads in enumerate((4, 2, 2)))
    check(function, (q, k, v, randn(4).abs() / 8), strides=False, rtol=1e-4, atol=1e-5)
    assert len(launches()) == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("is_shifted", [False, True])
def test_sinks_as_models_spell_them(dtype, is_shifted, launches):
    def function(q, k, v, sinks):
        k, v = (x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2) for x in (k, v))
        is_seen = torch.arange(k.shape[2]) < torch.arange(q.shape[2])[:, None]
        scores = (q @ k.mT * 0.2).masked_fill(~is_seen, -math.inf)
        scores = torch.cat([scores, sinks.view(1, -1, 1, 1).expand(*q.shape[:3], 1)], -1)
        scores = scores - scores.max(-1, keepdim=True).values if is_shifted else scores
        return scores.softmax(-1)[..., :-1] @ v

    def call(tokens):
        return *(randn(2, heads, tokens, 32, dtype=dtype, seed=n) for n, heads in enumerate((4, 2, 2))), randn(4).to(
            dtype
        )

    tolerance = 1e-5 if dtype == torch.float32 else 3e-2
    check(function, call(70), call(90), rtol=tolerance, atol=tolerance)
    assert len(launches()) == 2


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_layer_is_batch_invariant(dynamic):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(128, 2, 2048, batch_first=True).eval()
    function, x = compiled(layer, dynamic=dynamic, batch_invariant=True), randn(20, 5, 128)
    whole = function(x)
    assert all(torch.equal(function(x[rows]), whole[rows]) for rows in (slice(7, 8), slice(2, 5)))
    assert_same(whole, layer(x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("is_paged", [False, True])
def test_packed_attention(is_paged):
    varlen = pytest.importorskip("torch.nn.attention.varlen")
    if is_paged and "block_table" not in varlen.varlen_attn.__code__.co_varnames:
        pytest.skip("this PyTorch has no paged varlen_attn")
    queries, keys = torch.tensor([1, 20, 3]), torch.tensor([33, 20, 48])
    starts, key_starts = (F.pad(counts.cumsum(0), (1, 0)).int() for counts in (queries, keys))
    q, table = randn(24, 4, 32, dtype=torch.float16), randn(9).argsort().view(3, 3).int()
    pools = [randn(9, 16, 4, 32, dtype=torch.float16, seed=seed) for seed in (0, 1)]
    k, v = ([pool[pages].flatten(0, 1)[:count] for pages, count in zip(table, keys, strict=True)] for pool in pools)
    attend = compiled(lambda *args, **options: varlen.varlen_attn(*args, 20, 48, window_size=(-1, 0), **options))
    if is_paged:
        got = attend(q, *pools, starts, None, seqused_k=keys.int(), block_table=table)
    else:
        got = attend(q, torch.cat(k), torch.cat(v), starts, key_starts)

    def alone(q, k, v):
        is_seen = torch.ones(len(q), len(k), dtype=torch.bool).tril(len(k) - len(q))
        return F.scaled_dot_product_attention(*(x.transpose(0, 1).float() for x in (q, k, v)), is_seen).transpose(0, 1)

    assert_same(got.float(), torch.cat(list(map(alone, q.split(queries.tolist()), k, v))), rtol=2e-3, atol=2e-3)


def test_sampling_takes_the_tokens_of_eager_mode():
    settings = torch.tensor([0, 0.7, 1, 2]), torch.tensor([0, 50, 0, 3]), torch.tensor([1, 0.9, 0.5, 1])
    check(raddle.ops.sample, (randn(4, 3000) * 3, *settings, randint(0, 2**40, 4)), **EXACT)


DRAWS = 20_000
DISTRIBUTIONS = {
    "rand": (torch.rand_like, lambda x: x),
    "uniform": (lambda x: torch.empty_like(x).uniform_(-2, 6), lambda x: (x + 2) / 8),
    "randn": (torch.randn_like, torch.special.ndtr),
    "exponential": (lambda x: torch.empty_like(x).exponential_(3), lambda x: 1 - (-3 * x).exp()),
    "randint": (lambda x: torch.randint(5, 1005, x.shape), lambda x: (x - 4.5) / 1000),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_random_numbers_have_their_distribution_and_follow_the_seed(name):
    draw, cumulative = DISTRIBUTIONS[name]
    function = compiled(lambda x: (draw(x), draw(x)))
    torch.manual_seed(1)
    (first, second), later = function(torch.empty(DRAWS)), function(torch.empty(DRAWS))[0]
    torch.manual_seed(1)
    assert torch.equal(function(torch.empty(DRAWS))[0], first)
    # Kolmogorov's distance, and the correlations, at about one in a million.
    assert (cumulative(first.sort().values) - torch.linspace(0, 1, DRAWS)).abs().max() < 2.7 / math.sqrt(DRAWS)
    assert torch.stack([first, second, later]).float().corrcoef().triu(1).abs().max() < 5 / math.sqrt(DRAWS)


def test_discrete_draws():
    def function(weights):
        rows = weights.expand(DRAWS, -1)
        return weights.multinomial(DRAWS, True), rows.multinomial(1), rows.multinomial(3), rows.bernoulli()

    torch.manual_seed(2)
    weights = torch.tensor([0.5, 0, 0.125, 0.375])
    many, single, distinct, coins = compiled(function)(weights)
    for counts in (*(x.flatten().bincount() for x in (many, single, distinct[:, 0])), coins.sum(0)):
        assert counts[1] == 0 and (counts / DRAWS - weights).abs().max() < 2.5 / math.sqrt(DRAWS)
    assert distinct.sort().values.unique(dim=0).tolist() == [[0, 2, 3]]
    with pytest.raises(raddle.Error, match="probabilities must be finite"):
        compiled(lambda x: x.multinomial(1))(-weights)


def test_an_exported_program_keeps_its_seed_as_state():
    x = torch.zeros(64)
    program = raddle.torch.export(lambda x: x + torch.rand_like(x), (x,))
    [seed], [same_seed] = program.initial_state(like=x), program.initial_state(like=x)
    first, second = (program(x, seed)[0] for _ in range(2))
    assert torch.equal(program(x, same_seed)[0], first) and not (first == second).any()


def route(logits, kind):
    if kind == "softmax last":
        best, chosen = logits.topk(4)
        return best.softmax(-1), chosen
    if "groups" in kind:
        scores = logits.sigmoid()
        biased = scores + torch.linspace(-0.1, 0.1, 24).flip(0)
        groups = biased.view(-1, 1 if kind == "no groups" else 6, 24 if kind == "no groups" else 4)
        totals = groups.amax(-1) if kind == "best of groups" else groups.topk(2)[0].sum(-1)
        marks = torch.zeros_like(totals).scatter_(1, totals.topk(min(3, groups.shape[1]))[1], 1)
        is_allowed = marks[..., None].expand_as(groups).reshape(-1, 24).bool()
        chosen = biased.masked_fill(~is_allowed, -torch.inf).topk(8)[1]
        shares = scores.gather(1, chosen)
        return shares / (shares.sum(-1, keepdim=True) + 1e-20), chosen
    shares, chosen = logits.softmax(-1, dtype=torch.float32).topk(8, largest=kind != "least")
    return (shares / (shares.sum(-1, keepdim=True) + 1e-20) * 2.5).to(logits.dtype), chosen


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("kind", ["softmax first", "softmax last", "least", "groups", "best of groups", "no groups"])
def test_an_expert_layer_takes_five_launches_after_its_router(kind, dynamic, launches):
    def layer(x, logits, gate_up, down):
        shares, chosen = route(logits, kind)
        numbers, order = chosen.flatten().sort()
        ends = numbers.float().histc(24, 0, 23).cumsum(0, dtype=torch.int32)
        gate, up = torch._grouped_mm(x[order // chosen.shape[1]], gate_up.mT, ends).chunk(2, -1)
        y = torch._grouped_mm(F.silu(gate) * up, down.mT, ends)
        return (torch.empty_like(y).index_copy(0, order, y).unflatten(0, chosen.shape) * shares[..., None]).sum(1)

    x, gate_up, down = (randn(*shape, dtype=torch.bfloat16) / 4 for shape in ([37, 64], [24, 64, 64], [24, 64, 32]))
    inputs = x, randn(37, 24), gate_up, down
    if dynamic:
        for tensor in inputs[:2]:
            torch._dynamo.mark_dynamic(tensor, 0)
    assert_same(compiled(layer)(*inputs), layer(*inputs), rtol=2e-2, atol=2e-3)
    assert len(launches()) == 5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_router_in_f32_multiplies_its_halves_on_tensor_cores(dtype, launches):
    def router(x, weight):
        return F.linear(x.float(), weight.float())

    inputs = randn(3, 100, 256, dtype=dtype), randn(64, 256, dtype=dtype)
    assert_same(compiled(router)(*inputs), router(*inputs), rtol=1e-5, atol=1e-4)
    [launch] = launches()
    assert launch["tensor_flops"] > 0


def test_an_input_takes_new_values_in_a_graph_of_several_parts():
    def function(x, y):
        x.copy_((y + 1).cummax(0).values * 2)

    x, y = torch.zeros(9), randn(9)
    with pytest.warns(raddle.torch.FallbackWarning, match="cummax"):
        compiled(function, strict=False)(x, y)
    assert_same(x, (y + 1).cummax(0).values * 2)
