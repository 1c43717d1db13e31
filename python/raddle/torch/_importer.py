"""Lowers the nodes of an ATen graph into one function."""

import inspect
import operator
import re
from collections.abc import Callable, Container
from functools import cache
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.fx.node import map_arg

from raddle.torch import lowering
from raddle.torch._builder import ELEMENTS, WIDE, Builder, Value
from raddle.torch._compat import FakeTensor
from raddle.torch._errors import Declined, place_of
from raddle.torch._nodes import computes_size, constant_of, example, is_number, is_write, source_of, tensors_in
from raddle.torch._sizes import formula, same

_signature = cache(inspect.signature)
_RISKY_OR_COSTLY = re.compile(r"raddle\.(?!reshape|transpose|broadcast|slice|pad|concat|iota|reduce|scan|softmax)\w+ ")


def shape_env_of(graph: Graph) -> Any:
    tensors = (tensor for node in graph.nodes for tensor in tensors_in(example(node)))
    return next((tensor.fake_mode.shape_env for tensor in tensors if isinstance(tensor, FakeTensor)), None)


def check_tensor(tensor: torch.Tensor, may_be_wide: bool = False) -> None:
    if tensor.dtype not in ELEMENTS and not (may_be_wide and tensor.dtype in WIDE):
        raise Declined(f"kernels have no {tensor.dtype}")
    if tensor.layout != torch.strided:
        raise Declined(f"it has a {tensor.layout} tensor; raddle.torch.convert_to_block_sparse takes sparse weights")
    if tensor.is_neg():
        raise Declined("it has a lazily negated tensor")


class Importer:
    def __init__(self, builder: Builder, take: Callable[[Node], Value], views: Container[Node] = ()) -> None:
        """`take` provides the value of a node from outside. A node in `views` is lowered when it is first read."""
        self.builder = builder
        self.values: dict[Node, Any] = {}
        self._take, self._views = take, views

    def read(self, node: Node) -> Any:
        if is_number(node):
            number = formula(example(node))
            return number if isinstance(number, int | float) else example(node)
        if node not in self.values:
            if (data := constant_of(node)) is not None:
                check_tensor(data, may_be_wide=True)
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
        if is_write(node):
            old, new = (self.read(source_of(node, position)) for position in (0, 1))
            self.values[node] = new.to(old.dtype).broadcast(old.shape)
            return
        if node.target is torch.ops.higher_order.cond:
            self.values[node] = self._choose(node)
            return
        rule, out = lowering.find(node.target), example(node)
        if not rule:
            raise Declined("Raddle has no such op")
        # A result that nothing reads, such as the random state of attention, may have any type.
        used = [out] if isinstance(out, torch.Tensor) else [out[0], *map(example, node.users)]
        for tensor in tensors_in(used):
            check_tensor(tensor, may_be_wide=True)
        args: Any
        args, kwargs = map_arg((node.args, node.kwargs), self.read)
        if wide := self._find_wide_types(node, tensors_in(used)):
            rule = lowering.wide.find_for(node.target, wide)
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
            self.values[node] = result.to(out.dtype).reshape(out.shape)
            return
        for user in node.users:
            if result[user.args[1]] is None:
                raise Declined(f"its result {user.args[1]} is used")
        self.values[node] = [x and x.to(fake.dtype).reshape(fake.shape) for x, fake in zip(result, out, strict=True)]

    def _find_wide_types(self, node: Node, results: list[torch.Tensor]) -> set[torch.dtype]:
        operands = [(example(x), value) for x in node.all_input_nodes if isinstance(value := self.read(x), Value)]
        wide = WIDE.keys() & {*(x.dtype for x in results), *(value.dtype for _, value in operands)}
        # On the CPU, such a tensor stands for a Python float.
        is_scalar = any(x.ndim == 0 and x.dtype == torch.float64 for x in results)
        if wide and (is_scalar or any(fake.dtype != value.dtype for fake, value in operands)):
            raise Declined("kernels receive a 0-d float64 as an f32")
        return wide

    def _choose(self, node: Node) -> list[Value]:
        """Lowers `torch.cond` by computing both branches, which must be cheap and unable to fail."""
        b, (condition, *_, operands) = self.builder, node.args
        given: Any = map_arg((condition, operands), self.read)
        flag, args = given
        branches = []
        with b.watching() as written:
            for position in (1, 2):
                graph = getattr(node.graph.owning_module, str(source_of(node, position).target)).graph
                inner = Importer(b, dict(zip(graph.find_nodes(op="placeholder"), args, strict=True)).__getitem__)
                for step in graph.nodes:
                    if step.op == "call_function" and not computes_size(step):
                        inner.lower(step)
                branches.append(map_arg(graph.output_node().args[0], inner.read))
        if any(map(_RISKY_OR_COSTLY.search, written)):
            raise Declined("a branch has a product, or an op that can fail")
        pairs = list(zip(*branches, strict=True))
        if not all(isinstance(x, Value) and isinstance(y, Value) and same(x.shape, y.shape) for x, y in pairs):
            raise Declined("its branches do not give tensors of the same shapes")
        flag = flag.reshape([]).to(torch.bool) if isinstance(flag, Value) else b.full([], flag, torch.bool)
        return [b.where(flag, x, y) for x, y in pairs]
