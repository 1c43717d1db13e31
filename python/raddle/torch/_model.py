"""Traces a model for export, and finds which of its tensors are weights and which it changes."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._functorch._aot_autograd.descriptors import IntermediateBaseAOTOutput, PlainAOTOutput
from torch.export.graph_signature import InputKind
from torch.fx import Graph, GraphModule, Node
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes, is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves, tree_map_only

from raddle.torch._capture import compile_as_aten
from raddle.torch._errors import UnsupportedError
from raddle.torch._memory import overlap
from raddle.torch._nodes import example, source_of
from raddle.torch._simplify import is_write, simplify
from raddle.torch._watch import replaced_attributes, unguarded_comparisons

Model = Callable[..., Any]


@dataclass(frozen=True)
class Trace:
    """One function to export. `dynamic_shapes` and `kwargs` are as for `torch.export.export`."""

    model: Model
    args: Sequence[Any]
    dynamic_shapes: Any = None
    kwargs: Mapping[str, Any] = field(default_factory=dict)


def _module_of(model: Model) -> torch.nn.Module:
    if isinstance(model, torch.nn.Module):
        return model
    wrapper = torch.nn.Module()
    wrapper.forward = model
    return wrapper


def identity_of(tensor: Tensor) -> object:
    """Equal for tied weights."""
    return tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.dtype, tensor.shape, tensor.stride()


def _plain_tensors(name: str, tensor: Any) -> list[tuple[str, Tensor]]:
    """Tracing replaces a subclass, such as a quantised weight of torchao, by the tensors that it wraps."""
    if not is_traceable_wrapper_subclass(tensor):
        return [(name, tensor)]
    parts, _ = tensor.__tensor_flatten__()
    return [plain for part in parts for plain in _plain_tensors(f"{name}.{part}", getattr(tensor, part))]


class _UndoingUpdates(TorchFunctionMode):
    """Tracing really runs `count += 1` on a tensor that a function closes over. Leaving this mode takes that back."""

    def __init__(self) -> None:
        super().__init__()
        self._originals: dict[Tensor, Tensor] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_update = re.fullmatch(
            r"(__i(add|sub|mul|truediv|floordiv)_|add|sub|mul|div|\w+_divide)_(\..*)?", function.__name__
        )
        if is_update and type(args[0]) in (Tensor, torch.nn.Parameter) and args[0] not in self._originals:
            with _disable_current_modes(), torch._C.DisableTorchFunction():
                self._originals[args[0]] = args[0].clone()
        return function(*args, **kwargs or {})

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)  # type: ignore[no-untyped-call]
        for tensor, original in self._originals.items():
            tensor.copy_(original)


class Captured:
    """The ATen graph of a trace, and the model's tensor behind each of its inputs that the caller does not pass."""

    def __init__(self, trace: Trace) -> None:
        if isinstance(trace.args, Tensor):
            raise TypeError("args must be a tuple of the model's arguments, but is a tensor")
        module = _module_of(trace.model)
        for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
            if tensor.layout != torch.strided:
                raise UnsupportedError(
                    f"{name} is sparse; call raddle.torch.convert_to_block_sparse on the model first"
                )
        given, shapes = (tuple(trace.args), dict(trace.kwargs)), trace.dynamic_shapes
        if isinstance(shapes, torch.export.ShapesCollection):
            shapes = shapes.dynamic_shapes(module, *given)
        # Copies, since tracing takes an example that is passed twice, or is also a weight, for one input.
        args, kwargs = tree_map_only(Tensor, lambda x: x.detach().clone(memory_format=torch.contiguous_format), given)
        with torch.no_grad(), _UndoingUpdates():
            with unguarded_comparisons() as self.comparisons, replaced_attributes(module) as replaced:
                exported = torch.export.export(module, args, kwargs, dynamic_shapes=shapes, strict=False)
            fakes = [example(node) for node in exported.graph.find_nodes(op="placeholder")]
            graphs: list[GraphModule] = []

            def keep(graph: GraphModule, _: Sequence[Any]) -> GraphModule:
                graphs.append(graph)
                return graph

            compile_as_aten(exported.graph_module, fakes, keep)
        self.graph: Graph = graphs[0].graph
        simplify(self.graph)
        # Export records only the frames of methods that are named `forward`.
        if code := getattr(module.forward, "__code__", None):
            for node in self.graph.nodes:
                node.stack_trace = node.stack_trace or f'File "{code.co_filename}", line {code.co_firstlineno}'

        tensors = {**exported.constants, **exported.state_dict}
        # None stands for what the caller passes.
        origins: list[tuple[str, Tensor] | None] = []
        for spec in exported.graph_signature.input_specs:
            is_passed = spec.kind == InputKind.USER_INPUT
            origins += [None] if is_passed else _plain_tensors(str(spec.target), tensors[spec.target])
        inputs = self.graph.find_nodes(op="placeholder")
        if len(inputs) != len(origins):
            raise UnsupportedError("Raddle cannot export subclassed arguments, or changes to tensors that share memory")
        self.state = {node: origin for node, origin in zip(inputs, origins, strict=True) if origin}
        read = {identity_of(tensor) for node, (_, tensor) in self.state.items() if node.users}
        for name, lost in replaced.items():
            if any(identity_of(tensor) in read for tensor in lost):
                raise UnsupportedError(
                    f"the model reads {name} and assigns to it, which the next call would not see; "
                    "make it a buffer, or change it in place"
                )
        self.arguments = [node for node in inputs if node not in self.state and isinstance(example(node), Tensor)]
        self.writes = {source_of(node): node for node in self.graph.nodes if is_write(node)}
        self.results = _results_of(self.graph)
        # A size without a minimum of its own has 2 here, but may be 0 or 1 in a call.
        stated = {getattr(dim, "min", None) for dim in tree_leaves(shapes)}
        self.minima = {size: int(r.lower) for size, r in exported.range_constraints.items() if r.lower in stated}


def _results_of(graph: Graph) -> list[Node]:
    results = []
    nodes: Any = graph.output_node().args[0]
    for node, role in zip(nodes, graph.output_node().meta["desc"], strict=True):
        # The bases of results that are views follow the results.
        if not isinstance(role, PlainAOTOutput | IntermediateBaseAOTOutput):
            raise UnsupportedError("Raddle cannot export a subclassed result, or a change to the shape of an input")
        if isinstance(role, PlainAOTOutput) and isinstance(node, Node):
            results.append(node)
    return results


def changed_state(functions: Collection[Captured]) -> dict[object, Tensor]:
    """The model's tensors that any function writes, by their identity."""
    state = [(f, node, *origin) for f in functions for node, origin in f.state.items() if node.users]
    changed = {identity_of(tensor): tensor for function, node, _, tensor in state if node in function.writes}
    for _, _, name, tensor in state:
        if any(identity != identity_of(tensor) and overlap(tensor, other) for identity, other in changed.items()):
            raise UnsupportedError(f"Raddle cannot export {name}, which shares memory with another tensor that changes")
    return changed
