"""Watches a model while `torch.export` traces it, for what the graph would silently leave out."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import sympy
import torch
from torch import SymInt, Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from raddle.torch._nodes import LIBRARIES, Place
from raddle.torch._sizes import formula, traced

#: Each comparison, and its opposite.
_RELATIONS = {
    "__eq__": (sympy.Eq, sympy.Ne),
    "__ne__": (sympy.Ne, sympy.Eq),
    "__lt__": (sympy.Lt, sympy.Ge),
    "__ge__": (sympy.Ge, sympy.Lt),
    "__gt__": (sympy.Gt, sympy.Le),
    "__le__": (sympy.Le, sympy.Gt),
}


@contextmanager
def unguarded_comparisons() -> Iterator[dict[Any, Place]]:
    """Collects the model's comparisons of sizes that PyTorch decides without a guard, each as it came out.

    PyTorch takes every dynamic size to be at least 2, but a call may bring 0 or 1.
    """
    found: dict[Any, Place] = {}

    def watching(name: str) -> Callable[[SymInt, Any], Any]:
        compare = getattr(SymInt, name)

        def watched(size: SymInt, other: Any) -> Any:
            result, frame = compare(size, other), sys._getframe(1)
            if frame.f_code is SymInt.__bool__.__code__:
                frame = sys._getframe(2)
            if frame.f_code.co_filename.startswith(LIBRARIES) or not isinstance(other, int | SymInt):
                return result
            gap = sympy.sympify(formula(size) - formula(other))
            if gap.free_symbols and traced(size) is not None and traced(other) is not None:
                for relation, outcome in zip(_RELATIONS[name], (result, torch.sym_not(result)), strict=True):
                    if statically_known_true(outcome):
                        place = Place(frame.f_code.co_filename, frame.f_lineno)
                        found.setdefault(relation(gap, 0, evaluate=False), place)
            return result

        return watched

    with ExitStack() as patches:
        for name in _RELATIONS:
            patches.enter_context(patch.object(SymInt, name, watching(name)))
        yield found


def _plain_attributes(model: torch.nn.Module) -> dict[str, list[Tensor]]:
    """The tensors that are neither parameters nor buffers, by the attribute that holds them."""
    return {
        f"{prefix}.{name}".lstrip("."): [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]
        for prefix, module in model.named_modules()
        for name, value in vars(module).items()
        if name not in ("_parameters", "_buffers", "_modules")
    }


@contextmanager
def replaced_attributes(model: torch.nn.Module) -> Iterator[dict[str, list[Tensor]]]:
    """Collects the plain attributes that a call of `model` assigns to, with the tensors that they lose."""
    before, lost = _plain_attributes(model), {}

    def compare(*_: Any) -> None:
        after = _plain_attributes(model)
        for name, tensors in before.items():
            if gone := [old for old in tensors if not any(old is new for new in after.get(name, ()))]:
                lost[name] = gone

    with model.register_forward_hook(compare):
        yield lost
