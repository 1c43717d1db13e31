import itertools

import numpy as np
import pytest
from cases import FLOATS, FP8, rounded, wide
from harness import DTYPES, random


@pytest.mark.parametrize("element", FLOATS + FP8)
def test_dense_products(cases, element):
    for result in FLOATS if element in FP8 else {element, "f32"}:
        for op, left, right in [("matmul", (2, 5, 19), (19, 37)), ("bmm", (2, 3, 5, 19), (2, 3, 19, 7))]:
            a, b = random(left, element), random(right, element)
            cases.add(f"raddle.{op}", [a, b], rounded(wide(a) @ wide(b), result))
    cases.verify()


def test_vector_and_empty_products(cases):
    for left, right in [((7,), (7, 3)), ((4, 0), (0, 3)), ((0, 5), (5, 3)), ((4, 5), (5, 0))]:
        a, b = random(left), random(right)
        cases.add("raddle.matmul", [a, b], rounded(wide(a) @ wide(b), "f32"))
    cases.verify()


def test_products_sum_in_f64_and_ignore_tf32(cases):
    a = np.float32([[2**30, 1 + 2**-20, -(2**30)]])
    cases.add("raddle.matmul", [a, np.ones((3, 1), np.float32)], a[:, 1:2], attributes="tf32", exact=True)
    cases.verify()


def mask_terms(mask, causal, shape):
    terms = np.zeros(shape)
    if mask is not None:
        terms += np.where(mask, 0, -np.inf) if mask.dtype == bool else wide(mask)
    return np.where(np.tri(*shape[-2:], dtype=bool), terms, -np.inf) if causal else terms


