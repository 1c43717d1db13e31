import ml_dtypes
import numpy as np
from harness import DTYPES, random
from rewrites import Graph, both_sizes

PASS = "--raddle-expand-composites"
pytestmark = both_sizes


def special_rows(element):
    x = random((9, 13), element)
    x[0] = 0
    x[1] = -np.inf
    x[2, 1:] = -np.inf
    x[3, 4] = np.inf
    x[4, 5] = np.nan
    x[5] = np.nan
    x[6] = ml_dtypes.finfo(DTYPES[element]).min
    x[7] *= DTYPES[element](1e-3 if element == "f16" else 1e-14)
    return x


def test_softmax(dynamic):
    graph = Graph(dynamic)
    for element in ("f32", "f16", "bf16"):
        x = graph.argument(special_rows(element))
        for flag in ("", ", zero_masked_rows"):
            graph.add("softmax", [x], [((9, 13), element)], f"dim = 1{flag}")
    graph.add("softmax", [random((3, 5, 4), "f16")], [((3, 5, 4), "f32")], "dim = 1")
    graph.add("softmax", [random((6,))], [((6,), "bf16")], "dim = 0")
    for dim in (0, 1):
        graph.add("softmax", [random((3, 0))], [((3, 0), "f32")], f"dim = {dim}")
    rewritten, _ = graph.compare(PASS, steps=4)
    assert "raddle.softmax" not in rewritten


def test_quantisation_gives_the_same_bits(dynamic):
    graph = Graph(dynamic)

    def quantize(x, fp8, *bound):
        graph.add("quantize_fp8_rowwise", [x, *bound], [(x.shape, fp8), (x.shape[:-1], "f32")])

    for element in ("f32", "bf16"):
        quantize(special_rows(element), "f8E4M3FN")
        quantize(special_rows(element), "f8E5M2", np.array([0.5], np.float32))
    quantize(random((2, 3, 40), "f16"), "f8E4M3FN", np.array(1.25, np.float32))
    quantize(random((2, 5)), "f8E4M3FN", np.array(np.nan, np.float32))
    quantize(random((7,)), "f8E5M2")
    quantize(random((3, 0)), "f8E4M3FN")
    rewritten, _ = graph.compare(PASS)
    assert "raddle.quantize" not in rewritten
