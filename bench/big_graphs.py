"""Graphs of about any number of ops, in the shapes that tempt a compiler into quadratic time or deep recursion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce


def tensor(*sizes: int | str, element: str = "f16") -> str:
    return f"tensor<{'x'.join([*map(str, sizes), element])}>"


class Graph:
    def __init__(self) -> None:
        self.arguments: list[str] = []
        self.lines: list[str] = []
        self.types: dict[str, str] = {}

    def argument(self, type_: str) -> str:
        name = f"%a{len(self.arguments)}"
        self.arguments.append(f"{name}: {type_} {{raddle.align = 16}}")
        self.types[name] = type_
        return name

    def add(self, text: str, type_: str) -> str:
        name = f"%{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        self.types[name] = type_
        return name

    def pointwise(self, op: str, *operands: str) -> str:
        type_ = self.types[operands[0]]
        return self.add(f"{op} {', '.join(operands)} : {type_}", type_)

    def op(self, name: str, operands: Sequence[str], type_: str, rest: str = "") -> str:
        types = ", ".join(map(self.types.__getitem__, operands))
        return self.add(f"raddle.{name} {', '.join(operands)}{rest} : ({types}) -> {type_}", type_)

    def finish(self, *results: str) -> str:
        types = [self.types[result] for result in results]
        declared = ", ".join(f"{type_} {{raddle.align = 16}}" for type_ in types)
        head = f"func.func @main({', '.join(self.arguments)}) -> ({declared}) {{"
        return "\n".join([head, *self.lines, f"return {', '.join(results)} : {', '.join(types)}", "}\n"])


def chain(ops: int) -> str:
    g = Graph()
    x = first = g.argument(tensor(64, 64))
    for _ in range(ops // 2):
        x = g.pointwise("arith.subf", first, g.pointwise("math.absf", x))
    return g.finish(x)


def layers(ops: int, tokens: int | str = 64) -> str:
    """Each has attention, a norm and a gated product, and weights of its own."""
    g = Graph()
    flat, split, heads = tensor(tokens, 64), tensor(tokens, 2, 32), tensor(2, tokens, 32)
    x = g.argument(flat)
    zero = g.add("arith.constant 0 : index", "index")
    swap = " {permutation = array<i64: 1, 0, 2>}"

    def linear(x: str) -> str:
        return g.op("matmul", [x, g.argument(tensor(64, 64))], flat)

    while len(g.lines) < ops:
        sizes = f" sizes({g.add(f'tensor.dim {x}, {zero} : {flat}', 'index')})" if tokens == "?" else ""
        qkv = [g.op("transpose", [g.op("reshape", [linear(x)], split, sizes)], heads, swap) for _ in range(3)]
        attended = g.op("transpose", [g.op("sdpa", qkv, heads, " {causal}")], split, swap)
        x = g.pointwise("arith.addf", x, linear(g.op("reshape", [attended], flat, sizes)))
        mean = g.op("reduce mean", [x], tensor(tokens, 1), " {dims = array<i64: 1>, keepdim}")
        x = g.pointwise("arith.subf", x, g.op("broadcast", [mean], flat, sizes))
        x = g.pointwise("arith.mulf", linear(x), g.pointwise("math.tanh", linear(x)))
    return g.finish(x)


def fan_out(ops: int) -> str:
    """One tensor has half of the ops as readers."""
    g = Graph()
    x = g.pointwise("math.absf", g.argument(tensor(64, 64)))
    products = [g.pointwise("arith.mulf", x, g.argument(tensor(64, 64))) for _ in range(ops // 2)]
    return g.finish(reduce(partial(g.pointwise, "arith.addf"), products))


def results(ops: int) -> str:
    g = Graph()
    return g.finish(*(g.pointwise("math.absf", g.argument(tensor(64, 64))) for _ in range(ops)))


def concat(ops: int) -> str:
    g = Graph()
    parts = [g.pointwise("math.absf", g.argument(tensor(1, 64))) for _ in range(ops)]
    return g.finish(g.op("concat", parts, tensor(ops, 64), " {dim = 0 : i64}"))


def views(ops: int) -> str:
    """Each reshape undoes no transpose, so the index grows with every pair."""
    g = Graph()
    x = g.argument(tensor(6, 35))
    for _ in range(ops // 2):
        x = g.op("reshape", [g.op("transpose", [x], tensor(35, 6), " {permutation = array<i64: 1, 0>}")], tensor(6, 35))
    return g.finish(x)


def updates(ops: int) -> str:
    """Of one cache, in place."""
    g = Graph()
    types = tensor(1, 64), tensor(512, 64), tensor(1, 1, element="i64")
    cache, at = map(g.argument, types[1:])
    for _ in range(ops // 2):
        row = g.pointwise("math.absf", g.argument(types[0]))
        scatter = f"raddle.scatter {row} into {cache}[{at}] {{dims = array<i64: 0>}}"
        cache = g.add(f"{scatter} : ({', '.join(types)}) -> {types[1]}", types[1])
    return g.finish(cache).replace("{raddle.align = 16}) {", "{raddle.in_place = 0}) {")


def caches(ops: int) -> str:
    """Each is changed once, in place."""
    g = Graph()
    text = g.finish(*(g.pointwise("math.absf", g.argument(tensor(64, 64))) for _ in range(ops)))
    head, _, rest = text.partition(") -> (")
    first, *others = rest.split("raddle.align = 16")
    return f"{head}) -> ({first}" + "".join(f"raddle.in_place = {n}{part}" for n, part in enumerate(others))


GRAPHS: dict[str, Callable[[int], str]] = {
    "pointwise chain": chain,
    "layers": layers,
    "dynamic layers": partial(layers, tokens="?"),
    "fan-out": fan_out,
    "arguments and results": results,
    "wide concat": concat,
    "chain of views": views,
    "updates in place": updates,
    "results in place": caches,
}
