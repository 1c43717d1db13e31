import numpy as np
import pytest
from harness import error_of, optimize, random
from rewrites import Graph, both_sizes

PASS = "--raddle-decompose-sdpa"
# The decomposition rounds probabilities to the operands' type. Values are of order 1, so the error is that epsilon.
ERROR = {"f32": 2e-6, "f16": 2e-3, "bf16": 1.6e-2, "f8E4M3FN": 2e-3}


def add_attention(graph, query, key, value, mask=None, attributes="", element="f32", result=None):
    operands = [random(shape, element, seed) for seed, shape in enumerate([query, key, value])]
    operands += [] if mask is None else [mask]
    graph.add("sdpa", operands, [((*query[:-1], value[-1]), result or element)], attributes)


@both_sizes
@pytest.mark.parametrize("element", ERROR)
def test_masks_heads_and_lengths(element, dynamic):
    graph = Graph(dynamic)
    types = {"element": element, "result": "f16" if element.startswith("f8") else element}
    add_attention(graph, (1, 1, 8, 8), (1, 1, 8, 8), (1, 1, 8, 8), attributes="causal", **types)
    add_attention(graph, (2, 6, 5, 8), (2, 2, 7, 8), (2, 2, 7, 3), random((6, 1, 7), "i1"), "causal", **types)
    add_attention(graph, (2, 6, 1, 8), (1, 3, 9, 8), (2, 1, 9, 8), random((2, 1, 1, 9)), "scale = -0.3", **types)
    add_attention(graph, (4, 7, 5), (4, 3, 5), (4, 3, 6), element=element, result="f32")
    rewritten, _ = graph.compare(PASS, absolute=ERROR[element])
    assert "raddle.sdpa" not in rewritten


@both_sizes
def test_empty_sizes(dynamic):
    graph = Graph(dynamic)
    add_attention(graph, (4, 3, 8), (2, 0, 8), (2, 0, 5))
    add_attention(graph, (4, 0, 8), (2, 3, 8), (2, 3, 5), attributes="causal")
    add_attention(graph, (0, 4, 3, 8), (0, 2, 3, 8), (0, 2, 3, 5))
    add_attention(graph, (4, 3, 0), (2, 3, 0), (2, 3, 5), attributes="scale = 1.0")
    _, [no_keys, *_] = graph.compare(PASS, absolute=ERROR["f32"])
    np.testing.assert_array_equal(no_keys, np.zeros((4, 3, 5), np.float32), strict=True)


def test_a_fully_masked_row_is_zero():
    keep = np.ones((4, 6), bool)
    keep[2] = False
    graph = Graph()
    for mask in (keep, np.where(keep, 0, -np.inf).astype(np.float32)):
        add_attention(graph, (2, 4, 8), (2, 6, 8), (2, 6, 8), mask)
    _, results = graph.compare(PASS, "--raddle-expand-composites", absolute=ERROR["f32"])
    for result in results:
        assert not result[:, 2].any()
        assert result[:, 1].all()


def test_f16_logits_above_65504():
    key = np.zeros((1, 3, 4), np.float16)
    key[0, :, 0] = [500, 502, 501]
    query, value = np.full((1, 1, 4), 400, np.float16), random((1, 3, 4), "f16")
    graph = Graph()
    graph.add("sdpa", [query, key, value], [((1, 1, 4), "f16")])
    _, [result] = graph.compare(PASS)
    np.testing.assert_array_equal(result[0, 0], value[0, 1])


def test_heads_that_do_not_divide_stay_an_error():
    graph = Graph(dynamic=True)
    add_attention(graph, (5, 2, 4), (2, 2, 4), (2, 2, 4))
    assert "element counts must agree" in error_of(optimize(graph.text(), PASS), *graph.inputs, device="reference")
