"""Casts, arithmetic, comparisons and activations."""

import math
from collections.abc import Callable
from functools import partial, reduce
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from raddle.torch._builder import UNSIGNED, WIDE, Builder, Operand, Value
from raddle.torch._errors import Declined
from raddle.torch._sizes import formula, is_one, traced
from raddle.torch.lowering.table import lowers


def convert(b: Builder, operand: Operand, dtype: torch.dtype) -> Value:
    return operand.to(dtype) if isinstance(operand, Value) else b.full([], operand, dtype)


def fitting(number: Operand, dtype: torch.dtype) -> Operand:
    """Declines a number that `dtype` cannot hold. As in PyTorch, an unsigned type also accepts negative numbers."""
    if isinstance(number, Value) or dtype == torch.bool or dtype.is_complex or isinstance(formula(number), complex):
        return number
    if dtype.is_floating_point:
        most, known = torch.finfo(dtype).max, formula(number)
        fits = not isinstance(known, int | float) or not most < abs(known) < math.inf
    else:
        most, least = torch.iinfo(dtype).max, torch.iinfo(dtype).min
        fits = _is_int64(number, dtype) or (least or -most) <= number <= most
    if not fits:
        raise Declined(f"{traced(number)} is beyond the range of {dtype}")
    return number


def filling(b: Builder, number: Operand, dtype: torch.dtype) -> Value:
    """Like `fitting`, but the number may also be a 0-d tensor, which each call then checks."""
    if not isinstance(number, Value) or dtype in (number.dtype, torch.bool):
        return convert(b, fitting(number, dtype), dtype)
    if dtype.is_floating_point:
        size = b.map("math.absf", number.to(torch.float32))
        fits = ~(b.compare("gt", size, torch.finfo(dtype).max) & b.compare("lt", size, math.inf))
    else:
        wide, limits = number.to(torch.float32 if number.is_float else torch.int64), torch.iinfo(dtype)
        fits = b.compare("ge", wide, limits.min or -limits.max) & b.compare("le", wide, limits.max)
    return b.check(number, fits, f"a value is beyond the range of {dtype}").to(dtype)


def _is_int64(number: Any, dtype: torch.dtype) -> bool:
    """Such a number needs no guard on its range."""
    return dtype == torch.int64 and isinstance(number, int | torch.SymInt)


def promote(b: Builder, dtype: torch.dtype, *operands: Operand) -> list[Value]:
    """Converts the operands of an op that gives `dtype`. As in PyTorch, a number is not rounded to half first."""
    if not dtype.is_floating_point or dtype in WIDE or all(isinstance(x, Value) and x.dtype == dtype for x in operands):
        return [convert(b, x, dtype) for x in operands]
    return [convert(b, x.to(dtype) if isinstance(x, Value) and x.rank else x, torch.float32) for x in operands]


def _is(number: Operand, wanted: float) -> bool:
    return not isinstance(number, Value) and bool(formula(number) == wanted)


def scaled(x: Value, factor: Any) -> Value:
    return x if _is(factor, 1) else x.widened() * factor


@lowers("view.dtype")
def bitcast(b: Builder, out: Tensor, x: Value, dtype: torch.dtype) -> Value:
    if dtype.itemsize != x.dtype.itemsize or torch.bool in (dtype, x.dtype):
        raise Declined("it changes the width of the elements")
    return x.bitcast(dtype)


# Arithmetic


def _sum(name: str, b: Builder, out: Tensor, x: Operand, y: Operand, alpha: Any = 1) -> Value:
    x, y = promote(b, out.dtype, x, y)
    fitting(alpha, x.widened().dtype)
    return b.arithmetic(name, x, y) if _is(alpha, 1) else b.arithmetic(name, x.widened(), scaled(y, alpha))


def _binary(name: str, b: Builder, out: Tensor, x: Operand, y: Operand) -> Value:
    return b.arithmetic(name, *promote(b, out.dtype, x, y))


def _upstream(op: str, b: Builder, out: Tensor, *operands: Operand) -> Value:
    return b.map(op, *promote(b, out.dtype, *operands))


def _rounding(op: str, b: Builder, out: Tensor, x: Value) -> Value:
    return b.map(op, x) if x.is_float else x


def _has_other_sign(b: Builder, rest: Value, divisor: Value) -> Value:
    differ = b.compare("ne", b.compare("lt", rest, 0), b.compare("lt", divisor, 0))
    return b.compare("ne", rest, 0) & differ


