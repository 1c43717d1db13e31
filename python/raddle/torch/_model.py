"""Traces a model for export, and finds which of its tensors are weights and which it changes."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind, TensorArgument
from torch.fx import Graph, GraphModule, Node

from raddle.torch import _names
from raddle.torch._capture import compile_as_aten
from raddle.torch._compat import IntermediateBaseAOTOutput, PlainAOTOutput, storage_id, tree_leaves, tree_map_only
from raddle.torch._errors import UnsupportedError
from raddle.torch._memory import overlap
from raddle.torch._nodes import example, is_write, source_of, tensors_in
from raddle.torch._simplify import simplify
from raddle.torch._sizes import formula, is_static, traced
from raddle.torch._state import State
from raddle.torch._step import Model, Step, plain_tensors
from raddle.torch._watch import copies_that_matter, natural_operands, watching_sizes


@dataclass(frozen=True)
class Trace:
    """One function to export. `dynamic_shapes` and `kwargs` are as for `torch.export.export`."""

    model: Model
    args: Sequence[Any]
    dynamic_shapes: Any = None
    kwargs: Mapping[str, Any] = field(default_factory=dict)


def identity_of(tensor: Tensor) -> object:
    """Returns equal keys for tied weights."""
    return storage_id(tensor), tensor.storage_offset(), tensor.dtype, tensor.shape, tensor.stride()


def _in_model(path: str) -> str:
    return f"{path}.".removeprefix(f"{Step.PREFIX}.")[:-1]


def _is_needless(node: Node) -> bool:
    if node.op == "placeholder":
        return not node.users and not isinstance(example(node), Tensor)
    return node.target is torch.ops.aten._assert_tensor_metadata.default


def _tidy(graph: Graph) -> None:
    """Makes the graph like one of Dynamo's, so that the fast tracer takes it if it is static and changes nothing."""
    for node in filter(_is_needless, list(graph.nodes)):
        graph.erase_node(node)
    for node in graph.nodes:
        node.meta["example_value"] = example(node)
        stack = node.meta.get("nn_module_stack", {})
        stack |= {key: (_in_model(path), kind) for key, (path, kind) in stack.items()}
    for fake in tensors_in([example(node) for node in graph.find_nodes(op="placeholder")]):
        # The constant is the model's own tensor, which tracing would really update.
        vars(fake)["constant"] = None


