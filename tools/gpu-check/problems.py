"""The problems that speed.py times, as MLIR text. peers.py has the same ones in PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

FP8 = "f8E4M3FN"


@dataclass(frozen=True)
class Value:
    name: str
    shape: Sequence[int]
    element: str

    @property
    def type(self) -> str:
        return f"tensor<{'x'.join([*map(str, self.shape), self.element])}>"


class Graph:
    """A function under construction. Its callers promise aligned buffers, as PyTorch's allocator gives them."""

    def __init__(self, schedule: str) -> None:
        self.pin = [f"raddle.schedule = #raddle.schedule<{schedule}>"] if schedule else []
        self.arguments: list[Value] = []
        self.lines: list[str] = []

    def argument(self, shape: Sequence[int], element: str) -> Value:
        self.arguments.append(Value(f"%a{len(self.arguments)}", shape, element))
        return self.arguments[-1]

    def _add(self, text: str, shape: Sequence[int], element: str) -> Value:
        result = Value(f"%v{len(self.lines)}", shape, element)
        self.lines.append(f"  {result.name} = {text} {result.type}")
        return result

    def op(self, name: str, operands: Sequence[Value], shape: Sequence[int], element: str, *attributes: str) -> Value:
        names, types = ", ".join(v.name for v in operands), ", ".join(v.type for v in operands)
        return self._add(
            f"raddle.{name} {names} {{{', '.join(filter(None, attributes))}}} : ({types}) ->", shape, element
        )

    def map(self, name: str, *operands: Value, flags: str = "") -> Value:
        return self._add(
            f"{name} {', '.join(v.name for v in operands)} {flags} :", operands[0].shape, operands[0].element
        )

    def cast(self, value: Value, element: str) -> Value:
        name = "arith.extf" if element == "f32" else "arith.truncf"
        return self._add(f"{name} {value.name} : {value.type} to", value.shape, element)

    def constant(self, number: float, like: Value) -> Value:
        return self._add(f"arith.constant dense<{number:e}> :", like.shape, like.element)

    def broadcast(self, value: Value, like: Value) -> Value:
        return self.op("broadcast", [value], like.shape, value.element)

    def transpose(self, matrix: Value) -> Value:
        return self.op("transpose", [matrix], matrix.shape[::-1], matrix.element, "permutation = array<i64: 1, 0>")

    def finish(self, result: Value) -> str:
        aligned = "{raddle.align = 16}"
        arguments = ", ".join(f"{v.name}: {v.type} {aligned}" for v in self.arguments)
        head = f"func.func @main({arguments}) -> ({result.type} {aligned}) {{"
        return "\n".join([head, *self.lines, f"  return {result.name} : {result.type}", "}", ""])


@dataclass(frozen=True)
class Product:
    """`order` says for each operand whether it is stored as it is (n) or transposed (t); a linear layer is nt."""

    m: int
    n: int
    k: int
    order: str = "nt"
    element: str = "bf16"
    bias_silu: bool = False

    @property
    def name(self) -> str:
        kind = "tf32" if self.element == "f32" else self.element
        return f"{kind} {self.m}x{self.n}x{self.k} {self.order}" + " bias silu" * self.bias_silu

    @property
    def flops(self) -> float:
        return 2 * self.m * self.n * self.k

    def build(self, g: Graph) -> Value:
        shapes = [(self.m, self.k), (self.k, self.n)]
        operands = [
            g.argument(shape, self.element) if order == "n" else g.transpose(g.argument(shape[::-1], self.element))
            for shape, order in zip(shapes, self.order, strict=True)
        ]
        sums = "f32" if self.bias_silu else self.element
        y = g.op("matmul", operands, [self.m, self.n], sums, "tf32" * (self.element == "f32"), *g.pin)
        if not self.bias_silu:
            return y
        y = g.map("arith.addf", y, g.cast(g.broadcast(g.argument([self.n], self.element), y), "f32"))
        denominator = g.map("arith.addf", g.map("math.exp", g.map("arith.negf", y)), g.constant(1, y))
        return g.cast(g.map("arith.divf", y, denominator, flags="fastmath<afn>"), self.element)


