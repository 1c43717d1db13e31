"""Random bits and sampling."""

import numpy as np
import pytest
from graphs import Graph, kernels
from harness import DTYPES, check, random, run
from Reference.sampling import bits_of, draw, kept_weights


def test_random_bits_are_splitmix64():
    g = Graph()
    text = g.text(g.op("random", [g.argument(["?"], "i64") for _ in range(2)], ["?"]))
    # The generator's first outputs for the state 0, which `mix` leaves as it is.
    (first,) = check(text, np.zeros(2, np.int64), np.arange(2))
    assert first.view(np.uint64).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
    seeds, counters = random([500], "i64"), random([500], "i64", seed=1)
    np.testing.assert_array_equal(check(text, seeds, counters)[0].view(np.uint64), bits_of(seeds, counters))


def sampler(rows, tokens, element):
    g = Graph()
    operands = [
        g.argument([rows, tokens], element),
        *(g.argument([rows], each) for each in ("f32", "i32", "f32", "i64")),
    ]
    return g.text(g.op("sample", operands, [rows], "i64"))


SETTINGS = [
    (1, 0, 1),
    (0.7, 50, 0.9),
    (0, 5, 0.5),
    (1.5, 1, 1),
    (1, 0, 0.8),
    (2, 700, 1),
    (1, -1, 0),
    (0.1, 10**6, 0.99),
]


def settings(repeats=1):
    columns = zip(*SETTINGS * repeats, strict=True)
    given = [np.array(column, dtype) for column, dtype in zip(columns, (np.float32, np.int32, np.float32), strict=True)]
    return [*given, random([len(given[0])], "i64")]


@pytest.mark.parametrize(
    ("tokens", "element", "dynamic", "target", "launches"),
    [
        (1, "f32", False, "sm_80", 1),
        (1000, "f16", False, "sm_90a", 1),
        (8192, "f32", False, "sm_80", 1),
        (8193, "bf16", False, "sm_80", 3),
        (20011, "f32", False, "sm_90a", 3),
        (131072, "bf16", False, "sm_90a", 3),
        (300, "bf16", True, "sm_80", None),
        (12345, "f16", True, "sm_90a", None),
    ],
)
def test_draws(tokens, element, dynamic, target, launches):
    given = [(random([len(SETTINGS), tokens]) * 3).astype(DTYPES[element]), *settings()]
    outputs = check(sampler("?", "?" if dynamic else tokens, element), *given, target=target)
    assert outputs[0].tolist() == [draw(*row) for row in zip(*given, strict=True)]
    assert launches in (None, len(kernels(outputs)))


@pytest.mark.parametrize("tokens", [50, 9000])
def test_ties_and_special_logits(tokens):
    logits = np.zeros([5, len(SETTINGS), tokens], np.float32)
    logits[1] = -np.inf
    logits[2, :, ::3], logits[2, :, 1::7] = np.nan, -np.inf
    logits[3, :, 5::11] = np.inf
    logits[4] = np.round(random([len(SETTINGS), tokens]))
    given = [logits.reshape(-1, tokens), *settings(5)]
    (got,) = check(sampler("?", tokens, "f32"), *given)
    assert got.tolist() == [draw(*row) for row in zip(*given, strict=True)]


def test_the_distribution():
    rows, logits = 3000, random([12]) * 1.5
    given = [np.full(rows, number, dtype) for number, dtype in [(0.8, np.float32), (9, np.int32), (0.95, np.float32)]]
    (got,) = run(sampler(rows, 12, "f32"), np.tile(logits, [rows, 1]), *given, np.arange(rows))
    weights, counts = kept_weights(logits, 0.8, 9, 0.95), np.bincount(got, minlength=12)
    expected = (rows * weights / weights.sum())[weights > 0]
    assert 3 < len(expected) < 9 and not counts[weights == 0].any()
    # With at most 7 degrees of freedom, chance exceeds this once in 1000 times.
    assert ((counts[weights > 0] - expected) ** 2 / expected).sum() < 24.3
