import pytest
from harness import error_of, optimize, random
from rewrites import Graph, both_sizes

PASS = "--raddle-flatten-fp8-batch"


def add_product(graph, rows, bias=False, scale_shape=None):
    operands = [random((*rows, 32), "f8E4M3FN"), random((8, 32), "f8E4M3FN"), random(scale_shape or rows), random((8,))]
    graph.add("fp8_rowwise_mm", operands + [random((8,), "bf16")] * bias, [((*rows, 8), "bf16")])


@both_sizes
def test_any_rank_gives_the_same_bits(dynamic):
    graph = Graph(dynamic)
    for rows in [(2, 5), (3, 1, 4), (2, 2, 2, 3), (2, 0)]:
        add_product(graph, rows, bias=len(rows) > 2)
    rewritten, _ = graph.compare(PASS)
    assert rewritten.count("raddle.reshape") == 3 * 4


@pytest.mark.parametrize("scale_shape", [(3, 2), (1, 3)])
def test_a_scale_of_another_shape_stays_an_error(scale_shape):
    graph = Graph(dynamic=True)
    add_product(graph, (2, 3), scale_shape=scale_shape)
    assert "must agree" in error_of(optimize(graph.text(), PASS, "--canonicalize"), *graph.inputs, device="reference")