@dataclass(frozen=True)
class Fp8Product:
    m: int
    n: int
    k: int
    fast: bool = False

    @property
    def name(self) -> str:
        return f"fp8 {self.m}x{self.n}x{self.k}" + " fast" * self.fast

    @property
    def flops(self) -> float:
        return 2 * self.m * self.n * self.k

    def build(self, g: Graph) -> Value:
        operands = [g.argument([1, self.m, self.k], FP8), g.argument([self.n, self.k], FP8)]
        operands += [g.argument([1, self.m], "f32"), g.argument([self.n], "f32"), g.argument([self.n], "bf16")]
        return g.op("fp8_rowwise_mm", operands, [1, self.m, self.n], "bf16", "fast_accum" * self.fast, *g.pin)


@dataclass(frozen=True)
class Attention:
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    size: int
    causal: bool = False
    # With `causal`, the most keys that a query sees; 0 for all.
    window: int = 0

    @property
    def name(self) -> str:
        kind = "decoding" if self.queries <= 16 else "attention"
        sizes = f"{self.batch}x{self.heads}/{self.key_heads} {self.queries}x{self.keys} d{self.size}"
        return f"{kind} {sizes}" + " causal" * self.causal + f" w{self.window}" * bool(self.window)

    @property
    def flops(self) -> float:
        pairs = self.window * (self.keys - self.window / 2) or self.queries * self.keys / (1 + self.causal)
        return 4 * self.batch * self.heads * pairs * self.size

    def build(self, g: Graph) -> Value:
        query = g.argument([self.batch, self.heads, self.queries, self.size], "bf16")
        cache = [g.argument([self.batch, self.key_heads, self.keys, self.size], "bf16") for _ in "kv"]
        window = f"window = {self.window}" * bool(self.window)
        return g.op("sdpa", [query, *cache], query.shape, "bf16", "causal" * self.causal, window, *g.pin)