class Captured:
    """The ATen graph of a trace, and the model's tensor behind each of its inputs that the caller does not pass."""

    def __init__(self, trace: Trace, state: State) -> None:
        if isinstance(trace.args, Tensor):
            raise TypeError("args must be a tuple of the model's arguments, but is a tensor")
        module = self.step = Step(trace.model, state)
        for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
            if tensor.layout != torch.strided:
                raise UnsupportedError(
                    f"{_in_model(name)} is sparse; call raddle.torch.convert_to_block_sparse on the model first"
                )
        given, shapes = (tuple(trace.args), dict(trace.kwargs)), trace.dynamic_shapes
        if isinstance(shapes, torch.export.ShapesCollection):
            shapes = shapes.dynamic_shapes(module, *given)
        # Tracing would merge an example that is passed twice, or that is also a weight, into one input.
        args, kwargs = tree_map_only(Tensor, lambda x: x.detach().clone(memory_format=torch.contiguous_format), given)
        self.examples = args, kwargs
        with torch.no_grad(), watching_sizes() as watch:
            with watch, warnings.catch_warnings():
                # The rehearsal finds out whether that matters.
                warnings.filterwarnings("ignore", "The tensor attribute.* assigned during export")
                exported = torch.export.export(module, args, kwargs, dynamic_shapes=shapes, strict=False)
            state.restore()
            copies = copies_that_matter(exported.graph) if exported.range_constraints else {}
            given_inputs = zip(
                exported.graph.find_nodes(op="placeholder"), exported.graph_signature.input_specs, strict=True
            )
            specs = [spec for node, spec in given_inputs if not _is_needless(node)]
            _tidy(exported.graph)
            fakes = [example(node) for node in exported.graph.find_nodes(op="placeholder")]
            modules: list[GraphModule] = []

            def keep(module: GraphModule) -> Any:
                modules.append(module)
                return module.forward

            compile_as_aten(exported.graph_module, fakes, keep)
        self.graph: Graph = modules[0].graph
        simplify(self.graph)
        # Export records only the frames of methods that are named `forward`.
        if code := getattr(getattr(trace.model, "forward", trace.model), "__code__", None):
            for node in self.graph.nodes:
                node.stack_trace = node.stack_trace or f'File "{code.co_filename}", line {code.co_firstlineno}'
        self.assumptions = watch.assumptions | natural_operands(self.graph) | copies

        tensors = {**exported.constants, **exported.state_dict}
        # None stands for an input that the caller passes.
        origins: list[tuple[str, Tensor] | None] = []
        for spec in specs:
            is_passed = spec.kind == InputKind.USER_INPUT
            origins += [None] if is_passed else plain_tensors(_in_model(str(spec.target)), tensors[spec.target])
        inputs = self.graph.find_nodes(op="placeholder")
        if len(inputs) != len(origins):
            raise UnsupportedError("Raddle cannot export subclassed arguments, or changes to tensors that share memory")
        self.state = {node: origin for node, origin in zip(inputs, origins, strict=True) if origin}
        self.arguments = [node for node in inputs if node not in self.state and isinstance(example(node), Tensor)]
        self.writes = {source_of(node): node for node in self.graph.nodes if is_write(node)}
        self.results = _results_of(self.graph)
        signature, trees = exported.graph_signature, exported.call_spec
        passed = [spec.arg for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT]
        names = zip(_names.of_arguments(module.forward, trees.in_spec), passed, strict=True)
        self.argument_names = [name for name, argument in names if isinstance(argument, TensorArgument)]
        returned = [spec.arg for spec in signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]
        names = zip(_names.of_results(trees.out_spec), returned, strict=True)
        self.result_names = [name for name, result in names if not isinstance(result, ConstantArgument)]
        # PyTorch gives 2 for a size that has no stated minimum, but a call may pass 0 or 1.
        stated = {getattr(dim, "min", None) for dim in tree_leaves(shapes)}
        self.minima = {size: int(r.lower) for size, r in exported.range_constraints.items() if r.lower in stated}

    def other_shapes(self) -> list[list[list[int]]]:
        """The shapes of the arguments with each dynamic size one less than the example's, and with each one more."""
        shapes = [example(node).shape for node in self.arguments]

        def moved(size: Any, step: int) -> int:
            if is_static(size):
                return int(size)
            expression = formula(size)
            bounds = size.node.shape_env.bound_sympy(expression)
            near = traced(size) + step * sum(map(expression.coeff, expression.free_symbols))
            return int(near if bounds.lower <= near <= bounds.upper else traced(size))

        steps = () if all(is_static(size) for shape in shapes for size in shape) else (-1, 1)
        return [[[moved(size, step) for size in shape] for shape in shapes] for step in steps]


def _results_of(graph: Graph) -> list[Node]:
    results = []
    nodes: Any = graph.output_node().args[0]
    # The fast tracer gives only the model's results.
    roles = graph.output_node().meta.get("desc") or map(PlainAOTOutput, range(len(nodes)))
    for node, role in zip(nodes, roles, strict=True):
        # The bases of results that are views follow the results.
        if not isinstance(role, PlainAOTOutput | IntermediateBaseAOTOutput):
            raise UnsupportedError("Raddle cannot export a subclassed result, or a change to the shape of an input")
        if isinstance(role, PlainAOTOutput) and isinstance(node, Node):
            results.append(node)
    return results


def changed_state(functions: Collection[Captured]) -> dict[object, tuple[str, Tensor]]:
    """The model's tensors that any function writes, with their names, by their identity."""
    state = [(f, node, *origin) for f in functions for node, origin in f.state.items() if node.users]
    changed = {identity_of(tensor): (name, tensor) for f, node, name, tensor in state if node in f.writes}
    for _, _, name, tensor in state:
        if any(identity != identity_of(tensor) and overlap(tensor, other) for identity, (_, other) in changed.items()):
            raise UnsupportedError(f"Raddle cannot export {name}, which shares memory with another tensor that changes")
    return changed
