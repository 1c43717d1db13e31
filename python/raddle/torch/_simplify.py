"""Rewrites an ATen graph before it is imported."""

import operator
from functools import cache
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from raddle.torch import lowering
from raddle.torch._builder import ELEMENTS
from raddle.torch._compat import unset_fake_temporarily
from raddle.torch._nodes import constant_of, example, is_number, is_view, is_write, source_of
from raddle.torch._random import share_seeds
from raddle.torch._sizes import is_one, is_static, same

aten = torch.ops.aten

MAX_FOLDED_ELEMENTS = 1 << 22


def simplify(graph: Graph) -> None:
    for node in list(graph.nodes):
        if node.target is aten._assert_tensor_metadata.default:
            graph.erase_node(node)
        elif node.target in (aten._assert_async.default, aten._assert_async.msg):
            # PyTorch runs the assertion. At the end of the graph it does not split a part.
            graph.output_node().prepend(node)
        elif node.target is aten.as_strided.default and _changes_nothing(node):
            node.target, node.args, node.kwargs = aten.alias.default, node.args[:1], {}
        elif node.target is aten.slice_scatter.default and _writes_windows(node):
            windows, _, *geometry = source_of(node, 1).args
            node.target, node.args = torch.ops.raddle.unfold_scatter.default, (node.args[0], windows, *geometry)
        elif node.target in (aten.index.Tensor, aten.index_put.default):
            _move_indices(node)
    share_seeds(graph)
    _fold_counting(graph)
    for node in reversed(graph.nodes):
        is_pure = lowering.find(node.target) or node.target is operator.getitem
        if is_pure and not node.users:
            graph.erase_node(node)
    _hoist_writes(graph)


def _changes_nothing(node: Node) -> bool:
    """True for the `as_strided` that only gives dimensions of size 1 other strides."""
    old, new = example(source_of(node)), example(node)
    if len(node.args) != 3 or not same(old.shape, new.shape):
        return False
    return all(is_one(size) or same([a], [b]) for size, a, b in zip(old.shape, old.stride(), new.stride(), strict=True))


def _writes_windows(node: Node) -> bool:
    """True for the trace of a write through `_substitutes.unfold`."""
    inner = source_of(node, 1)
    return inner.target is aten.unfold_backward.default and same(example(node).shape, example(inner).shape)


def _move_indices(node: Node) -> None:
    """A CUDA tensor may be indexed by CPU tensors. Indices that depend on no data are computed on the GPU."""
    device = example(source_of(node)).device

    @cache
    def needs_no_data(index: Node) -> bool:
        is_computed = lowering.find(index.target) and isinstance(example(index), torch.Tensor)
        is_known = is_number(index) or constant_of(index) is not None
        return is_known or bool(is_computed and all(map(needs_no_data, index.all_input_nodes)))

    @cache
    def moved(index: Node) -> Node:
        fake = example(index)
        if is_number(index) or constant_of(index) is not None or fake.device == device:
            return index
        if needs_no_data(index):
            copy = node.graph.node_copy(index, moved)
            if "device" in copy.kwargs:
                copy.update_kwarg("device", device)
        elif fake.ndim:
            copy = node.graph.call_function(aten._to_copy.default, (index,), {"device": device})
        else:
            return index
        copy.meta = node.meta | {"val": fake.new_empty(fake.shape, device=device)}
        return copy

    if device.type == "cuda":
        with node.graph.inserting_before(node):
            node.update_arg(1, map_arg(node.args[1], moved))


def _fold_counting(graph: Graph) -> None:
    """Replaces each integer tensor that depends on no input by `full` or `arange`, if it turns out to be one.

    Transformers derives its masks through running sums and look-ups, which would hide that they are causal.
    """
    known: dict[Node, Any] = {}
    for node in list(graph.nodes):
        fake = example(node)
        is_defined = lowering.find(node.target) and "empty" not in str(node.target)
        is_integer = isinstance(fake, torch.Tensor) and fake.dtype in ELEMENTS and not fake.is_floating_point()
        is_small = is_integer and all(map(is_static, fake.shape)) and 0 < fake.numel() <= MAX_FOLDED_ELEMENTS
        if not (is_defined and is_small and all(operand in known for operand in node.all_input_nodes)):
            continue
        args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
        kwargs = kwargs | {"device": "cpu"} if "device" in kwargs else kwargs
        with unset_fake_temporarily():
            try:
                data = known[node] = node.target(*args, **kwargs)
            except (IndexError, RuntimeError):
                continue  # The call will report the error.
            if not is_view(node) and fake.is_contiguous() and node.target is not aten.scalar_tensor.default:
                _replace_by_formula(node, data)


def _replace_by_formula(node: Node, data: torch.Tensor) -> None:
    flat, fake = data.flatten(), example(node)
    first, options = flat[0].item(), {"dtype": fake.dtype, "device": fake.device}
    if flat.min() == flat.max():
        node.target, node.args, node.kwargs = aten.full.default, (list(data.shape), first), options
    elif data.dtype == torch.int64 and max(data.shape) == len(flat) and flat.diff().eq(1).all():
        with node.graph.inserting_before(node):
            line = node.graph.call_function(aten.arange.start_step, (first, first + len(flat)), options)
        line.meta = node.meta | {"val": fake.flatten()}
        node.target, node.args, node.kwargs = aten.view.default, (line, list(data.shape)), {}


def _hoist_writes(graph: Graph) -> None:
    """Moves each write of an input up to the last read of its old value, so that it joins the ops that compute it."""
    for write in [node for node in graph.nodes if is_write(node)]:
        awaited = set(write.all_input_nodes)
        aliases = [source_of(write)]
        while aliases:
            readers = [user for user in aliases.pop().users if user is not write]
            awaited.update(readers)
            aliases += filter(is_view, readers)
        last = write.prev
        while last not in awaited and last.op != "placeholder":
            last = last.prev
        last.append(write)
