"""Exports a model to MLIR, or to a program that needs neither PyTorch nor Python."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import numpy.typing as npt
import sympy
import torch
from torch import Tensor
from torch.fx import Node

from raddle import _compiler
from raddle._arrays import ALIGNMENT
from raddle._program import Program
from raddle._report import Report, Shapes, make_report
from raddle.torch._builder import Builder, Value, bytes_of, quote, spell_type
from raddle.torch._errors import Declined, name_of, place_of, refuse
from raddle.torch._importer import Importer, check_tensor, shape_env_of
from raddle.torch._model import Captured, Trace, changed_state, identity_of
from raddle.torch._names import Distinct
from raddle.torch._nodes import computes_size, constant_of, example, is_number, source_of
from raddle.torch._random import SEED
from raddle.torch._rehearsal import Rehearsal
from raddle.torch._size_checks import SizeChecks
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
    batch_invariant: bool = False,
) -> Program:
    """Compiles a module or a function, with its weights, to a program with the function `main`. It needs no GPU.

    The arguments are the tensors of `args` and `kwargs`, then those of the model that it changes, such as a cache. The
    results are the tensors that the model returns, then the arguments that it changes, which are written in place.
    """
    functions = {"main": Trace(model, args, dynamic_shapes, kwargs or {})}
    return export_functions(functions, target, tuning=tuning, batch_invariant=batch_invariant)


def export_functions(
    functions: Mapping[str, Trace],
    target: str | None = None,
    *,
    tuning: str | os.PathLike[str] | None = None,
    batch_invariant: bool = False,
) -> Program:
    """Exports several functions. They share the weights, and each takes every tensor that any of them changes."""
    weights = _Weights()
    text, _ = _write(functions, weights)
    return Program(_compiler.build(text, target, weights=weights.data, tuning=tuning, batch_invariant=batch_invariant))


def report(
    model: Model,
    args: Sequence[Any],
    dynamic_shapes: Any = None,
    target: str | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    tuning: str | os.PathLike[str] | None = None,
    batch_invariant: bool = False,
) -> Report:
    """Reports on what `export` compiles, for the sizes of `args`. The model may be on the meta device."""
    weights = _Weights(needs_data=False)
    text, shapes = _write({"main": Trace(model, args, dynamic_shapes, kwargs or {})}, weights)
    return make_report(
        text, target, shapes["main"], tuning=tuning, weights=weights.data, batch_invariant=batch_invariant
    )


def to_mlir(
    model: Model,
    args: Sequence[Any],
    dynamic_shapes: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    weights: bool = True,
) -> str:
    """Returns the MLIR text that `export` compiles. With `weights=False`, the weights are extra arguments."""
    resources = _Weights()
    text, _ = _write({"main": Trace(model, args, dynamic_shapes, kwargs or {})}, resources if weights else None)
    if not resources.data:
        return text
    # A blob starts with its alignment.
    blobs = ",\n".join(f'  {name}: "0x40000000{data.tobytes().hex()}"' for name, data in resources.data.items())
    return f"{text}\n{{-# dialect_resources: {{ builtin: {{\n{blobs}\n}} }} #-}}\n"


def _write(functions: Mapping[str, Trace], weights: "_Weights | None") -> tuple[str, dict[str, Shapes]]:
    """Returns the text and each function's traced shapes. If `weights` is None, the weights become arguments."""
    with preserved([trace.model for trace in functions.values()], _adapt) as state:
        captured = {name: Captured(trace, state) for name, trace in functions.items()}
        changed = changed_state(captured.values())
        draws = any(each.graph.find_nodes(op="call_function", target=SEED) for each in captured.values())
        seed = SEED(torch.device("cpu")) if draws else None
        writers = {name: _Function(each, changed, weights, seed) for name, each in captured.items()}
        text = "".join(writer.write(name) for name, writer in writers.items())
        Rehearsal([tensor for _, tensor in changed.values()], state).run(list(captured.values()))
    return text, {name: writer.traced_shapes for name, writer in writers.items()}


def _adapt(state: State) -> AbstractContextManager[None]:
    if not state.slots(getattr(sys.modules.get("transformers.cache_utils"), "StaticSlidingWindowLayer", ())):
        return nullcontext()
    from raddle.torch._sliding_cache import counting_in_tensors

    return counting_in_tensors(state)


