"""A graph that has been traced before comes from the cache, unless anything that the trace depends on has changed."""

import pytest
import torch
import torch.nn.functional as F
from eager import assert_same, check, compiled, randn

import raddle.torch
from raddle.torch import _backend

pytestmark = pytest.mark.usefixtures("inference")


@pytest.fixture
def traces(monkeypatch):
    """Has an entry for each time that a graph was traced."""
    graphs, trace = [], _backend.compile_as_aten
    monkeypatch.setattr(_backend, "compile_as_aten", lambda *given: graphs.append(given[0]) or trace(*given))
    return graphs


def step(x, cache):
    cache[1] = x[0]
    y = (x + cache.sum(0)).softmax(-1)
    return y.T, y[1:].reshape(-1)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_restart_traces_nothing(dynamic, traces):
    calls = [(randn(rows, 6), randn(4, 6)) for rows in (3, 5)]
    check(step, *calls, dynamic=dynamic)
    traced = len(traces)
    check(step, *reversed(calls), dynamic=dynamic)
    assert len(traces) == traced


def test_a_cached_graph_counts_versions_and_notices_overlaps(traces):
    for _ in range(2):
        under_test, x, cache = compiled(step), randn(4, 6), randn(4, 6)
        under_test(x, cache)
        assert (x._version, cache._version) == (0, 1)
        with pytest.raises(raddle.torch.UnsupportedError, match=r"test_torch_restarts.py:\d+: .* shares elements"):
            under_test(cache[:], cache)
    assert len(traces) == 1


def test_the_guards_of_the_first_trace_come_back(traces):
    def attend(q):
        return F.scaled_dot_product_attention(q, q, q)

    # Only Raddle's lowering fixes the head size.
    check(attend, (randn(2, 3, 5, 16),), dynamic=True)
    check(attend, (randn(2, 3, 7, 16),), (randn(2, 3, 7, 32),), dynamic=True)
    assert len(traces) == 2


def test_numbers_types_and_settings_tell_graphs_apart(traces, tmp_path):
    x = randn(16, 16)
    for factor, operand in [(2, x), (2.0, x), (3, x), (2, x.half()), (2, x.T), (2, x)]:
        check(lambda x, factor=factor: x.long() * factor, (operand,))
    assert len(traces) == 5

    def text_with(precision):
        torch.set_float32_matmul_precision(precision)
        compiled(lambda x: x @ x, dump_dir=tmp_path / precision)(x)
        return next((tmp_path / precision).glob("*/0-imported.mlir")).read_text()

    assert "tf32" in text_with("high") and "tf32" not in text_with("highest")


def test_foreign_code_is_traced_every_time():
    for factor in (2, 3):
        opaque = torch.compiler.allow_in_graph(lambda x, factor=factor: x * factor)
        check(lambda x, opaque=opaque: opaque(x) + 1, (randn(4),))


def test_a_fallback_warns_after_a_restart_too():
    for _ in range(2):
        with pytest.warns(raddle.torch.FallbackWarning, match="aten.cummax"):
            compiled(lambda x: x.cummax(-1).values + 1, strict=False)(randn(4))


def test_a_damaged_trace_is_made_again(traces, tmp_path):
    x = randn(4)
    for _ in range(2):
        assert_same(compiled(lambda x: x + 1)(x), x + 1)
        [entry] = (tmp_path / "cache").glob("*.txt")
        entry.write_text(entry.read_text().replace("addf", "subf"))
    assert len(traces) == 2
