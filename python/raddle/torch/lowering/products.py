"""Dense, quantised, grouped and block-sparse GEMMs."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from raddle.torch._builder import E8M0, FP4, Builder, Value
from raddle.torch._errors import Declined
from raddle.torch._sizes import is_one, is_static
from raddle.torch.lowering.pointwise import scaled
from raddle.torch.lowering.table import lowers, with_defaults

FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
SCALE_BLOCK = 128


def uses_tf32(operand: Value) -> bool:
    return operand.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"


def float_operands(*operands: Value) -> list[Value]:
    if not all(operand.is_float for operand in operands):
        raise Declined(f"it has no kernel for {operands[0].dtype}")
    return list(operands)


@lowers("mm", "bmm")
def product(b: Builder, out: Tensor, left: Value, right: Value, dtype: torch.dtype | None = None) -> Value:
    left, right = float_operands(left, right)
    # Products of 16-bit floats are exact in f32. A batched GEMM keeps its type, to be recognised as attention.
    if left.rank == 2 and left.halves and right.halves and left.halves.dtype == right.halves.dtype:
        left, right = left.halves, right.halves
    right = right.reshape([*left.shape[:-2], left.shape[-1], right.shape[-1]])
    dtype, shape = dtype or out.dtype, [*left.shape[:-1], right.shape[-1]]
    return b.op("matmul" if left.rank == 2 else "bmm", [left, right], dtype, shape, tf32=uses_tf32(left))


@lowers("addmm.default", "baddbmm.default")
def product_and_sum(
    b: Builder, out: Tensor, bias: Value, left: Value, right: Value, *, beta: Any = 1, alpha: Any = 1
) -> Value:
    result = scaled(product(b, out, left, right, torch.float32), alpha)
    return result if beta == 0 else result + scaled(bias.widened(), beta)


@lowers("mv", "dot")
def product_with_vector(b: Builder, out: Tensor, left: Value, right: Value) -> Value:
    return product(b, out, left.with_rank(2), right.reshape([*right.shape, 1]))


# Quantised


@lowers("_int_mm.default")
def integer_product(b: Builder, out: Tensor, left: Value, right: Value) -> Value:
    if left.dtype not in (torch.int8, torch.uint8) or right.dtype != torch.int8:
        raise Declined("its operands are not bytes, with a signed right one")
    right = right.reshape([left.shape[1], right.shape[1]])
    if left.dtype == torch.int8:
        return b.op("matmul", [left, right], torch.int32, out.shape)
    # The tensor cores get the left bytes less 128.
    sums = b.op("reduce sum", [right.to(torch.int32)], torch.int32, right.shape[1:], dims=[0])
    return integer_product(b, out, (left - 128).bitcast(torch.int8), right) + sums * 128


@lowers("_weight_int8pack_mm.default")
def int8_weight_product(b: Builder, out: Tensor, x: Value, codes: Value, scales: Value) -> Value:
    return product(b, out, x, codes.to(x.dtype).transpose([1, 0]), torch.float32) * scales.widened()


@lowers("raddle::quantized_mm")
def packed_product(b: Builder, out: Tensor, x: Value, codes: Value, scales: Value, *rest: Any) -> Value:
    zeros, ends, encoding, block, interleaved, _ = rest
    x, codes, scales = static(x, -1), static(codes), static(scales)
    name, operands = f"quantized_mm {encoding} " + "{}, {}, {}", [x, codes, scales]
    for keyword, operand in (("zeros", zeros), ("ends", ends)):
        if operand is not None:
            name += f" {keyword}({{}})"
            operands.append(static(operand))
    return b.op(name, operands, out.dtype, [*x.shape[:-1], codes.shape[-2]], block=block, interleaved=interleaved)


def static(x: Value, first: int = 0) -> Value:
    """`x` with static sizes from the dimension `first` on."""
    x.builder.specialize(*x.shape[first:])
    if not all(map(is_static, x.shape[first:])):
        raise Declined("the sizes of its weights and blocks must be static")
    return x.reshape([*x.shape[:first], *map(int, x.shape[first:])])


@lowers("raddle::quantize_fp8_rowwise")
def quantize(b: Builder, out: Sequence[Tensor], x: Value, bound: Value | None, *rest: Any) -> list[Value]:
    dtype, rows = with_defaults(rest, None, None)
    shape = x.shape[:-1]
    if rows:
        first = -1 if rows == 1 else -2
        x = static(x, first)
        shape = (*x.shape[:first], *map(count_blocks, x.shape[first:]))
    operands = [x] if bound is None else [x, bound.to(torch.float32)]
    head = f"quantize_fp8_rowwise {', '.join(value.name for value in operands)}"
    return b.ops(head, operands, [(dtype, x.shape), (torch.float32, shape)], block_rows=rows)


def count_blocks(size: Any) -> Any:
    return (size + SCALE_BLOCK - 1) // SCALE_BLOCK


def block_scaled_product(
    b: Builder, out: Tensor, x: Value, weight: Value, x_scale: Value, scale: Value, bias: Value | None
) -> Value:
    """`weight` is [N, K], and the scales have their blocks of K last."""
    if x.dtype not in FP8 or weight.dtype not in FP8 or not x_scale.dtype == scale.dtype == torch.float32:
        raise Declined("its block scales are not float32, for operands of fp8")
    x, weight, scale = static(x.with_rank(max(x.rank, 2)), -1), static(weight), static(scale)
    operands = [x, weight, x_scale.reshape([*x.shape[:-1], scale.shape[1]]), scale]
    operands += [] if bias is None else [bias.reshape(weight.shape[:1])]
    dtype = torch.float32 if out.dtype in FP8 else out.dtype
    return b.op("fp8_rowwise_mm", operands, dtype, [*x.shape[:-1], weight.shape[0]])


def for_each_row(b: Builder, scales: Value, rows: Any) -> Value:
    """From a row of scales for each block of rows."""
    blocks, depth = scales.shape
    repeated = scales.reshape([blocks, 1, depth]).broadcast([blocks, SCALE_BLOCK, depth])
    return repeated.reshape([blocks * SCALE_BLOCK, depth]).slice(0, 0, rows)


@lowers("raddle::fp8_rowwise_mm")
def own_fp8_product(
    b: Builder, out: Tensor, x: Value, weight: Value, x_scale: Value, scale: Value, *rest: Any
) -> Value:
    if scale.rank == 2:
        return block_scaled_product(b, out, x, weight, x_scale, scale, rest[0])
    return fp8_product(b, out, x, weight, x_scale, scale, *rest)


def fp8_product(b: Builder, out: Tensor, x: Value, weight: Value, x_scale: Value, scale: Value, *rest: Any) -> Value:
    bias, _, fast = rest
    if x.dtype not in FP8 or weight.dtype not in FP8 or weight.rank != 2:
        raise Declined("its operands are not fp8, with one weight matrix")

    def spread(values: Value, shape: Sequence[Any]) -> Value:
        return values.reshape([]).broadcast(shape) if is_one(prod(values.shape)) else values.reshape(shape)

    x, columns = x.with_rank(max(x.rank, 2)), weight.shape[:1]
    operands = [x, weight.reshape([*columns, x.shape[-1]])]
    operands += [spread(x_scale.widened(), x.shape[:-1]), spread(scale.widened(), columns)]
    operands += [] if bias is None else [spread(bias, columns)]
    dtype = torch.float32 if out.dtype in FP8 else out.dtype
    return b.op("fp8_rowwise_mm", operands, dtype, [*x.shape[:-1], *columns], fast_accum=fast)


@lowers("fbgemm::f8f8bf16_rowwise.default", "mslk::f8f8bf16_rowwise.default")
def fbgemm_product(b: Builder, out: Tensor, *arguments: Any) -> Value:
    # FBGEMM enables `use_fast_accum` by default, so the flag does not show that the user wants less precision.
    return fp8_product(b, out, *with_defaults(arguments[:5], *[None] * 5), out.dtype, False)


def mx_product(b: Builder, x: Value, weight: Value, x_scale: Value, scale: Value) -> Value:
    """The sums in f32. `weight` is [N, K], and the scales lie in tiles of 128 rows by 4 blocks, in any shape."""
    blocks = {(E8M0, torch.float8_e4m3fn): 32, (E8M0, FP4): 16, (torch.float8_e4m3fn, FP4): 8}
    block_bytes = blocks.get((scale.dtype, torch.float8_e4m3fn if x.dtype in FP8 else x.dtype))
    if not block_bytes or x_scale.dtype != scale.dtype or (x.dtype == FP4) != (weight.dtype == FP4):
        raise Declined("its operands are not both in MXFP8, MXFP4 or NVFP4")
    x, weight = static(x, -1), static(weight)

    def in_tiles(scales: Value, codes: Value) -> Value:
        shape = [count_blocks(codes.shape[0]), -(-codes.shape[1] // (4 * block_bytes)), 32, 16]
        return scales.reshape(shape)

    operands = [x, weight, in_tiles(x_scale, x), in_tiles(scale, weight)]
    return b.op("mx_mm", operands, torch.float32, [x.shape[0], weight.shape[0]])


def with_bias(sums: Value, bias: Value | None) -> Value:
    return sums if bias is None else sums + bias.widened()


@lowers("_scaled_mm.default")
def scaled_product(b: Builder, out: Tensor, x: Value, weight: Value, x_scale: Value, scale: Value, *rest: Any) -> Value:
    bias, result_scale, _, fast = with_defaults(rest, None, None, None, False)
    if result_scale is not None and out.dtype in FP8:
        raise Declined("it scales its result")
    weight = weight.transpose([1, 0])
    if scale.dtype != torch.float32:
        return with_bias(mx_product(b, x, weight, x_scale, scale), bias)

    def is_rowwise(values: Value, dim: int, size: Any) -> bool:
        per_line = values.rank == 2 and is_one(values.shape[1 - dim]) and values.shape[dim] == size
        return per_line or is_one(prod(values.shape))

    if is_rowwise(x_scale, 0, x.shape[0]) and is_rowwise(scale, 1, weight.shape[0]):
        return fp8_product(b, out, x, weight, x_scale, scale, bias, out.dtype, fast)
    if (x_scale.rank, scale.rank) != (2, 2) or not x_scale.shape[1] == scale.shape[0] == count_blocks(x.shape[1]):
        raise Declined("its scales are not one for each row and column, for each tensor, or for blocks of 128")
    x_scale = x_scale if x_scale.shape[0] == x.shape[0] else for_each_row(b, x_scale, x.shape[0])
    return block_scaled_product(b, out, x, weight, x_scale, scale.transpose([1, 0]), bias)


@lowers("_scaled_mm_v2.default")
def scaled_product_by_recipe(b: Builder, out: Tensor, x: Value, weight: Value, *rest: Any) -> Value:
    x_scales, x_recipes, x_swizzles, scales, recipes, swizzles = rest[:6]
    bias, _, contracted, fast = with_defaults(rest[6:], None, None, (), False)
    kinds = torch.nn.functional.ScalingType
    if [dim % 2 for dim in contracted] not in ([], [1, 0]):
        raise Declined("it contracts other dimensions than a matrix product")
    weight, used, tiled = weight.transpose([1, 0]), {*x_recipes, *recipes}, kinds.BlockWise128x128.value
    if x_recipes == recipes and recipes[0] in (kinds.BlockWise1x32.value, kinds.BlockWise1x16.value):
        if {*x_swizzles[:1], *swizzles[:1]} != {torch.nn.functional.SwizzleType.SWIZZLE_32_4_4.value}:
            raise Declined("its block scales are not swizzled")
        sums = mx_product(b, x, weight, x_scales[0], scales[0])
        # NVFP4 may have a second level, with one scale for each tensor.
        for x_whole, whole in zip(x_scales[1:], scales[1:], strict=True):
            sums = sums * (x_whole.reshape([]) * whole.reshape([]))
        return with_bias(sums, bias)
    if len(x_scales + scales) == 2 and used <= {kinds.TensorWise.value, kinds.RowWise.value}:
        return fp8_product(b, out, x, weight, x_scales[0], scales[0], bias, out.dtype, fast)
    if len(x_scales + scales) != 2 or not used <= {kinds.BlockWise1x128.value, tiled}:
        raise Declined("its scales are not one for each row and column, for each tensor, or for blocks of 128")

    def untile(values: Value) -> Value:
        """Scales of 128 by 128 have their blocks of K first, and more of them than K has."""
        return values.slice(0, 0, count_blocks(x.shape[1])).transpose([1, 0])

    x_scale = for_each_row(b, untile(x_scales[0]), x.shape[0]) if x_recipes[0] == tiled else x_scales[0]
    return block_scaled_product(
        b, out, x, weight, x_scale, untile(scales[0]) if recipes[0] == tiled else scales[0], bias
    )


# Groups


@lowers("_grouped_mm", "transformers::grouped_mm_fallback")
def grouped_product(
    b: Builder,
    out: Tensor,
    x: Value,
    weight: Value,
    offs: Value | None = None,
    bias: Any = None,
    *_: Any,
    scales: Any = (),
) -> Value:
    if offs is None and not scales:
        return product(b, out, x, weight)
    if offs is None or (x.rank, weight.rank) != (2, 3) or bias is not None:
        raise Declined("only rows in groups with a matrix for each have a kernel, and without a bias")
    x, weight = float_operands(x, weight)
    b.specialize(weight.shape[0])
    operands = [x, weight.reshape([weight.shape[0], x.shape[1], weight.shape[2]]), offs.reshape(weight.shape[:1])]
    name = "grouped_mm {}, {}, {}" + (" scales({}, {})" if scales else "")
    return b.op(name, [*operands, *scales], out.dtype, out.shape, tf32=uses_tf32(x))


@lowers("_scaled_grouped_mm")
def scaled_grouped_product(
    b: Builder, out: Tensor, x: Value, weight: Value, x_scale: Value, scale: Value, *rest: Any
) -> Value:
    offs, bias, result_scale, *_ = with_defaults(rest, None, None, None)
    if x_scale.dtype != torch.float32 or (x_scale.rank, scale.rank) != (1, 2) or result_scale is not None:
        raise Declined("its scales are not one for each row, and one for each column of each group")
    scales = [x_scale.reshape(x.shape[:1]), scale.reshape([weight.shape[0], weight.shape[-1]])]
    return grouped_product(b, out, x, weight, offs, bias, scales=scales)


# Triangular systems

#: The inverse takes 2 log2(n) GEMMs of n by n, so it suits only the small systems of linear attention.
LARGEST_SYSTEM = 128


@lowers("linalg_solve_triangular")
def solve_triangular(
    b: Builder, out: Tensor, a: Value, rhs: Value, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    """Inverts diagonal blocks that double in size: the inverse of D + C is X - X C X, where X is that of D."""
    b.specialize(a.shape[-1])
    if not is_static(a.shape[-1]) or (size := int(a.shape[-1])) > LARGEST_SYSTEM:
        raise Declined(f"its matrix is not known to have at most {LARGEST_SYSTEM} rows")
    a = a.with_rank(max(a.rank, 3))

    def times(x: Value, y: Value) -> Value:
        return b.op("bmm", [x, y], x.dtype, [*x.shape[:-1], y.shape[-1]])

    inner, outer = (b.iota([size, size], dim) for dim in ((0, 1) if upper else (1, 0)))
    diagonal = b.full(a.shape, 1, a.dtype) if unitriangular else 1 / a
    inverse = b.where(b.compare("eq", inner, outer), diagonal, 0)
    for half in (1 << level for level in range(max(size - 1, 0).bit_length())):
        joins = b.compare("eq", inner / half + 1, outer / half) & b.compare(
            "eq", inner / (2 * half), outer / (2 * half)
        )
        inverse = inverse - times(times(inverse, b.where(joins, a, 0)), inverse)
    shape = [1] * (3 - out.ndim) + [*out.shape]
    inverse, rhs = inverse.broadcast([*shape[:-2], size, size]), rhs.broadcast(shape)
    return times(inverse, rhs) if left else times(rhs, inverse)


# Block-sparse


@lowers("raddle::addmm_bsr")
def sparse_product(b: Builder, out: Tensor, bias: Value, crow: Value, col: Value, values: Value, *rest: Any) -> Value:
    dense, alpha, beta = rest
    b.specialize(*values.shape[1:])
    shape = [(crow.shape[0] - 1) * values.shape[1], dense.shape[1]]
    operands = [bias.fit(shape), crow, col, *float_operands(values, dense)]
    return b.op("addmm_bsr", operands, out.dtype, shape, alpha=float(alpha), beta=float(beta), tf32=uses_tf32(dense))


@lowers("raddle::linear_bsr")
def sparse_linear(
    b: Builder, out: Tensor, x: Value, crow: Value, col: Value, values: Value, bias: Value | None
) -> Value:
    tokens = x.reshape([prod(x.shape[:-1]), x.shape[-1]]).transpose([1, 0])
    column = b.full([1, 1], 0, x.dtype) if bias is None else bias.reshape([*bias.shape, 1])
    return sparse_product(b, out, column, crow, col, values, tokens, 1, bias is not None).transpose([1, 0])
