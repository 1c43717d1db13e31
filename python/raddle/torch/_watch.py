"""Watches a model while `torch.export` traces it, for what the graph would silently leave out."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import sympy
import torch
from torch import SymInt
from torch.fx.experimental.symbolic_shapes import statically_known_true

from raddle.torch._nodes import LIBRARIES, Place
from raddle.torch._sizes import formula

#: Each comparison, and its opposite.
_RELATIONS = {
    "__eq__": (sympy.Eq, sympy.Ne),
    "__ne__": (sympy.Ne, sympy.Eq),
    "__lt__": (sympy.Lt, sympy.Ge),
    "__ge__": (sympy.Ge, sympy.Lt),
    "__gt__": (sympy.Gt, sympy.Le),
    "__le__": (sympy.Le, sympy.Gt),
}
#: What holds if each gives its first operand, and if its second.
_CHOICES = {"__sym_max__": (sympy.Ge, sympy.Le), "__sym_min__": (sympy.Le, sympy.Ge)}
#: The functions of PyTorch by which `if n`, `min` and `max` reach those methods.
_GO_BETWEENS = {"__bool__", "sym_max", "sym_min", "_tensor_min_max"}
#: Code that is typed at a prompt has such a name as "<stdin>", and is the user's.
_NOT_THE_MODELS = (*(start for start in LIBRARIES if start != "<"), "<eval_with_key", "<frozen")


@dataclass(frozen=True)
class Comparison:
    """`gap` stood in `relation` to 0."""

    relation: type[Any]
    gap: Any


def _place_in_model() -> Place | None:
    """Of the call of a watched method, unless a library made it."""
    frame, is_direct = sys._getframe(2), True
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_MODELS):
        frame, is_direct = frame.f_back, frame.f_code.co_name in _GO_BETWEENS
    return Place(frame.f_code.co_filename, frame.f_lineno) if is_direct else None


def _gap(size: SymInt, other: Any) -> Any:
    """An integer with the sign of `size - other`, or None."""
    if isinstance(other, float) and math.isfinite(other):
        return 2 * formula(size) - math.floor(other) - math.ceil(other)
    return formula(size) - formula(other) if isinstance(other, int | SymInt) else None


@contextmanager
def unguarded_comparisons() -> Iterator[dict[Comparison, Place]]:
    """Collects the model's comparisons of sizes that PyTorch decides without a guard, each as it came out.

    PyTorch takes every dynamic size to be at least 2, but a call may bring 0 or 1.
    """
    found: dict[Comparison, Place] = {}

    def watching(name: str) -> Callable[[SymInt, Any], Any]:
        method = getattr(SymInt, name)

        def watched(size: SymInt, other: Any) -> Any:
            result = method(size, other)
            if (place := _place_in_model()) and isinstance(gap := _gap(size, other), sympy.Expr):
                if name in _CHOICES:
                    outcomes = [formula(result) == formula(operand) for operand in (size, other)]
                else:
                    outcomes = [statically_known_true(outcome) for outcome in (result, torch.sym_not(result))]
                for relation, holds in zip((_RELATIONS | _CHOICES)[name], outcomes, strict=True):
                    if holds:
                        found.setdefault(Comparison(relation, gap), place)
            return result

        return watched

    with ExitStack() as patches:
        for name in _RELATIONS | _CHOICES:
            patches.enter_context(patch.object(SymInt, name, watching(name)))
        yield found