def _divisor(b: Builder, divisor: Operand, dtype: torch.dtype) -> Value:
    """An integer divisor of 0 makes the call fail."""
    y = convert(b, divisor, dtype)
    if y.is_float or (y.uniform is not None and y.uniform % 2 ** (8 * dtype.itemsize)):
        return y
    # An exported program may be called with a size of 0, whatever PyTorch assumes.
    if b.may_guard and isinstance(divisor, torch.SymInt) and dtype.itemsize == 8 and statically_known_true(divisor > 0):
        return y
    return b.check(y, b.compare("ne", y, 0), "integer division by zero")


@lowers("div", "true_divide")
def divide(b: Builder, out: Tensor, top: Operand, bottom: Operand, *, rounding_mode: str | None = None) -> Value:
    x, y = promote(b, out.dtype, top, bottom)
    if rounding_mode is None:
        return x / y
    if not x.is_float:
        y = _divisor(b, bottom, out.dtype)
        return b.map("arith.floordivsi", x, y) if rounding_mode == "floor" and x.dtype not in UNSIGNED else x / y
    if rounding_mode == "trunc":
        # PyTorch rounds the quotient to a half type first, unless the divisor is one number.
        is_number = not isinstance(bottom, Value) or is_one(prod(bottom.shape))
        return b.map("math.trunc", x.widened() / y.widened() if is_number else (x / y).to(out.dtype))
    # Flooring the rounded quotient would be wrong just below a whole number.
    x, y = x.widened(), y.widened()
    rest = b.arithmetic("rem", x, y)
    whole = b.map("math.roundeven", (x - rest) / y)
    floor = b.map("math.copysign", b.where(_has_other_sign(b, rest, y), whole - 1, whole), x / y)
    return b.where(b.compare("eq", y, 0), x / y, floor)


@lowers("fmod")
def fmod(b: Builder, out: Tensor, x: Operand, y: Operand) -> Value:
    return b.arithmetic("rem", convert(b, x, out.dtype), _divisor(b, y, out.dtype))


@lowers("remainder")
def remainder(b: Builder, out: Tensor, x: Operand, y: Operand) -> Value:
    rest, y = fmod(b, out, x, y), convert(b, y, out.dtype)
    return b.where(_has_other_sign(b, rest, y), rest + y, rest)


@lowers("pow")
def power(b: Builder, out: Tensor, base: Operand, exponent: Operand) -> Value:
    x, y = promote(b, out.dtype, base, exponent if out.is_floating_point() else fitting(exponent, out.dtype))
    known = None if isinstance(exponent, Value) else y.uniform
    if known in (1, 2, 3):
        return reduce(Value.__mul__, [x] * int(known))
    if not x.is_float:
        return b.map("math.ipowi", x.to(torch.int64), y.to(torch.int64))
    if known in (0.5, -0.5):
        return b.map("math.sqrt" if known > 0 else "math.rsqrt", x)
    return 1 / x if known == -1 else b.map("math.powf", x, y)


def _bounds_nothing(name: str, bound: Operand, dtype: torch.dtype) -> bool:
    if isinstance(bound, Value) or dtype.is_floating_point or dtype == torch.bool or _is_int64(bound, dtype):
        return bound is None
    return bound is None or bool(bound < torch.iinfo(dtype).min if name == "max" else bound > torch.iinfo(dtype).max)


@lowers("clamp")
def clamp(b: Builder, out: Tensor, x: Value, least: Operand = None, most: Operand = None) -> Value:
    x = x.to(out.dtype)
    for name, bound in (("max", least), ("min", most)):
        if not _bounds_nothing(name, bound, out.dtype):
            x = b.arithmetic(name, x, convert(b, bound if x.is_float else fitting(bound, out.dtype), out.dtype))
    return x


@lowers("where.self")
def where(b: Builder, out: Tensor, condition: Value, yes: Operand, no: Operand) -> Value:
    return b.where(condition.to(torch.bool), convert(b, yes, out.dtype), convert(b, no, out.dtype))


