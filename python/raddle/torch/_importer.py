"""Lowers the nodes of an ATen graph into one function."""

import inspect
import operator
from collections.abc import Callable, Container
from functools import cache
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.fx.node import map_arg

from raddle.torch import lowering
from raddle.torch._builder import Builder, Value, spell_type
from raddle.torch._errors import Declined
from raddle.torch._nodes import constant_of, example, is_number, place_of, source_of, tensors_in
from raddle.torch._sizes import formula

_signature = cache(inspect.signature)


def shape_env_of(graph: Graph) -> Any:
    for node in graph.nodes:
        for tensor in tensors_in(example(node)):
            if mode := getattr(tensor, "fake_mode", None):
                return mode.shape_env
    return None


def check_tensor(tensor: torch.Tensor) -> None:
    spell_type(tensor.dtype, ())
    if tensor.layout != torch.strided:
        raise Declined(f"it has a {tensor.layout} tensor; raddle.torch.convert_to_block_sparse takes sparse weights")
    if tensor.is_neg():
        raise Declined("it has a lazily negated tensor")


class Importer:
    def __init__(self, builder: Builder, take: Callable[[Node], Value], views: Container[Node] = ()) -> None:
        """`take` gives the value of a node from outside. One of `views` is lowered where it is first read."""
        self.builder = builder
        self.values: dict[Node, Any] = {}
        self._take = take
        self._views = views

    def read(self, node: Node) -> Any:
        if is_number(node):
            number = formula(example(node))
            return number if isinstance(number, int | float) else example(node)
        if node not in self.values:
            if (data := constant_of(node)) is not None:
                check_tensor(data)
                self.values[node] = self.builder.constant(data)
            elif node in self._views:
                self.lower(node)
            else:
                self.values[node] = self._take(node)
        return self.values[node]

    def lower(self, node: Node) -> None:
        """Raises `Declined` if the node has no lowering."""
        if node.target is operator.getitem:
            self.values[node] = self.read(source_of(node))[node.args[1]]
            return
        rule, out = lowering.find(node.target), example(node)
        if not rule:
            raise Declined("Raddle has no such op")
        # A result that nothing reads, such as the random state of attention, may have any type.
        used = [out] if isinstance(out, torch.Tensor) else [out[0], *map(example, node.users)]
        for tensor in tensors_in(used):
            check_tensor(tensor)
        args: Any
        args, kwargs = map_arg((node.args, node.kwargs), self.read)
        try:
            _signature(rule).bind(self.builder, out, *args, **kwargs)
        except TypeError:
            raise Declined("Raddle does not have this form of it") from None
        self.builder.place = place_of(node)
        try:
            result = rule(self.builder, out, *args, **kwargs)
        except GuardOnDataDependentSymNode:
            raise Declined("its meaning depends on a size that comes from the data") from None
        if isinstance(out, torch.Tensor):
            self.values[node] = _conform(result, out)
            return
        for user in node.users:
            if result[user.args[1]] is None:
                raise Declined(f"its result {user.args[1]} is used")
        self.values[node] = [value and _conform(value, fake) for value, fake in zip(result, out, strict=True)]


def _conform(value: Value, fake: torch.Tensor) -> Value:
    return value.to(fake.dtype).reshape(fake.shape)
