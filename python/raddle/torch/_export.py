"""From a model to MLIR, or to a program that needs neither PyTorch nor Python."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from traceback import FrameSummary
from typing import Any

import numpy as np
import numpy.typing as npt
import sympy
import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from raddle import _compiler
from raddle._program import Program
from raddle._report import Report, Shapes, make_report
from raddle.torch import _watch
from raddle.torch._builder import Builder, Value, bytes_of, spell_type
from raddle.torch._errors import Declined
from raddle.torch._importer import Importer, check_tensor, shape_env_of
from raddle.torch._model import Captured, Trace, changed_state, identity_of
from raddle.torch._nodes import (
    LIBRARIES,
    PYTORCH,
    Place,
    constant_of,
    example,
    is_number,
    is_size_arithmetic,
    name_of,
    place_of,
    refuse,
    source_of,
)
from raddle.torch._rehearsal import rehearse
from raddle.torch._signature import declare, define
from raddle.torch._simplify import is_write
from raddle.torch._sizes import formula
from raddle.torch._state import State, preserved
from raddle.torch._step import Model
from raddle.torch._watch import kept_by_squeeze

aten = torch.ops.aten


def export(
    model: Model,
    args: Sequence[Any],
    dynamic_shapes: Any = None,
    target: str | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    tuning: str | os.PathLike[str] | None = None,
) -> Program:
    """Compiles a module or a function, with its weights, to a program with the function `main`. It needs no GPU.

    The arguments are the tensors of `args` and `kwargs`, then those of the model that it changes, such as a cache. The
    results are the tensors that the model returns, then the arguments that it changes, which are written in place.
    """
    return export_functions({"main": Trace(model, args, dynamic_shapes, kwargs or {})}, target, tuning=tuning)


def export_functions(
    functions: Mapping[str, Trace], target: str | None = None, *, tuning: str | os.PathLike[str] | None = None
) -> Program:
    """Like `export`, for several functions. They share their weights, and each takes all tensors that any changes."""
    text, weights, _ = _write(functions, embeds=True)
    return Program(_compiler.build(text, target or _compiler.present_target(), weights=weights, tuning=tuning))


def report(
    model: Model,
    args: Sequence[Any],
    dynamic_shapes: Any = None,
    target: str | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    tuning: str | os.PathLike[str] | None = None,
) -> Report:
    """Reports on what `export` compiles, for the sizes of `args`."""
    text, weights, shapes = _write({"main": Trace(model, args, dynamic_shapes, kwargs or {})}, embeds=True)
    return make_report(text, target or _compiler.present_target(), shapes["main"], tuning=tuning, weights=weights)


def to_mlir(
    model: Model,
    args: Sequence[Any],
    dynamic_shapes: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    weights: bool = True,
) -> str:
    """The text that `export` compiles. Without `weights`, those are further arguments."""
    text, resources, _ = _write({"main": Trace(model, args, dynamic_shapes, kwargs or {})}, embeds=weights)
    if not resources:
        return text
    # A blob starts with its alignment.
    blobs = ",\n".join(f'  {name}: "0x40000000{data.tobytes().hex()}"' for name, data in resources.items())
    return f"{text}\n{{-# dialect_resources: {{ builtin: {{\n{blobs}\n}} }} #-}}\n"


def _write(
    functions: Mapping[str, Trace], embeds: bool
) -> tuple[str, dict[str, npt.NDArray[np.uint8]], dict[str, Shapes]]:
    """The text, the weights, and the shapes that each function was traced with."""
    with preserved([trace.model for trace in functions.values()], _adapt) as state:
        captured = {name: Captured(trace, state) for name, trace in functions.items()}
        changed = changed_state(captured.values())
        weights = _Weights()
        writers = {name: _Function(each, changed, weights if embeds else None) for name, each in captured.items()}
        text = "".join(writer.write(name) for name, writer in writers.items())
        rehearse(list(captured.values()), [tensor for _, tensor in changed.values()], state)
    return text, weights.data, {name: writer.traced_shapes for name, writer in writers.items()}


def _adapt(state: State) -> None:
    if "transformers.cache_utils" in sys.modules:
        from raddle.torch._sliding_cache import count_in_tensors

        count_in_tensors(state)


def _replaced(condition: Any, shape_env: Any) -> Any:
    """With the sizes that turned out to be others. SymPy must not decide it, since the symbols are positive."""
    if isinstance(condition, sympy.And | sympy.Or):
        return condition.func(*(_replaced(part, shape_env) for part in condition.args))
    if not isinstance(condition, sympy.Rel):
        return shape_env.replace(condition)
    left, right = map(shape_env.replace, condition.args)
    return condition.func(left, right, evaluate=not (left - right).free_symbols)


def _holds(condition: Any, ranges: Any) -> bool:
    with suppress(ArithmeticError, AssertionError):
        return bound_sympy(condition, ranges).lower is sympy.true
    return False


class _Weights:
    def __init__(self) -> None:
        self.data: dict[str, npt.NDArray[np.uint8]] = {}
        self._names: dict[object, str] = {}

    def add(self, name: str, tensor: Tensor) -> str:
        if tensor.is_meta:
            raise Declined(f"{name} is on the meta device and has no data")
        if identity_of(tensor) not in self._names:
            key = f"w{len(self.data)}_{re.sub('[^A-Za-z0-9]', '_', name)}"
            self._names[identity_of(tensor)], self.data[key] = key, bytes_of(tensor)
        return self._names[identity_of(tensor)]

    def spell_first_value(self, name: str, tensor: Tensor) -> str:
        """One that repeats an element, as an empty cache does, takes no room."""
        check_tensor(tensor)
        elements = bytes_of(tensor).view(f"u{tensor.itemsize}")
        if (elements != elements[:1]).any():
            content = f"dense_resource<{self.add(name, tensor)}>"
        elif tensor.dtype == torch.bool:
            content = "dense<true>" if elements.any() else "dense<false>"
        else:
            content = f'dense<"0x{elements[:1].tobytes().hex()}">'
        return f"{content} : {spell_type(tensor.dtype, tensor.shape)}"


class _Function:
    def __init__(
        self, captured: Captured, changed: Mapping[object, tuple[str, Tensor]], weights: _Weights | None
    ) -> None:
        self._captured, self._changed, self._weights = captured, changed, weights
        self._shape_env = shape_env_of(captured.graph)
        self._builder = Builder(self._shape_env, self._lacks, may_guard=False)
        self.traced_shapes = self._builder.traced_shapes
        self._importer = Importer(self._builder, self._take_state)
        self._state: dict[object, Value] = {}
        self._arguments: list[Value] = []

    def write(self, name: str) -> str:
        captured, values = self._captured, self._importer.values
        node = captured.graph.output_node()
        self._builder.place = place_of(node)
        try:
            for node in captured.arguments:
                values[node] = self._declare(example(node))
            for identity, (path, tensor) in self._changed.items():
                first = self._weights.spell_first_value(path, tensor) if self._weights and not tensor.is_meta else None
                self._state[identity] = self._declare(tensor, initial_value=first)
            self._relate_sizes()
            for node in captured.graph.nodes:
                self._lower(node)
            for condition, self._builder.place in captured.assumptions.items():
                self._require_assumption(condition)
            for guard in self._shape_env.guards if self._shape_env else ():
                self._require_guard(guard, place_of(node))
            results: list[tuple[Value, dict[str, Any]]] = []
            for node in captured.results:
                results.append((self._result(node), {}))
        except Declined as reason:
            what = {"placeholder": "an argument", "output": "the model"}.get(node.op) or name_of(node)
            raise refuse(place_of(node), what, str(reason)) from None
        written = {self._importer.read(old): self._importer.read(write) for old, write in captured.writes.items()}
        results += [
            (written[old], {"in_place": number}) for number, old in enumerate(self._arguments) if old in written
        ]
        return self._builder.finish(name, results)

    def _declare(self, tensor: Tensor, **attributes: Any) -> Value:
        check_tensor(tensor)
        self._arguments.append(declare(self._builder, tensor.dtype, tensor.shape, **attributes))
        return self._arguments[-1]

    def _take_state(self, node: Node) -> Value:
        name, tensor = self._captured.state[node]
        if identity_of(tensor) not in self._state:
            check_tensor(tensor)
            order = list(range(tensor.ndim))
            if self._weights:
                # A convolution's kernel reads its weight with the channels last.
                if all(user.target is aten.convolution.default and user.args[1] is node for user in node.users):
                    order.append(order.pop(1))
                stored = tensor.permute(order)
                value = self._builder.constant(stored, self._weights.add(name, stored))
            else:
                value = self._declare(tensor)
            self._state[identity_of(tensor)] = value.untranspose(order)
        return self._state[identity_of(tensor)]

    def _lower(self, node: Node) -> None:
        importer = self._importer
        if node.target is aten._assert_scalar.default:
            self._builder.place = place_of(node)
            self._require(
                sympy.sympify(formula(importer.read(source_of(node)) if node.all_input_nodes else node.args[0]))
            )
        elif is_write(node):
            old = importer.read(source_of(node))
            importer.values[node] = importer.read(source_of(node, 1)).to(old.dtype).broadcast(old.shape)
        elif node.op == "call_function" and constant_of(node) is None and not is_size_arithmetic(node):
            importer.lower(node)
            if getattr(node.target, "overloadpacket", None) is aten.squeeze:
                for condition in kept_by_squeeze(example(source_of(node)), *node.args[1:]):
                    self._require(condition)

    def _result(self, node: Node) -> Value:
        value = self._importer.read(node)
        if is_number(node):
            return self._builder.full(
                [], value, torch.float32 if isinstance(value, float | torch.SymFloat) else torch.int64
            )
        if value.dtype == torch.uint8:
            raise Declined(
                "it gives a uint8 result, and an artifact's integers are signed; "
                "return a wider type, or copy the bytes into an argument"
            )
        assert isinstance(value, Value)
        return value

    def _lacks(self, symbol: sympy.Symbol) -> str:
        raise Declined(f"it uses the number {symbol}, which does not follow from the sizes of the arguments")

    def _relate_sizes(self) -> None:
        """Solves for a symbol that occurs only in a size such as 2 * n, and has each call check all relations."""
        b, numbers = self._builder, self._builder.numbers
        for value in self._arguments:
            for dim, size in enumerate(map(formula, value.shape)):
                if isinstance(size, int):
                    continue
                given = b.dim(value.name, value.type, dim)
                for symbol in size.free_symbols - numbers.symbols.keys():
                    factor, rest = size.coeff(symbol), size.subs(symbol, 0)
                    if factor.is_Integer and factor > 0 and size == factor * symbol + rest:
                        multiple = numbers.apply("subi", given, numbers.index(rest))
                        define(b, symbol, numbers.apply("divsi", multiple, numbers.index(factor)))
                if given != numbers.index(size):
                    b.assume(numbers.apply("subi", given, numbers.index(size)), 0, 0)
                if self._captured.minima.get(size) in (1, 2):
                    b.assume(given, self._captured.minima[size], None)

    def _require_guard(self, guard: Any, model: Place) -> None:
        """Has each call check what tracing or lowering assumed of the sizes, such as which way an `if` goes."""
        condition, frame = self._shape_env.replace(guard.expr), guard.sloc.framework_loc
        place = Place(frame.filename, frame.lineno or 0) if isinstance(frame, FrameSummary) else model
        # PyTorch also compares sizes, with each other and with 0 and 1, to choose strides, which a program lacks.
        # Such guards that matter are among the assumptions.
        if place.file.startswith((PYTORCH, _watch.__file__)) and (
            isinstance(condition, sympy.Ne) or self._builder.numbers.bounds(condition).lower is sympy.true
        ):
            return
        self._builder.place = model if place.file.startswith(LIBRARIES) else place
        self._require(condition)

    def _require_assumption(self, condition: Any) -> None:
        if not condition.free_symbols:
            return
        condition = _replaced(condition, self._shape_env)
        ranges = {s: self._shape_env.var_to_range[s] for s in condition.free_symbols}
        widened = {s: ValueRanges(0, r.upper) if r.lower <= 2 else r for s, r in ranges.items()}
        if _holds(condition, widened):
            return
        try:
            self._require(condition)
        except Declined:
            # A call cannot compare floats, but it can refuse the sizes that tracing did not consider.
            if not _holds(condition, ranges):
                raise
            for symbol, bounds in ranges.items():
                least = 2 - _holds(condition, widened | {symbol: ValueRanges(1, bounds.upper)})
                self._builder.assume(self._builder.numbers.index(symbol), least, None)

    def _require(self, condition: Any) -> None:
        b = self._builder
        if isinstance(condition, sympy.And):
            for part in condition.args:
                self._require(part)
        elif isinstance(condition, sympy.Eq):
            b.assume(b.numbers.index(condition.lhs - condition.rhs), 0, 0)
        elif condition is not sympy.true:
            b.assume(b.numbers.margin(condition), 0, None)