@dataclass(frozen=True)
class SparseLinear:
    """A linear layer with a bias, whose square weights are block-sparse."""

    tokens: int
    size: int
    block: int
    sparsity: float

    @property
    def name(self) -> str:
        return f"block-sparse {self.tokens}x{self.size}^2 b{self.block} {self.sparsity:.0%}"

    @property
    def stored(self) -> int:
        return max(round((self.size // self.block) ** 2 * (1 - self.sparsity)), 1)

    @property
    def flops(self) -> float:
        return 2 * self.tokens * self.stored * self.block**2

    def build(self, g: Graph) -> Value:
        operands = [g.argument([self.size, 1], "f16"), g.argument([self.size // self.block + 1], "i32")]
        operands += [g.argument([self.stored], "i32"), g.argument([self.stored, self.block, self.block], "f16")]
        operands += [g.transpose(g.argument([self.tokens, self.size], "f16"))]
        return g.transpose(g.op("addmm_bsr", operands, [self.size, self.tokens], "f16", *g.pin))


@dataclass(frozen=True)
class Rows:
    """softmax, layer_norm, sum or argmax along `dim` of a matrix, or its transpose."""

    op: str
    rows: int
    cols: int
    dim: int = 1
    keepdim: bool = False

    @property
    def name(self) -> str:
        return f"{self.op} {self.rows}x{self.cols}" + " outer" * (self.dim == 0) + " keepdim" * self.keepdim

    @property
    def flops(self) -> float:
        return prod([self.rows, self.cols])

    def build(self, g: Graph) -> Value:
        x = g.argument([self.rows, self.cols], "bf16")
        dims = f"dims = array<i64: {self.dim}>"
        if self.op == "transpose":
            return g.transpose(x)
        if self.op == "softmax":
            return g.op("softmax", [x], x.shape, "bf16", f"dim = {self.dim}", *g.pin)
        if self.op != "layer_norm":
            kept = [
                1 if dim == self.dim else size for dim, size in enumerate(x.shape) if dim != self.dim or self.keepdim
            ]
            element = "i64" if self.op == "argmax" else "bf16"
            return g.op(f"reduce {self.op}", [x], kept, element, dims, "keepdim" * self.keepdim, *g.pin)
        x = g.cast(x, "f32")
        weight, bias = (g.cast(g.broadcast(g.argument([self.cols], "bf16"), x), "f32") for _ in "wb")
        mean = g.op("reduce mean", [x], [self.rows, 1], "f32", dims, "keepdim", *g.pin)
        variance = g.op("reduce var", [x], [self.rows, 1], "f32", dims, "keepdim", "correction = 0.0")
        scale = g.map("math.rsqrt", g.map("arith.addf", variance, g.constant(1e-5, variance)))
        normal = g.map("arith.mulf", g.map("arith.subf", x, g.broadcast(mean, x)), g.broadcast(scale, x))
        return g.cast(g.map("arith.addf", g.map("arith.mulf", normal, weight), bias), "bf16")


@dataclass(frozen=True)
class Model:
    """A whole model of networks.py. It takes all of its `context` at once, or `decodes` the last token of it."""

    family: str
    layers: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    vocabulary: int
    context: int
    decodes: bool = False
    fp8: bool = False

    @property
    def name(self) -> str:
        phase = "decode" if self.decodes else "prefill"
        return f"{self.family} {self.layers} layers {'fp8' if self.fp8 else 'bf16'} {phase} {self.context}"

    @property
    def tokens(self) -> int:
        return 1 if self.decodes else self.context

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def flops(self) -> float:
        """Of the layers' weights."""
        columns = 2 * (self.width + self.key_heads * self.head_size) + self.hidden * (2 + (self.family == "llama"))
        return 2 * self.tokens * self.layers * self.width * columns


Problem = Product | Fp8Product | Attention | SparseLinear | Rows


def graph_of(problem: Problem, schedule: str = "") -> str:
    graph = Graph(schedule)
    return graph.finish(problem.build(graph))


LLAMA_8B = [(6144, 4096), (14336, 4096), (4096, 14336)]
SHAPES = [(4096,) * 3, (8192,) * 3, (1000, 3000, 5008), *((m, n, k) for m in (1, 16, 2048) for n, k in LLAMA_8B)]

PROBLEMS: list[Problem] = [
    *(Product(*shape) for shape in SHAPES),
    *(Product(4096, 4096, 4096, order) for order in ("nn", "tn", "tt")),
    Product(1024, 768, 768),
    Product(128, 4096, 4096),
    Product(4096, 4096, 4096, element="f32"),
    Product(2048, 14336, 4096, bias_silu=True),
    *(Fp8Product(m, n + -n % 16, k) for m, n, k in SHAPES),
    Fp8Product(4096, 4096, 4096, fast=True),
    *(
        Attention(16384 // tokens, 2048 // size, 2048 // size, tokens, tokens, size, causal)
        for size in (64, 128)
        for tokens in (1024, 4096, 8192)
        for causal in (False, True)
    ),
    Attention(1, 32, 8, 4096, 4096, 128, causal=True),
    Attention(4, 8, 8, 4096, 4096, 256, causal=True),
    *(
        Attention(batch, 32, 8, tokens, keys, 128)
        for batch, keys in ((1, 4096), (1, 32768), (16, 4096))
        for tokens in (1, 4, 16)
    ),
    *(SparseLinear(2048, 4096, block, sparsity) for block in (16, 32, 64) for sparsity in (0.5, 0.9)),
    SparseLinear(2048, 4096, 64, 0.99),
    SparseLinear(2048, 1024, 32, 0.8),
    *(Rows(op, 2**26 // cols, cols) for op in ("softmax", "layer_norm") for cols in (1024, 4096, 16384, 131072)),
    *(Rows("sum", 8192, 8192, dim, keepdim) for dim in (0, 1) for keepdim in (False, True)),
    Rows("sum", 1, 2**26, keepdim=True),
    *(Rows("argmax", rows, 128256) for rows in (1, 256)),
]
