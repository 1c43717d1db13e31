"""A tiled op gives what the whole op gives, also when its tiles run as kernels."""

import numpy as np
import pytest
from harness import optimize, random, run, tensor


def attention(attributes, queries=7, keys=9, mask=None, lengths=False):
    operands = [((2, 6, queries, 8), "f32"), ((2, 2, keys, 8), "f32"), ((1, 3, keys, 4), "f32")]
    spelling = "%a0, %a1, %a2"
    if mask:
        operands.append(((6, queries, keys), mask))
        spelling += ", %a3"
    if lengths:
        spelling += f" lengths(%a{len(operands)})"
        operands.append(np.array([keys, keys - 3], np.int32))
    return f"sdpa {spelling} {{{attributes}}}", operands, [((2, 6, queries, 4), "f32")]


def convolution(attributes, weight, result):
    return f"conv %a0, %a1 {{{attributes}}}", [((2, 4, 9), "f32"), (weight, "f32")], [(result, "f32")]


FP8 = "f8E4M3FN"
SPARSE = [np.array([0, 2, 2, 3], np.int32), np.array([0, 1, 1], np.int32), ((3, 4, 2), "f32"), ((4, 5), "f32")]
OPS = {
    "matmul": ("matmul %a0, %a1", [((3, 7, 5), "f32"), ((5, 6), "f32")], [((3, 7, 6), "f32")]),
    "bmm": ("bmm %a0, %a1", [((3, 7, 5), "f32"), ((3, 5, 6), "f32")], [((3, 7, 6), "f32")]),
    "fp8": (
        "fp8_rowwise_mm %a0, %a1, %a2, %a3, %a4",
        [((7, 16), FP8), ((6, 16), FP8), ((7,), "f32"), ((6,), "f32"), ((6,), "f32")],
        [((7, 6), "f32")],
    ),
    "sparse": ("addmm_bsr %a0, %a1, %a2, %a3, %a4", [((12, 1), "f32"), *SPARSE], [((12, 5), "f32")]),
    "conv": convolution("padding = array<i64: 2>, steps = array<i64: 2>", (6, 4, 3), (2, 6, 6)),
    "grouped conv": convolution("groups = 2, dilations = array<i64: 2>", (6, 2, 3), (2, 6, 5)),
    "transposed conv": convolution("transposed", (4, 6, 3), (2, 6, 11)),
    "masked": attention("scale = 0.5", mask="f32"),
    "causal": attention("causal", queries=11),
    "window": attention("causal, offset = 1, window = 3", mask="i1"),
    "from the end": attention("causal, from_end", mask="f32"),
    "lengths": attention("causal, from_end", lengths=True),
    "softmax": ("softmax %a0 {dim = 1}", [((5, 6, 7), "f32")], [((5, 6, 7), "f32")]),
    "scan": ("scan sum %a0 {dim = 1}", [((5, 6, 7), "f32")], [((5, 6, 7), "f32")]),
    "reduce": ("reduce argmax %a0 {dims = array<i64: 1>}", [((5, 6, 7), "f32")], [((5, 7), "i64")]),
    "keepdim": ("reduce sum %a0 {dims = array<i64: 1>, keepdim}", [((5, 6, 7), "f32")], [((5, 1, 7), "f32")]),
    "quantize": ("quantize_fp8_rowwise %a0", [((5, 6), "f32")], [((5, 6), FP8), ((5,), "f32")]),
}
ALONG_ROWS = {"softmax", "scan", "reduce", "keepdim", "quantize"}


def graph_and_inputs(name, is_dynamic):
    op, operands, results = OPS[name]
    arrays = [x if isinstance(x, np.ndarray) else random(*x, seed=i) for i, x in enumerate(operands)]
    declared = [(x.shape, "i32") if isinstance(x, np.ndarray) else x for x in operands]

    def spell(shape, element, opens=is_dynamic):
        return tensor(["?" if opens and size > 1 else size for size in shape], element)

    types = [spell(*x, is_dynamic and ("conv" not in name or i == 0)) for i, x in enumerate(declared)]
    names, given = ", ".join(f"%r{i}" for i in range(len(results))), ", ".join(spell(*x) for x in results)
    graph = f"""func.func @main({", ".join(f"%a{i}: {t}" for i, t in enumerate(types))}) -> ({given}) {{
      {names} = raddle.{op} : ({", ".join(types)}) -> ({given})
      return {names} : {given}
    }}"""
    return graph, arrays


def tiled(graph, name, size):
    op, operands, results = OPS[name]
    sizes = [size] * len((operands if name in ALONG_ROWS else results)[0][0])
    if name in ALONG_ROWS:
        sizes[1] = 0
    handles = ", ".join(["!transform.any_op"] * (1 + np.count_nonzero(sizes)))
    script = f"""module attributes {{transform.with_named_sequence}} {{
      transform.named_sequence @__transform_main(%root: !transform.any_op {{transform.readonly}}) {{
        %op = transform.structured.match ops{{["raddle.{op.split()[0]}"]}} in %root
          : (!transform.any_op) -> !transform.any_op
        %all:{handles.count("!")} = transform.structured.tile_using_for %op tile_sizes {sizes}
          : (!transform.any_op) -> ({handles})
        transform.yield
      }}
    }}"""
    text = optimize(graph + script, "--transform-interpreter")
    assert "scf.for" in text
    return text[: text.index("  module attributes")] + "}"


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize(
    ("size", "is_dynamic", "device"), [(1, False, "reference"), (2, True, "reference"), (3, False, "sim")]
)
def test_tiles_give_the_whole(name, size, is_dynamic, device):
    graph, inputs = graph_and_inputs(name, is_dynamic)
    parts = run(tiled(graph, name, size), *inputs, device=device, flags=["--mixed"])
    for got, expected in zip(parts, run(graph, *inputs, device="reference"), strict=True):
        if device == "sim":
            np.testing.assert_allclose(got, expected, atol=2e-3 if name == "fp8" else 1e-5)
        else:
            np.testing.assert_array_equal(got, expected)