def add_attention(cases, q, k, v, mask=None, causal=False, scale=None, result="f32"):
    keys, values = (np.repeat(wide(x), q.shape[-3] // x.shape[-3], axis=-3) for x in (k, v))
    scores = wide(q) @ keys.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    scores += mask_terms(mask, causal, scores.shape)
    if mask is not None and mask.dtype == bool:
        scores = np.where(mask, scores, -np.inf)
    top = scores.max(-1, keepdims=True, initial=-np.inf)
    powers = np.exp(scores - top)
    expected = rounded(np.where(top == -np.inf, 0, powers / powers.sum(-1, keepdims=True)) @ values, result)
    attributes = ", ".join(["causal"] * causal + [f"scale = {scale} : f64"] * (scale is not None))
    operands = [q, k, v] if mask is None else [q, k, v, mask]
    cases.add("raddle.sdpa", operands, expected, attributes=attributes, static_ones=True)
    return expected


def qkv(q, k, v, element="f32"):
    return [random(shape, element, seed) for seed, shape in enumerate((q, k, v))]


def test_attention_types(cases):
    for element in FLOATS + FP8:
        operands = qkv((2, 2, 5, 8), (2, 2, 7, 8), (2, 2, 7, 3), element)
        add_attention(cases, *operands, result="bf16" if element in FP8 else element)
    cases.verify()


def test_attention_shapes(cases):
    add_attention(cases, *qkv((2, 6, 5, 4), (2, 2, 7, 4), (2, 3, 7, 9)), causal=True)
    add_attention(cases, *qkv((2, 3, 4, 7, 4), (1, 3, 1, 5, 4), (2, 1, 4, 5, 4)), causal=True, scale=-0.75)
    assert not add_attention(cases, *qkv((2, 3, 4), (2, 0, 4), (2, 0, 5))).any()
    add_attention(cases, *qkv((2, 0, 4), (2, 3, 4), (2, 3, 5)))
    q, k, v = qkv((2, 1, 4), (2, 6, 4), (2, 6, 4))
    np.testing.assert_array_equal(add_attention(cases, q, k, v, causal=True), v[:, :1])
    cases.verify()


def test_attention_masks(cases):
    q, k, v = qkv((2, 2, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8))
    keep = random((2, 1, 5, 7), "i1")
    keep[:, :, 3] = False
    assert not add_attention(cases, q, k, v, keep, causal=True)[:, :, 3].any()
    additive = random((5, 7), "f32")
    additive[1], additive[2] = -np.inf, np.finfo(np.float32).min
    expected = add_attention(cases, q, k, v, additive)
    assert not expected[:, :, 1].any()
    np.testing.assert_allclose(expected[:, :, 2], v.mean(-2), atol=1e-6)
    add_attention(cases, q, k, v, random((7,), "bf16"))
    cases.verify()


def test_attention_extremes(cases):
    q, k, v = qkv((1, 4, 16), (1, 6, 16), (1, 6, 8), "f16")
    assert (wide(q * 400) @ wide(k * 400).swapaxes(1, 2) / 4).max() > 65504
    assert np.isfinite(add_attention(cases, q * 400, k * 400, v, result="f16")).all()
    hides_last = np.arange(6) < 5
    poisoned_k, poisoned_v = k.copy(), v.copy()
    poisoned_k[0, 5] = poisoned_v[0, 5] = np.nan
    assert np.isfinite(add_attention(cases, q, poisoned_k, v, hides_last)).all()
    assert np.isnan(add_attention(cases, q, poisoned_k, v, np.float32(np.where(hides_last, 0, -np.inf)))).all()
    assert np.isnan(add_attention(cases, q, k, poisoned_v, hides_last)).all()
    cases.verify()


def test_additive_mask(cases):
    masks = [None, random((4, 6), "i1"), random((2, 1, 6), "f16"), random((), "f32")]
    for mask, causal in itertools.product(masks, [False, True]):
        cases.add(
            "raddle.additive_mask",
            [] if mask is None else [mask],
            rounded(mask_terms(mask, causal, (2, 4, 6)), "f32"),
            syntax="{op} {operands} {sizes} {attributes} : ({types}) -> {results}",
            attributes="causal" * causal,
            static_ones=True,
        )
    cases.verify()


def add_quantize(cases, x, fp8="f8E4M3FN", bound=None):
    top = np.float32(448 if fp8 == "f8E4M3FN" else 57344)
    rows = x.astype(np.float32)
    largest = np.fmax.reduce(np.abs(rows), axis=-1, initial=0)
    if bound is not None:
        largest = np.minimum(largest, bound.item())
    scale = np.asarray(np.maximum(largest, np.float32(1e-12)) / top)
    quantized = rounded(np.clip(rows / scale[..., None], -top, top), fp8)
    operands = [x] if bound is None else [x, bound]
    cases.add("raddle.quantize_fp8_rowwise", operands, quantized, scale, static_ones=True, exact=True)


def test_quantize(cases):
    for element, fp8 in itertools.product(FLOATS, FP8):
        add_quantize(cases, random((2, 3, 33), element), fp8)
    add_quantize(cases, random((4, 9)), bound=np.float32([0.5]))
    add_quantize(cases, random((4, 9)), "f8E5M2", bound=np.array(0.5, np.float32))
    add_quantize(cases, np.float32([[0, 0, -0.0], [np.nan, 2, -1], [np.inf, 1, 0], [1e-20, 0, -1e-14], [448, 17, 19]]))
    for shape in [(5,), (3, 0), (0, 3)]:
        add_quantize(cases, random(shape))
    cases.verify()


def test_fp8_rowwise_mm(cases):
    for left, types, bias, result in [
        ((5, 19), FP8[:1] * 2, None, "bf16"),
        ((2, 3, 19), FP8, "bf16", "bf16"),
        ((2, 1, 3, 19), FP8[::-1], "f32", "f16"),
        ((5, 0), FP8[1:] * 2, "f16", "f32"),
        ((0, 4), FP8, None, "f32"),
    ]:
        operands = [random(left, types[0]), random((7, left[-1]), types[1]), random(left[:-1]), random((7,))]
        x, w, x_scale, w_scale = map(wide, operands)
        expected = x @ w.T * x_scale[..., None] * w_scale
        if bias:
            operands.append(random((7,), bias, seed=1))
            expected += wide(operands[-1])
        cases.add("raddle.fp8_rowwise_mm", operands, rounded(expected, result))
    cases.verify()


def add_sparse(cases, bias, crow, col, values, dense, alpha=1.0, beta=1.0, index="i32", result="f32"):
    _, height, width = values.shape
    product = np.zeros(((len(crow) - 1) * height, dense.shape[1]))
    for row, (begin, end) in enumerate(itertools.pairwise(crow)):
        for entry in range(begin, end):
            facing = dense[col[entry] * width :][:width]
            product[row * height :][:height] += wide(values[entry]) @ wide(facing)
    expected = (alpha * product if alpha else np.zeros_like(product)) + (beta * wide(bias) if beta else 0)
    operands = [bias, np.array(crow, DTYPES[index]), np.array(col, DTYPES[index]), values, dense]
    attributes = f"alpha = {alpha} : f64, beta = {beta} : f64"
    cases.add("raddle.addmm_bsr", operands, rounded(expected, result), attributes=attributes, static_ones=True)
    return expected


def test_addmm_bsr(cases):
    # The second block row is empty, and the last names a column twice, out of order.
    crow, col = [0, 2, 2, 5], [0, 3, 1, 0, 1]
    for element, index, bias in zip(FLOATS, ["i32", "i64", "i32"], [(6, 5), (6, 1), (5,)], strict=True):
        values, dense = random((5, 2, 3), element), random((12, 5), element)
        add_sparse(cases, random(bias, element), crow, col, values, dense, 2.0, -0.5, index, element)
    add_sparse(cases, random(()), crow, col, values, dense)
    cases.verify()


def test_addmm_bsr_skips(cases):
    values, dense, bias = random((2, 2, 3)), random((9, 4)), random((4, 4))
    dense[3:6] = np.nan
    assert np.isfinite(add_sparse(cases, bias * np.nan, [0, 1, 2], [0, 2], values, dense, beta=0.0)).all()
    assert np.isfinite(add_sparse(cases, bias, [0, 1, 2], [0, 1], values, dense, alpha=0.0)).all()
    assert np.isnan(add_sparse(cases, bias, [0, 1, 2], [0, 1], values, dense)[2:]).all()
    add_sparse(cases, bias, [0, 0, 0], [], values[:0], dense, beta=0.5)
    add_sparse(cases, bias, [0, 0, 0], [], values[:0], dense[:0])
    add_sparse(cases, bias[:0], [0], [], values[:0], dense)
    add_sparse(cases, bias[:, :0], [0, 1, 2], [0, 2], values, dense[:, :0])
    cases.verify()
