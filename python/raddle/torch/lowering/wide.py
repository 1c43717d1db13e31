"""Ops on float64 and complex64, in which models compute their rotary tables, and on the types of MX formats.

Only the ops that are listed here take these types. A complex number is an i64 with the bits of its two parts.
"""

from collections.abc import Collection
from functools import partial
from typing import Any

import torch
from torch import Tensor

from raddle.torch._builder import E8M0, FP4, Builder, Operand, Value
from raddle.torch._errors import Declined
from raddle.torch._sizes import formula
from raddle.torch.lowering.pointwise import convert
from raddle.torch.lowering.table import Lowering, find, lowers

#: These compute nothing, so their ordinary lowerings serve both types.
_MOVES = """_to_copy alias cat clone convert_element_type copy detach embedding expand flip full full_like gather index
    index_select lift_fresh_copy permute repeat select slice split_with_sizes squeeze unsqueeze view.default where"""
_FOR_DOUBLES = """abs add arange atan ceil clamp cos div.Scalar div.Tensor eq exp exp2 floor ge gt le log log10 log2 lt
    maximum minimum mul ne neg pow reciprocal rsqrt sin sqrt sub tan tanh trunc"""
_FOR_MX = """_scaled_mm _scaled_mm_v2 _to_copy alias clone convert_element_type detach expand permute select slice
    squeeze unsqueeze view"""
_ONLY_COMPLEX = "_conj complex conj_physical polar view_as_complex view_as_real"


def _parts(b: Builder, z: Operand) -> tuple[Value, Value]:
    return convert(b, z, torch.complex64).parts()


@lowers("view_as_complex")
def from_pairs(b: Builder, out: Tensor, x: Value) -> Value:
    return b.complex(*(x.slice(x.rank - 1, part, 1) for part in (0, 1)))


@lowers("view_as_real")
def to_pairs(b: Builder, out: Tensor, z: Value) -> Value:
    return b.op("concat", z.reshape([*z.shape, 1]).parts(), out.dtype, out.shape, dim=z.rank)


@lowers("polar")
def polar(b: Builder, out: Tensor, size: Value, angle: Value) -> Value:
    return b.complex(size * b.map("math.cos", angle), size * b.map("math.sin", angle))


@lowers("_conj", "conj_physical")
def conjugate(b: Builder, out: Tensor, z: Value) -> Value:
    if not z.dtype.is_complex:
        return z
    real, imaginary = z.parts()
    return b.complex(real, -imaginary)


lowers("complex.default")(lambda b, out, real, imaginary: b.complex(real, imaginary))


def _sum(name: str, b: Builder, out: Tensor, x: Operand, y: Operand, alpha: Any = 1) -> Value:
    y = y if formula(alpha) == 1 else _product(b, out, y, alpha)
    return b.complex(*map(partial(b.arithmetic, name), _parts(b, x), _parts(b, y)))


def _product(b: Builder, out: Tensor, x: Operand, y: Operand) -> Value:
    (p, q), (r, s) = _parts(b, x), _parts(b, y)
    return b.complex(p * r - q * s, p * s + q * r)


def _exponential(b: Builder, out: Tensor, z: Value) -> Value:
    real, imaginary = z.parts()
    return polar(b, out, b.map("math.exp", real), imaginary)


_FOR_COMPLEX: dict[str, Lowering] = {
    "add": partial(_sum, "add"),
    "sub": partial(_sum, "sub"),
    "mul": _product,
    "neg": lambda b, out, z: b.complex(*(-part for part in z.parts())),
    "exp": _exponential,
}


def find_for(op: Any, wide: Collection[torch.dtype]) -> Lowering:
    """The lowering of an op that has one for ordinary types, if its operands or results have the `wide` ones."""
    name, is_complex = op.overloadpacket.__name__, torch.complex64 in wide
    if is_complex and name in _FOR_COMPLEX:
        return _FOR_COMPLEX[name]
    allowed = _FOR_MX if E8M0 in wide or FP4 in wide else f"{_MOVES} {_ONLY_COMPLEX if is_complex else _FOR_DOUBLES}"
    if not {name, op.__name__}.intersection(allowed.split()) or not (rule := find(op)):
        raise Declined(f"its kernels have no {min(wide, key=str)}")
    return rule