@lowers("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(b: Builder, out: Tensor, x: Value, mask: Value, number: Any) -> Value:
    return where(b, out, mask, filling(b, number, out.dtype), x)


@lowers("threshold.default")
def threshold(b: Builder, out: Tensor, x: Value, bound: Any, number: Any) -> Value:
    is_cut = b.compare("le", x.widened(), fitting(bound, x.widened().dtype))
    return masked_fill(b, out, x, is_cut, number)


def _ignoring_nan(name: str, b: Builder, out: Tensor, x: Value, y: Value) -> Value:
    x, y = promote(b, out.dtype, x, y)
    return b.map(f"arith.{name}numf", x, y) if x.is_float else b.arithmetic(name, x, y)


# Comparisons and bits


def result_type(x: Operand, y: Operand) -> torch.dtype:
    def stand_in(operand: Operand) -> Any:
        if isinstance(operand, Value):
            return torch.empty([1] * operand.rank, dtype=operand.dtype, device="meta")
        return {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(operand), operand)

    return torch.result_type(stand_in(x), stand_in(y))


def _comparison(relation: str, b: Builder, out: Tensor, x: Value, y: Operand) -> Value:
    dtype = result_type(x, y)
    return b.compare(relation, x.to(dtype), convert(b, y, dtype))


def _bitwise(name: str, b: Builder, out: Tensor, x: Operand, y: Operand) -> Value:
    """Serves the logical ops too, whose result is bool."""
    x, y = promote(b, out.dtype, x, y)
    return x & y if name == "and" else b.map(f"arith.{name}i", x, y)


def _shift(left: bool, b: Builder, out: Tensor, x: Operand, y: Operand) -> Value:
    x, y = promote(b, out.dtype, x, y)
    bits = 8 * x.dtype.itemsize
    fits = b.map("arith.cmpi ult,", y, bits, dtype=torch.bool)
    if left or x.dtype in UNSIGNED:
        return b.where(fits, b.map("arith.shli" if left else "arith.shrui", x, y), 0)
    return b.map("arith.shrsi", x, b.where(fits, y, bits - 1))


@lowers("isinf")
def is_infinite(b: Builder, out: Tensor, x: Value) -> Value:
    if not x.is_float:
        return b.full(x.shape, False, torch.bool)
    return b.compare("eq", b.map("math.absf", x.widened()), math.inf)


# Activations


def _times_sigmoid(b: Builder, out: Tensor, factor: Operand, x: Value) -> Value:
    """The division may be 2 ulp off, like the exponential. An exact one would put a call into a GEMM's epilogue."""
    top, bottom = b.align(factor, b.exp(-x, rounded_to=out.dtype) + 1)
    return b.value(f"arith.divf {top.name}, {bottom.name} fastmath<afn> : {x.type}", x.dtype, x.shape)


@lowers("gelu")
def gelu(b: Builder, out: Tensor, x: Value, *, approximate: str = "none") -> Value:
    x = x.widened()
    if approximate == "tanh":
        return x * 0.5 * (b.map("math.tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (b.map("math.erf", x * math.sqrt(0.5)) + 1)


@lowers("elu")
def elu(b: Builder, out: Tensor, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    x = x.widened()
    below = scaled(b.map("math.expm1", scaled(x, input_scale)), alpha * scale)
    return b.where(b.compare("gt", x, 0), scaled(x, scale), below)


lowers("raddle::check")(lambda b, out, x, condition, message: b.check(*b.align(x, condition), message))
lowers("neg")(lambda b, out, x: -x)
lowers("abs")(lambda b, out, x: x if x.dtype in UNSIGNED else b.map("math.absf" if x.is_float else "math.absi", x))
lowers("sign")(lambda b, out, x: b.compare("gt", x, 0).to(x.dtype) - b.compare("lt", x, 0).to(x.dtype))
lowers("reciprocal")(lambda b, out, x: 1 / x.to(out.dtype))
lowers("floor_divide")(partial(divide, rounding_mode="floor"))
lowers("bitwise_not", "logical_not")(lambda b, out, x: ~x.to(out.dtype))
lowers("isnan")(lambda b, out, x: b.compare("ne", x, x))
lowers("hardtanh")(lambda b, out, x, least=-1, most=1: clamp(b, out, x, least, most))
lowers("relu")(lambda b, out, x: b.arithmetic("max", x, 0))
lowers("sigmoid")(lambda b, out, x: _times_sigmoid(b, out, 1, x.to(torch.float32)))
lowers("silu")(lambda b, out, x: _times_sigmoid(b, out, x.widened(), x.widened()))


def _family(lowering: Callable[..., Value], members: dict[str, Any]) -> None:
    for name, parameter in members.items():
        lowers(name)(partial(lowering, parameter))


_FUNCTIONS = """acos acosh asin asinh atan atan2 atanh copysign cos cosh erf erfc exp exp2 expm1 log log10 log1p log2
                rsqrt sin sinh sqrt tan tanh"""

_family(_sum, {"add": "add", "sub": "sub"})
_family(_binary, {"mul": "mul", "maximum": "max", "minimum": "min"})
_family(_upstream, {name: f"math.{name}" for name in _FUNCTIONS.split()})
_family(_rounding, {name: f"math.{name}" for name in ("ceil", "floor", "trunc")} | {"round.default": "math.roundeven"})
_family(_ignoring_nan, {"fmax": "max", "fmin": "min"})
_family(_comparison, {name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")})
_family(_bitwise, {f"{kind}_{name}": name for kind in ("bitwise", "logical") for name in ("and", "or", "xor")})
_family(_shift, {"bitwise_left_shift": True, "__lshift__": True, "bitwise_right_shift": False, "__rshift__": False})
