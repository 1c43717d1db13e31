"""Divides an ATen graph into Raddle's parts and what stays with PyTorch."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from raddle.torch._builder import Builder, Value
from raddle.torch._errors import Declined, fall_back, name_of, place_of
from raddle.torch._importer import Importer, check_tensor, shape_env_of
from raddle.torch._nodes import computes_size, constant_of, example, is_number, is_view, is_write, source_of, tensors_in
from raddle.torch._random import SEED
from raddle.torch._sizes import formula, is_dense, memory_order

aten = torch.ops.aten

_COLLECTIVES = ("c10d", "_c10d_functional", "c10d_functional", "_c10d_functional_autograd", "_dtensor", "symm_mem")
_ASSERTIONS = ("_assert_async", "_assert_scalar", "sym_constrain_range", "sym_constrain_range_for_size")
_TRANSFERS = (aten._to_copy.default, aten.copy.default, aten.copy_.default)


@dataclass
class Part:
    """Nodes that become one function."""

    device: torch.device
    nodes: dict[Node, None] = field(default_factory=dict)


def _is_cpu_scalar(node: Node) -> bool:
    value = example(node)
    return isinstance(value, torch.Tensor) and value.ndim == 0 and value.device.type == "cpu"


def _shows_its_gaps(node: Node) -> bool:
    """An update of a strided input keeps that input's memory layout, but a part's results are dense."""
    fake = example(node)
    if is_view(node) or not isinstance(fake, torch.Tensor):
        return False
    if is_dense(fake, memory_order(fake)) and formula(fake.storage_offset()) == 0:
        return False

    def is_exposed(holder: Node) -> bool:
        return any(
            user.target in (aten.as_strided.default, aten.as_strided_scatter.default)
            or (is_exposed(user) if is_view(user) else _shows_its_gaps(user))
            for user in holder.users
        )

    return is_exposed(node)


def _has_new_size(node: Node) -> bool:
    """A slice with a data-dependent bound has a new size, which is known only after it has run."""

    def unknowns(holder: Node) -> set[Any]:
        fake = example(holder)
        return set(free_unbacked_symbols(fake if is_number(holder) else [tensor.shape for tensor in tensors_in(fake)]))

    new = unknowns(node)
    return bool(new and new.difference(*map(unknowns, node.all_input_nodes)))


class Partition:
    """Views, constants and arithmetic on sizes belong to no step: whoever reads one computes it.

    So a view is never copied, and one that is a result has the strides and the storage that eager PyTorch gives it.
    """

    def __init__(self, graph: Graph, strict: bool) -> None:
        #: The steps in the order in which they run.
        self.steps: list[Part | Node] = []
        self.views: set[Node] = set()
        #: The 0-d tensors that the host computes. Dynamo turns Python floats into such tensors.
        self.scalars: set[Node] = set()
        self._strict = strict
        self._has_gpu = any(tensor.is_cuda for node in graph.nodes for tensor in tensors_in(example(node)))
        # Only lowering a node shows whether it is supported, so all are lowered into a scratch function.
        self._trial = Importer(Builder(shape_env_of(graph), str, may_guard=True), self._stand_in)
        self._open: Part | None = None
        for node in graph.nodes:
            self._add(node)
        self._close()

    def is_free(self, node: Node) -> bool:
        return node.op != "placeholder" and (
            node in self.views or node.op == "get_attr" or constant_of(node) is not None or computes_size(node)
        )

    def sources(self, node: Node) -> Iterator[Node]:
        """The steps' nodes and the inputs whose values `node` reads, directly or through views."""
        for operand in node.all_input_nodes:
            if operand in self.views:
                yield from self.sources(operand)
            elif not self.is_free(operand):
                yield operand

    def is_by_value(self, node: Node, device: torch.device) -> bool:
        """Whether kernels receive this tensor as a scalar parameter."""
        return _is_cpu_scalar(node) and (
            device.type != "cpu" or node in self.scalars or example(node).dtype == torch.float64
        )

    def _add(self, node: Node) -> None:
        if node.op in ("placeholder", "output") or self.is_free(node):
            return
        if node.target is operator.getitem and source_of(node) not in self._trial.values:
            self.steps.append(node)
            return
        try:
            device = self._choose_device(node)
            if device:
                self._try(node)
        except Declined as reason:
            device = None
            # A view costs PyTorch nothing.
            if not is_view(node):
                fall_back(place_of(node), name_of(node), str(reason), self._strict)
        if device and is_view(node):
            self.views.add(node)
        elif device:
            if self._open and self._open.device != device:
                self._close()
            self._open = self._open or Part(device)
            self._open.nodes[node] = None
        else:
            if self._open and (is_write(node) or any(source in self._open.nodes for source in self.sources(node))):
                self._close()
            self.steps.append(node)

    def _close(self) -> None:
        if self._open:
            self.steps.append(self._open)
        self._open = None

    def _choose_device(self, node: Node) -> torch.device | None:
        """Returns None for work that always stays with PyTorch."""
        if node.target is operator.getitem:
            return tensors_in(example(source_of(node)))[0].device
        namespace, _, name = getattr(node.target, "name", str)().partition("::")
        if namespace in _COLLECTIVES or name.partition(".")[0] in _ASSERTIONS or node.target is SEED:
            return None
        operands = [x for x in node.all_input_nodes if not is_number(x) and constant_of(x) is None]
        if self._is_scalar_work(node, operands):
            self.scalars.add(node)
            return None
        results = {tensor.device for tensor in tensors_in(example(node))}
        devices = results | {t.device for x in operands if not _is_cpu_scalar(x) for t in tensors_in(example(x))}
        if self._has_gpu and all(device.type == "cpu" for device in devices):
            return None
        if len(devices) > 1 and node.target in _TRANSFERS:
            return None
        if len(devices) > 1 or any(device.type not in ("cpu", "cuda") for device in devices):
            raise Declined(f"its tensors are on {' and '.join(sorted(map(str, devices)))}")
        if not results:
            raise Declined("it gives the host a value from the data")
        return results.pop()

    def _is_scalar_work(self, node: Node, operands: list[Node]) -> bool:
        if node.target is aten.scalar_tensor.default and (node.all_input_nodes or all(map(_is_cpu_scalar, node.users))):
            return _is_cpu_scalar(node)
        return (
            (_is_cpu_scalar(node) or is_number(node))
            and all(x in self.scalars or (x.op == "placeholder" and _is_cpu_scalar(x)) for x in operands)
            and any(x in self.scalars or getattr(example(x), "dtype", None) == torch.float64 for x in (node, *operands))
        )

    def _try(self, node: Node) -> None:
        if is_write(node):
            for operand in node.all_input_nodes:
                check_tensor(example(operand))
            return
        if is_view(node) and _has_new_size(node):
            raise Declined("its size comes from the data")
        if _shows_its_gaps(node):
            raise Declined("as_strided reads the memory around its result")
        # A 0-d f64 is read as an f32, which is right only where a narrower float decides the type of the op.
        tensors = [tensor for x in (node, *node.all_input_nodes) for tensor in tensors_in(example(x))]
        if not any((tensor.is_floating_point() or tensor.is_complex()) and tensor.ndim for tensor in tensors):
            for tensor in tensors:
                check_tensor(tensor)
        self._trial.lower(node)

    def _stand_in(self, node: Node) -> Value:
        fake = example(node)
        if not isinstance(fake, torch.Tensor):
            raise Declined("it takes something other than tensors and numbers")
        if _is_cpu_scalar(node) and fake.dtype == torch.float64:
            return Value(self._trial.builder, node.name, torch.float32, ())
        check_tensor(fake, may_be_wide=True)
        if fake.is_conj():
            raise Declined("it has a lazily conjugated tensor")
        return Value(self._trial.builder, node.name, fake.dtype, tuple(fake.shape))