class _Weights:
    def __init__(self, needs_data: bool = True) -> None:
        self.needs_data = needs_data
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
        """A tensor whose elements are all equal, such as an empty KV cache, is stored as one element."""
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
        self,
        captured: Captured,
        changed: Mapping[object, tuple[str, Tensor]],
        weights: _Weights | None,
        seed: Tensor | None,
    ) -> None:
        """`seed` is the first value of the random state, if any function draws random numbers."""
        self._captured, self._changed, self._weights, self._seed = captured, changed, weights, seed
        self._shape_env = shape_env_of(captured.graph)
        self._builder = Builder(self._shape_env, self._lacks, may_guard=False)
        self.traced_shapes = self._builder.traced_shapes
        self._importer = Importer(self._builder, self._take_state)
        self._checks = SizeChecks(self._builder, self._shape_env)
        self._state: dict[object, Value] = {}
        self._arguments: list[Value] = []
        self._names: list[str] = []
        self._distinct = Distinct()

    def write(self, name: str) -> str:
        captured, values = self._captured, self._importer.values
        node = captured.graph.output_node()
        self._builder.place = place_of(node)
        try:
            for node, label in zip(captured.arguments, captured.argument_names, strict=True):
                values[node] = self._declare(label, example(node))
            for identity, (path, tensor) in self._changed.items():
                self._state[identity] = self._declare_state(path, tensor)
            advanced = self._take_seed()
            self._checks.relate(self._arguments, captured.minima)
            for node in captured.graph.nodes:
                self._lower(node)
            for condition, self._builder.place in captured.assumptions.items():
                self._checks.require_assumption(condition)
            for guard in self._shape_env.guards if self._shape_env else ():
                self._checks.require_guard(guard, place_of(node))
            results: list[tuple[Value, dict[str, Any]]] = []
            distinct = Distinct(self._names)
            for node, label in zip(captured.results, captured.result_names, strict=True):
                results.append((self._result(node), {"name": quote(distinct(label))}))
        except Declined as reason:
            what = {"placeholder": "an argument", "output": "the model"}.get(node.op) or name_of(node)
            raise refuse(place_of(node), what, str(reason)) from None
        written = {self._importer.read(old): self._importer.read(write) for old, write in captured.writes.items()}
        written |= advanced
        results += [
            (written[old], {"in_place": number, "name": quote(self._names[number])})
            for number, old in enumerate(self._arguments)
            if old in written
        ]
        return self._builder.finish(name, results)

    def _declare(self, name: str, tensor: Tensor, **attributes: Any) -> Value:
        check_tensor(tensor)
        self._names.append(self._distinct(name))
        attributes["name"] = quote(self._names[-1])
        self._arguments.append(self._builder.declare(tensor.dtype, tensor.shape, **attributes))
        return self._arguments[-1]

    def _declare_state(self, path: str, tensor: Tensor) -> Value:
        first = self._weights.spell_first_value(path, tensor) if self._weights and not tensor.is_meta else None
        return self._declare(path, tensor, initial_value=first)

    def _take_seed(self) -> dict[Value, Value]:
        """Declares the random state, and gives its next value if this function draws from it."""
        if self._seed is None:
            return {}
        seed, b = self._declare_state("seed", self._seed), self._builder
        draws = self._captured.graph.find_nodes(op="call_function", target=SEED)
        self._importer.values |= dict.fromkeys(draws, seed)
        return {seed: b.op("random", b.align(seed, -1), torch.int64, ())} if draws else {}

    def _take_state(self, node: Node) -> Value:
        (name, tensor), weights = self._captured.state[node], self._weights
        if identity_of(tensor) not in self._state:
            check_tensor(tensor, may_be_wide=weights is not None)
            order = list(range(tensor.ndim))
            # The implicit GEMM of a convolution reads its weight with the channels last.
            if weights and all(user.target is aten.convolution.default and user.args[1] is node for user in node.users):
                order.append(order.pop(1))
            stored = tensor.permute(order)
            if weights and (weights.needs_data or not tensor.is_meta):
                value = self._builder.constant(stored, weights.add(name, stored))
            else:
                value = self._builder.declare(stored.dtype, stored.shape, align=ALIGNMENT if weights else None)
            self._state[identity_of(tensor)] = value.untranspose(order)
        return self._state[identity_of(tensor)]

    def _lower(self, node: Node) -> None:
        importer = self._importer
        if node.target is aten._assert_scalar.default:
            self._builder.place = place_of(node)
            condition = importer.read(source_of(node)) if node.all_input_nodes else node.args[0]
            self._checks.require(sympy.sympify(formula(condition)))
        elif (
            node.op == "call_function"
            and node.target is not SEED
            and constant_of(node) is None
            and not computes_size(node)
        ):
            importer.lower(node)
            if getattr(node.target, "overloadpacket", None) is aten.squeeze:
                for condition in kept_by_squeeze(example(source_of(node)), *node.args[1:]):
                    self._checks.require(condition)

    def _result(self, node: Node) -> Value:
        value = self._importer.read(node)
        if is_number(node):
            dtype = torch.float32 if isinstance(value, float | torch.SymFloat) else torch.int64
            return self._builder.full([], value, dtype)
        check_tensor(example(node))
        if value.dtype == torch.uint8:
            raise Declined(
                "it gives a uint8 result, and an artifact's integers are signed; "
                "return a wider type, or copy the bytes into an argument"
            )
        assert isinstance(value, Value)
        return value

    def _lacks(self, symbol: sympy.Symbol) -> str:
        raise Declined(f"it uses the number {symbol}, which does not follow from the sizes of the arguments")
