"""Single ops at the sizes of real models, as MLIR text."""

from __future__ import annotations

from collections.abc import Sequence

Shape = Sequence[int | str]


def tensor(shape: Shape, element: str) -> str:
    return f"tensor<{'x'.join([*map(str, shape), element])}>"


def one_op(name: str, operands: Sequence[str], results: Sequence[str], attributes: str = "") -> str:
    """A function that applies the op `name` to its arguments."""
    arguments = ", ".join(f"%a{number}: {type_}" for number, type_ in enumerate(operands))
    values = ", ".join(f"%a{number}" for number in range(len(operands)))
    outputs = ", ".join(f"%r{number}" for number in range(len(results)))
    types = ", ".join(results)
    signature = f"({', '.join(operands)}) -> ({types})" if name.startswith("raddle.") else types
    return (
        f"func.func @main({arguments}) -> ({types}) {{\n"
        f"  {outputs} = {name} {values} {{{attributes}}} : {signature}\n"
        f"  return {outputs} : {types}\n}}\n"
    )


def matmul(m: int | str, n: int | str, k: int | str, element: str, attributes: str = "") -> str:
    result = "bf16" if element.startswith("f8") else element
    operands = [tensor([m, k], element), tensor([k, n], element)]
    return one_op("raddle.matmul", operands, [tensor([m, n], result)], attributes)


def fp8_product(tokens: Shape, n: int, k: int) -> str:
    operands = [tensor([*tokens, k], "f8E4M3FN"), tensor([n, k], "f8E4M3FN"), tensor(tokens, "f32"), tensor([n], "f32")]
    return one_op("raddle.fp8_rowwise_mm", [*operands, tensor([n], "bf16")], [tensor([*tokens, n], "bf16")])


def attention(queries: int | str, keys: int | str, size: int, element: str, attributes: str, mask: str = "") -> str:
    cache = tensor([2, 8, keys, size], element)
    operands = [tensor([2, 32, queries, size], element), cache, cache]
    operands += [tensor([queries, keys], mask)] if mask else []
    result = "bf16" if element.startswith("f8") else element
    return one_op("raddle.sdpa", operands, [tensor([2, 32, queries, size], result)], attributes)


def block_sparse(block: int, tokens: int | str, element: str = "f16") -> str:
    operands = [tensor([4096, 1], element), tensor([4096 // block + 1], "i32"), tensor(["?"], "i32")]
    operands += [tensor(["?", block, block], element), tensor([4096, tokens], element)]
    return one_op("raddle.addmm_bsr", operands, [tensor([4096, tokens], element)])


def reduction(kind: str, shape: Shape, dim: int, element: str, attributes: str = "") -> str:
    kept = [1 if axis == dim else size for axis, size in enumerate(shape) if axis != dim or "keepdim" in attributes]
    result = tensor(kept, "i64" if kind.startswith("arg") else element)
    return one_op(f"raddle.reduce {kind}", [tensor(shape, element)], [result], f"dims = array<i64: {dim}>{attributes}")


def softmax(shape: Shape, dim: int, element: str) -> str:
    return one_op("raddle.softmax", [tensor(shape, element)], [tensor(shape, element)], f"dim = {dim}")


WORKLOADS = {
    "matmul bf16 4096^3": matmul(4096, 4096, 4096, "bf16"),
    "matmul f16 16 tokens": matmul(16, 14336, 4096, "f16"),
    "matmul f16 dynamic": matmul("?", "?", "?", "f16"),
    "matmul f16 ragged": matmul(1001, 1003, 1005, "f16"),
    "matmul tf32 4096^3": matmul(4096, 4096, 4096, "f32", "tf32"),
    "matmul f32 4096^3": matmul(4096, 4096, 4096, "f32"),
    "matmul fp8 4096^3": matmul(4096, 4096, 4096, "f8E4M3FN"),
    "row-wise fp8 4096^3": fp8_product([2, 2048], 4096, 4096),
    "row-wise fp8 dynamic": fp8_product(["?", "?"], 14336, 4096),
    "attention 64 causal": attention(4096, 4096, 64, "f16", "causal"),
    "attention 128 causal": attention(4096, 4096, 128, "bf16", "causal"),
    "attention 256": attention(4096, 4096, 256, "bf16", ""),
    "attention 64 dynamic, bool mask": attention("?", "?", 64, "f16", "", "i1"),
    "attention 128 dynamic, float mask": attention("?", "?", 128, "f16", "causal", "f16"),
    "attention 128 decoding": attention(1, 4096, 128, "bf16", "", "bf16"),
    "attention 128 decoding 16 tokens, window": attention(16, 8192, 128, "bf16", "causal, from_end, window = 4096"),
    "attention 128 fp8": attention(4096, 4096, 128, "f8E4M3FN", "causal"),
    "attention 128 tf32": attention(4096, 4096, 128, "f32", "causal, tf32"),
    "attention 128 f32": attention(4096, 4096, 128, "f32", "causal"),
    "block-sparse 8": block_sparse(8, 2048),
    "block-sparse 16": block_sparse(16, 2048),
    "block-sparse 64 dynamic": block_sparse(64, "?"),
    "block-sparse 128": block_sparse(128, 2048),
    "block-sparse 32 f32": block_sparse(32, 2048, "f32"),
    "softmax 4096": softmax([4096, 4096], 1, "bf16"),
    "softmax 16384": softmax([4096, 16384], 1, "f32"),
    "softmax of a vocabulary": softmax([512, 128256], 1, "bf16"),
    "softmax dynamic": softmax(["?", "?"], 1, "f16"),
    "softmax outer": softmax([4096, 4096], 0, "f16"),
    "quantise to fp8": one_op(
        "raddle.quantize_fp8_rowwise",
        [tensor(["?", 4096], "bf16")],
        [tensor(["?", 4096], "f8E4M3FN"), tensor(["?"], "f32")],
    ),
    "sum of 2^24": reduction("sum", [1 << 24], 0, "f32"),
    "sum of 2^24, keepdim": reduction("sum", [1 << 24], 0, "f32", ", keepdim"),
    "var outer, keepdim": reduction("var", ["?", "?"], 0, "f16", ", keepdim"),
    "argmax of a vocabulary": reduction("argmax", [1, 128256], 1, "bf16"),
    "add": one_op("arith.addf", [tensor(["?"], "f16")] * 2, [tensor(["?"], "f16")]),
    "transpose": one_op(
        "raddle.transpose", [tensor(["?", "?"], "f16")], [tensor(["?", "?"], "f16")], "permutation = array<i64: 1, 0>"
    ),
}


def runs_on(name: str, target: str) -> bool:
    return target not in ("sm_80", "sm_86") or "fp8" not in name or name.startswith("quantise")
