"""Writes one function of the `raddle` dialect as MLIR text."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import sympy
import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false

from raddle._arrays import DTYPE_NAMES
from raddle.torch._compat import unset_fake_temporarily
from raddle.torch._errors import Declined, Place
from raddle.torch._sizes import Arithmetic, Shape, Size, formula, is_one, is_static, same, traced

#: MLIR's integers have no sign, so the ops on a uint8 are chosen by its dtype.
ELEMENTS = {getattr(torch, name): element for element, name in DTYPE_NAMES.items()} | {torch.uint8: "i8"}
UNSIGNED = (torch.bool, torch.uint8)
#: An exponent alone.
E8M0 = torch.float8_e8m0fnu
#: Two e2m1 numbers.
FP4 = torch.float4_e2m1fn_x2
#: Only the ops of `lowering.wide` take these. They enter and leave a function as integers of their size.
WIDE = {torch.float64: "f64", torch.complex64: "i64", E8M0: "i8", FP4: "i8"}

#: A `Value`, or a number that may be symbolic.
Operand: TypeAlias = Any

# The op for floats, for signed integers and for unsigned integers.
_ARITHMETIC = {
    "add": ("addf", "addi", "addi"),
    "sub": ("subf", "subi", "subi"),
    "mul": ("mulf", "muli", "muli"),
    "div": ("divf", "divsi", "divui"),
    "rem": ("remf", "remsi", "remui"),
    "max": ("maximumf", "maxsi", "maxui"),
    "min": ("minimumf", "minsi", "minui"),
}


@lru_cache(maxsize=1024)
def quote(text: str) -> str:
    data = text.encode(errors="surrogateescape")
    return '"' + "".join(chr(c) if 32 <= c < 127 and c not in b'"\\%' else f"\\{c:02X}" for c in data) + '"'


def bytes_of(tensor: torch.Tensor) -> npt.NDArray[np.uint8]:
    with unset_fake_temporarily():
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
        flat.view(tensor.shape).copy_(tensor.detach())
        return flat.view(torch.uint8).numpy()


def _literal(number: Any, dtype: torch.dtype) -> str:
    if dtype == torch.bool:
        return "true" if number else "false"
    if dtype == torch.complex64:
        return str(np.complex64(number).view(np.int64))
    if not dtype.is_floating_point:
        half = 1 << (8 * dtype.itemsize - 1)
        return str((int(number) + half) % (2 * half) - half)
    if dtype == torch.float8_e4m3fn:
        number = np.clip(number, -448, 448)
    with unset_fake_temporarily():
        rounded = torch.tensor(float(number), dtype=torch.float64, device="cpu").to(dtype)
        if math.isfinite(exact := rounded.item()):
            return np.format_float_scientific(exact if dtype in WIDE else np.float32(exact), min_digits=1)
    return f"0x{bytes_of(rounded)[::-1].tobytes().hex().upper()}"


def _attributes(values: dict[str, Any]) -> str:
    """False and None omit an attribute, and a string is written as it is."""

    def spell(value: Any) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, float):
            bits = f"0x{np.float64(value).view(np.uint64):016X} : f64"
            return np.format_float_scientific(value, min_digits=1) if math.isfinite(value) else bits
        if isinstance(value, int):
            return f"{value} : i64"
        return f"array<i64: {', '.join(str(int(item)) for item in value)}>" if value else "array<i64>"

    given = {name: value for name, value in values.items() if value is not None and value is not False}
    items = [name if value is True else f"{name} = {spell(value)}" for name, value in given.items()]
    return f" {{{', '.join(items)}}}" if items else ""


def element_of(dtype: torch.dtype) -> str:
    if element := ELEMENTS.get(dtype) or WIDE.get(dtype):
        return element
    raise Declined(f"kernels have no {dtype}")


def stored_as(dtype: torch.dtype) -> torch.dtype:
    return torch.int8 if dtype in (E8M0, FP4) else torch.int64 if dtype in WIDE else dtype


def spell_type(dtype: torch.dtype, shape: Shape) -> str:
    sizes = (str(formula(size)) if is_static(size) else "?" for size in shape)
    return f"tensor<{'x'.join([*sizes, element_of(dtype)])}>"


def broadcast_shapes(*shapes: Shape) -> list[Size]:
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if is_one(result[dim]) or (not is_one(size) and guard_or_false(result[dim] == 1)):
                result[dim] = size
    return result


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the function. Its operators broadcast, and convert a number to its dtype."""

    builder: "Builder"
    name: str
    dtype: torch.dtype
    shape: tuple[Size, ...]
    #: The number that every element is known to be.
    uniform: Any = None
    #: The value that this one is a reshape of.
    origin: "Value | None" = None
    #: The integers that this value is a conversion of.
    integers: "Value | None" = None
    #: The same numbers in a 16-bit float, from which this value was widened.
    halves: "Value | None" = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> str:
        return spell_type(self.dtype, self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point

    def __add__(self, other: Operand) -> "Value":
        return self.builder.arithmetic("add", self, other)

    def __sub__(self, other: Operand) -> "Value":
        return self.builder.arithmetic("sub", self, other)

    def __mul__(self, other: Operand) -> "Value":
        return self.builder.arithmetic("mul", self, other)

    def __truediv__(self, other: Operand) -> "Value":
        return self.builder.arithmetic("div", self, other)

    def __rsub__(self, other: Operand) -> "Value":
        return self.builder.arithmetic("sub", other, self)

    def __rtruediv__(self, other: Operand) -> "Value":
        return self.builder.arithmetic("div", other, self)

    def __neg__(self) -> "Value":
        return self.builder.map("arith.negf", self) if self.is_float else 0 - self

    def __and__(self, other: "Value") -> "Value":
        for flag, rest in ((self, other), (other, self)):
            if flag.dtype == torch.bool and flag.uniform:
                return rest.broadcast(broadcast_shapes(flag.shape, rest.shape))
        return self.builder.map("arith.andi", self, other)

    def __invert__(self) -> "Value":
        return self.builder.map("arith.xori", self, -1)

    def to(self, dtype: torch.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        if FP4 in (dtype, self.dtype):
            raise Declined(f"PyTorch does not convert {FP4}")
        if dtype == torch.complex64:
            return self.builder.complex(self.to(torch.float32), 0)
        if self.dtype == torch.complex64:
            real, imaginary = (part.to(dtype) for part in self.parts())
            return real + imaginary if dtype == torch.bool else real
        if self.dtype == E8M0:
            bits = self.bitcast(torch.uint8).to(torch.int16) * (1 << 7)
            # The top bit of the mantissa makes 2^-127 of the least exponent, and NaN of the greatest.
            is_end = self.builder.map("arith.cmpi uge,", bits - 1, 254 << 7, dtype=torch.bool)
            return self.builder.where(is_end, bits + (1 << 6), bits).bitcast(torch.bfloat16).to(dtype)
        if dtype == E8M0:
            raise Declined(f"kernels do not round to {dtype}")
        if dtype == torch.bool:
            return self.builder.compare("ne", self, 0)
        widens = dtype.itemsize > self.dtype.itemsize or self.dtype == torch.bool
        if self.is_float and dtype.is_floating_point:
            if torch.float32 not in (dtype, self.dtype):
                return self.to(torch.float32).to(dtype)
            op = "extf" if widens else "truncf"
        elif self.is_float:
            # As in PyTorch, a float that a narrow integer cannot hold wraps.
            if dtype.itemsize < 4:
                return self.to(torch.int32).to(dtype)
            op = "fptosi"
        elif dtype.is_floating_point:
            op = "uitofp" if self.dtype in UNSIGNED else "sitofp"
        elif ELEMENTS.get(dtype) == ELEMENTS[self.dtype]:
            return replace(self, dtype=dtype, uniform=None, origin=None)
        else:
            op = "trunci" if not widens else "extui" if self.dtype in UNSIGNED else "extsi"
        text = f"arith.{op} {self.name} : {self.type} to {spell_type(dtype, self.shape)}"
        result = self.builder.value(text, dtype, self.shape)
        if op == "extf" and self.dtype.itemsize == 2:
            return replace(result, halves=self)
        return replace(result, integers=self) if op.endswith("itofp") else result

    def widened(self) -> "Value":
        """Converts to the type that PyTorch computes in, which is f32 for all narrower floats."""
        return self.to(torch.float32) if self.is_float and self.dtype not in WIDE else self

    def bitcast(self, dtype: torch.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        spelled = spell_type(dtype, self.shape)
        if spelled == self.type:
            return Value(self.builder, self.name, dtype, self.shape)
        return self.builder.value(f"arith.bitcast {self.name} : {self.type} to {spelled}", dtype, self.shape)

    def parts(self) -> tuple["Value", "Value"]:
        """The real and the imaginary part of a complex64."""
        bits = self.bitcast(torch.int64)
        low, high = (x.to(torch.int32) for x in (bits, self.builder.map("arith.shrui", bits, 32)))
        return low.bitcast(torch.float32), high.bitcast(torch.float32)

    def _view(self, op: str, shape: Shape, offsets: str = "", **attributes: Any) -> "Value":
        b = self.builder
        text = f"raddle.{op} {self.name}{offsets}{b.sizes(shape)}{_attributes(attributes)}"
        return b.value(f"{text} : ({self.type}) -> {spell_type(self.dtype, shape)}", self.dtype, shape)

    def reshape(self, shape: Shape) -> "Value":
        if same(self.shape, shape):
            return self
        if self.uniform is not None:
            return self.builder.full(shape, self.uniform, self.dtype)
        if self.origin:
            return self.origin.reshape(shape)
        return replace(self._view("reshape", shape), origin=self, halves=self.halves and self.halves.reshape(shape))

    def with_rank(self, rank: int) -> "Value":
        return self.reshape([1] * (rank - self.rank) + [*self.shape])

    def fit(self, shape: Shape) -> "Value":
        """Rewrites each size as 1 or as in `shape`. Guards may have made different expressions equal."""
        pairs = zip(self.shape, shape[len(shape) - self.rank :], strict=True)
        return self.reshape([new if same([old], [new]) or not guard_or_false(old == 1) else 1 for old, new in pairs])

    def broadcast(self, shape: Shape) -> "Value":
        if self.uniform is not None:
            return self.builder.full(shape, self.uniform, self.dtype)
        fitted = self.fit(shape)
        return fitted if same(fitted.shape, shape) else fitted._view("broadcast", shape)

    def transpose(self, order: Sequence[int]) -> "Value":
        if list(order) == sorted(order):
            return self
        shape = [self.shape[dim] for dim in order]
        result = self.builder.op("transpose", [self], self.dtype, shape, permutation=order)
        return replace(result, halves=self.halves and self.halves.transpose(order))

    def untranspose(self, order: Sequence[int]) -> "Value":
        return self.transpose([order.index(dim) for dim in range(self.rank)])

    def slice(self, dim: int, start: Size, size: Size, step: int = 1) -> "Value":
        if same([start, size], [0, self.shape[dim]]) and step == 1:
            return self
        offset = str(formula(start)) if is_static(start) else self.builder.index(start)
        offsets = ", ".join(put(["0"] * self.rank, dim, offset))
        steps = put([1] * self.rank, dim, step) if step != 1 else None
        return self._view("slice", put(self.shape, dim, size), f"[{offsets}]", steps=steps)

    def pad(self, low: Sequence[int], shape: Shape, fill: Any) -> "Value":
        if same(self.shape, shape):
            return self
        number = _literal(fill, self.dtype) + ("" if self.dtype == torch.bool else f" : {element_of(self.dtype)}")
        return self._view("pad", shape, low=low if any(low) else None, fill=number)


def put(items: Sequence[Any], position: int, item: Any) -> list[Any]:
    return [*items[:position], item, *items[position + 1 :]]


class Builder:
    """Writes equal ops only once, and omits the ops that no result needs."""

    def __init__(self, shape_env: Any, fetch: Callable[[sympy.Symbol], str], may_guard: bool) -> None:
        """`fetch` provides the value of a symbol that is not a size of any argument."""
        self.numbers = Arithmetic(self.emit, shape_env, fetch)
        self.may_guard = may_guard
        #: The source location of the ops that are written next.
        self.place = Place()
        #: The shape of each argument while tracing, where that is known.
        self.traced_shapes: list[Sequence[int | None] | None] = []
        self._arguments: list[tuple[str, dict[str, Any]]] = []
        self._names: dict[str, str] = {}
        self._lines: list[tuple[str, str, Place]] = []

    def emit(self, text: str, results: int = 1) -> str:
        if text not in self._names:
            name = self._names[text] = f"%{len(self._lines)}" if results else ""
            self._lines.append((name, f"{name}:{results} = {text}" if results > 1 else f"{name} = {text}", self.place))
        return self._names[text]

    def value(self, text: str, dtype: torch.dtype, shape: Shape) -> Value:
        return Value(self, self.emit(text), dtype, tuple(shape))

    def op(self, name: str, operands: Sequence[Value], dtype: torch.dtype, shape: Shape, /, **attributes: Any) -> Value:
        """An op of the `raddle` dialect. Each `{}` in `name` stands for an operand; the rest of them follow it."""
        names = [operand.name for operand in operands]
        head = f"{name.format(*names)} {', '.join(names[name.count('{}') :])}".rstrip()
        types = f"({', '.join(operand.type for operand in operands)}) -> {spell_type(dtype, shape)}"
        return self.value(f"raddle.{head}{_attributes(attributes)} : {types}", dtype, shape)

    def ops(
        self, head: str, operands: Sequence[Value], results: Sequence[tuple[torch.dtype, Shape]], **attributes: Any
    ) -> list[Value]:
        """An op with several results. `head` is its name and what follows that."""
        types = ", ".join(operand.type for operand in operands), ", ".join(spell_type(*each) for each in results)
        name = self.emit(f"raddle.{head}{_attributes(attributes)} : ({types[0]}) -> ({types[1]})", len(results))
        return [Value(self, f"{name}#{number}", dtype, tuple(shape)) for number, (dtype, shape) in enumerate(results)]

    def specialize(self, *sizes: Size) -> None:
        """Adds guards that make these sizes static, because a kernel gains much from knowing them."""
        for size in sizes:
            if self.may_guard and not is_static(size) and size.node.has_hint():
                int(size)

    @contextmanager
    def watching(self) -> Iterator[list[str]]:
        """Afterwards, the list has the text of each op that was written meanwhile."""
        first, written = len(self._lines), list[str]()
        yield written
        written += (text for _, text, _ in self._lines[first:])

    # Sizes

    def index(self, size: Size) -> str:
        return self.numbers.index(formula(size))

    def dim(self, tensor: str, spelled_type: str, dim: int) -> str:
        return self.emit(f"tensor.dim {tensor}, {self.index(dim)} : {spelled_type}")

    def _dynamic(self, shape: Shape) -> str:
        return ", ".join(self.index(size) for size in shape if not is_static(size))

    def sizes(self, shape: Shape) -> str:
        dynamic = self._dynamic(shape)
        return dynamic and f" sizes({dynamic})"

    def assume(self, index: str, least: int | None, most: int | None, message: str | None = None) -> None:
        attributes = _attributes({"min": least, "max": most, "message": message and quote(message)})
        self.emit(f"raddle.assume {index}{attributes}", results=0)

    # Tensors from numbers

    def splat(self, scalar: str, dtype: torch.dtype, shape: Shape) -> Value:
        dynamic = self._dynamic(shape)
        sizes = dynamic and f"[{dynamic}]"
        return self.value(f"tensor.splat {scalar}{sizes} : {spell_type(dtype, shape)}", dtype, shape)

    def full(self, shape: Shape, number: Any, dtype: torch.dtype) -> Value:
        known, spelled = formula(number), spell_type(dtype, shape)
        if isinstance(known, complex) and not dtype.is_complex:
            raise Declined("it mixes a complex number with real ones")
        if isinstance(known, sympy.Basic):
            if isinstance(number, torch.SymFloat) and dtype in WIDE:
                raise Declined("kernels receive a Python float as an f32")
            if isinstance(number, torch.SymFloat) and dtype.is_floating_point:
                scalar = self.emit(f"arith.truncf {self.numbers.real(known)} : f64 to f32")
                return self.splat(scalar, torch.float32, shape).to(dtype)
            return self.splat(self.numbers.integer(known), torch.int64, shape).to(dtype)
        literal = _literal(known, dtype)
        if all(map(is_static, shape)):
            result = self.value(f"arith.constant dense<{literal}> : {spelled}", dtype, shape)
        else:
            suffix = "" if dtype == torch.bool else f" : {element_of(dtype)}"
            result = self.splat(self.emit(f"arith.constant {literal}{suffix}"), dtype, shape)
        return replace(result, uniform=known)

    def iota(self, shape: Shape, dim: int) -> Value:
        text = f"raddle.iota{self.sizes(shape)}{_attributes({'dim': dim})} : {spell_type(torch.int64, shape)}"
        return self.value(text, torch.int64, shape)

    def constant(self, data: torch.Tensor, resource: str | None = None) -> Value:
        """The data is written inline, unless `resource` names it."""
        spelled = spell_type(stored_as(data.dtype), data.shape)
        if data.numel() == 0:
            return self.full(data.shape, 0, data.dtype)
        if resource:
            content = f"dense_resource<{resource}>"
        elif data.dtype == torch.bool:
            content = f"dense<{bytes_of(data).astype(bool).reshape(data.shape).tolist()}>".lower()
        else:
            content = f'dense<"0x{bytes_of(data).tobytes().hex()}">'
        return self.value(f"arith.constant {content} : {spelled}", stored_as(data.dtype), data.shape).bitcast(
            data.dtype
        )

    # Pointwise ops

    def align(self, *operands: Operand, shape: Shape = ()) -> list[Value]:
        """Broadcasts all operands to one shape. Numbers get the dtype of the first value."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        shape = broadcast_shapes(shape, *(value.shape for value in values))
        return [x.broadcast(shape) if isinstance(x, Value) else self.full(shape, x, values[0].dtype) for x in operands]

    def map(self, op: str, *operands: Operand, dtype: torch.dtype | None = None) -> Value:
        values = self.align(*operands)
        names = ", ".join(value.name for value in values)
        return self.value(f"{op} {names} : {values[0].type}", dtype or values[0].dtype, values[0].shape)

    def complex(self, real: Value, imaginary: Operand) -> Value:
        low, high = (x.bitcast(torch.int32).to(torch.int64) for x in self.align(real, imaginary))
        bits = self.map("arith.ori", self.map("arith.andi", low, 2**32 - 1), self.map("arith.shli", high, 32))
        return bits.bitcast(torch.complex64)

    def exp(self, x: Value, *, rounded_to: torch.dtype) -> Value:
        """Uses the fast approximation unless the result stays in f32."""
        flags = "" if rounded_to == torch.float32 else " fastmath<afn>"
        return self.value(f"math.exp {x.name}{flags} : {x.type}", x.dtype, x.shape)

    def arithmetic(self, name: str, left: Operand, right: Operand) -> Value:
        x, y = self.align(left, right)
        # Adding 0.0 is not an identity, because it turns -0.0 into 0.0.
        neutral = {"mul": 1, "div": 1} if x.is_float else {"mul": 1, "div": 1, "add": 0}
        if name in neutral and y.uniform == neutral[name]:
            return x
        if x.dtype == torch.bool and name == "add":
            name = "max"
        return self.map(f"arith.{_ARITHMETIC[name][0 if x.is_float else 1 + (x.dtype in UNSIGNED)]}", x, y)

    def compare(self, relation: str, left: Operand, right: Operand) -> Value:
        """`relation` is eq, ne, lt, le, gt or ge."""
        left, right = self.align(left, right)
        if left.is_float:
            op = f"cmpf {'u' if relation == 'ne' else 'o'}{relation}"
        else:
            op = f"cmpi {'' if relation in ('eq', 'ne') else 'u' if left.dtype in UNSIGNED else 's'}{relation}"
        return self.map(f"arith.{op},", left, right, dtype=torch.bool)

    def where(self, condition: Value, yes: Operand, no: Operand) -> Value:
        options = yes, no = self.align(yes, no, shape=condition.shape)
        if condition.uniform is not None:
            return options[not condition.uniform]
        condition = condition.broadcast(yes.shape)
        text = f"arith.select {condition.name}, {yes.name}, {no.name} : {condition.type}, {yes.type}"
        return self.value(text, yes.dtype, yes.shape)

    def check(self, value: Value, condition: Value, message: str) -> Value:
        """Returns `value`, and makes the call fail if any element of `condition` is false."""
        return self.op("check", [value, condition], value.dtype, value.shape, message=quote(message))

    # The function

    def argument(self, spelled_type: str, traced_shape: Sequence[int | None] | None, **attributes: Any) -> str:
        self.traced_shapes.append(traced_shape)
        name = f"%arg{len(self._arguments)}"
        self._arguments.append((f"{name}: {spelled_type}", attributes))
        return name

    def declare(self, dtype: torch.dtype, shape: Shape, **attributes: Any) -> Value:
        """Adds a tensor argument. The first size that is a symbol defines that symbol."""
        spelled = spell_type(stored_as(dtype), shape)
        name = self.argument(spelled, [*map(traced, shape)], **attributes)
        for dim, size in enumerate(map(formula, shape)):
            if isinstance(size, sympy.Symbol) and size not in self.numbers.symbols:
                self.define(size, self.dim(name, spelled, dim))
        return Value(self, name, stored_as(dtype), tuple(shape)).bitcast(dtype)

    def define(self, symbol: sympy.Symbol, index: str) -> None:
        self.numbers.symbols[symbol], bounds = index, self.numbers.bounds(symbol)
        # PyTorch assumes that every size is at least 2, but an exported program also runs on sizes 0 and 1.
        least = int(bounds.lower) if bounds.lower > 2 else None
        most = int(bounds.upper) if bounds.upper < 2**62 else None
        if least is not None or most is not None:
            self.assume(index, least, most)

    def finish(self, name: str, results: Sequence[tuple[Value, dict[str, Any]]], promises: bool = True) -> str:
        """Each result comes with its attributes. Without `promises`, the arguments get no `raddle.align`."""
        results = [(value.bitcast(stored_as(value.dtype)), attributes) for value, attributes in results]
        dropped = {} if promises else {"align": None}
        arguments = ", ".join(text + _raddle_attributes(attributes | dropped) for text, attributes in self._arguments)
        needed = {"", *(value.name.partition("#")[0] for value, _ in results)}
        body = []
        for result, text, place in reversed(self._lines):
            if result in needed:
                needed.update(re.findall(r"%\d+", text))
                body.append(f"  {text.removeprefix(' = ')}{_location(place)}\n")
        declared = ", ".join(value.type + _raddle_attributes(attributes) for value, attributes in results)
        names, types = (", ".join(getattr(value, field) for value, _ in results) for field in ("name", "type"))
        symbol = name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else quote(name)
        head = f"func.func @{symbol}({arguments}) -> ({declared}) {{\n"
        return f"{head}{''.join(reversed(body))}  return{names and f' {names} : {types}'}\n}}\n"


def _location(place: Place) -> str:
    line = f"{quote(place.file)}:{place.line}:1"
    if not place.line:
        return ""
    return f" loc({quote(place.module)}({line}))" if place.module else f" loc({line})"


def _raddle_attributes(attributes: dict[str, Any]) -> str:
    return _attributes({f"raddle.{name}": value for name, value in attributes.items()})
