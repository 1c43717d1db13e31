"""The back end of `torch.compile`."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, fields
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols

from raddle import _compiler, _native
from raddle._drafts import Draft
from raddle._report import Shapes, make_report
from raddle.torch._aliasing import InputsOverlap, check_overlap, find_updates, set_apart
from raddle.torch._assembly import Assembly
from raddle.torch._capture import compile_as_aten
from raddle.torch._compat import convolution_precision, may_have_tangents
from raddle.torch._dynamo import guard_setting, run_on_streams, uses_streams, watch_recompilations, watched
from raddle.torch._errors import fall_back, fill_places, place_of, start_of, warned
from raddle.torch._nodes import example, is_write, tensors_in
from raddle.torch._partition import Partition
from raddle.torch._simplify import simplify
from raddle.torch._traces import CachedTrace, runs_alone, without_autograd
from raddle.torch._updates import update_in_place

MODES_WITH_GRAPHS = ("reduce-overhead", "max-autotune")

_parts = count()


@dataclass(frozen=True)
class Options:
    target: str | None = None
    strict: bool = False
    attention: str = "fused"
    dump_dir: str | os.PathLike[str] | None = None
    tuning: str | os.PathLike[str] | None = None
    report_dir: str | os.PathLike[str] | None = None
    cuda_graphs: bool = False
    batch_invariant: bool = False

    @staticmethod
    def parse(given: Mapping[str, Any], mode: str | None) -> "Options":
        names = [field.name for field in fields(Options)]
        if unknown := given.keys() - names:
            raise ValueError(f"Raddle has no option {min(unknown)!r}; its options are {', '.join(names)}")
        options = Options(**{"cuda_graphs": mode in MODES_WITH_GRAPHS, **given})
        if options.target and options.target not in (targets := _native.targets()):
            raise ValueError(f"unknown target {options.target!r}; the targets are {', '.join(targets)}")
        _compiler.decomposes(options.attention)
        if options.tuning is not None:
            # A bad file must fail here. Later it would only make the graph fall back to PyTorch.
            _native.check_tuning(*_compiler.read_tuning(options.tuning))
        return options

    def build(self, text: str, device: torch.device, shapes: Shapes) -> Draft:
        name, folder = f"part{next(_parts)}", None
        if self.dump_dir:
            folder = os.path.join(self.dump_dir, name)
            os.makedirs(folder, exist_ok=True)
            Path(folder, "0-imported.mlir").write_text(text)
        on_gpu = device.type == "cuda"
        target = self.target or (_target_for(device) if on_gpu else "sm_90a")
        choices: dict[str, Any] = {
            "attention": self.attention,
            "tuning": self.tuning,
            "batch_invariant": self.batch_invariant,
        }
        if self.report_dir:
            os.makedirs(self.report_dir, exist_ok=True)
            report = make_report(text, target, shapes, **choices)
            for extension in ("txt", "json", "html"):
                report.save(os.path.join(self.report_dir, f"{name}.{extension}"))
        if folder:
            _compiler.build(text, target, dump_dir=folder, assemble=False, **choices)
        artifact = _compiler.build(text, target, assemble=on_gpu, drafts=True, **choices)
        return Draft(artifact, assemble=on_gpu, replays=self.cuda_graphs)


def _target_for(gpu: torch.device) -> str:
    major, minor = torch.cuda.get_device_capability(gpu)
    if target := _native.target_for(10 * major + minor):
        return target
    raise _native.CompileError(f"{gpu} is an sm_{major}{minor}, but the targets are {', '.join(_native.targets())}")


def _first_with_gradient(module: GraphModule, inputs: Sequence[Any]) -> Node | None:
    """The first op that records a gradient, if a result or a changed input needs one."""

    def needs(node: Node) -> bool:
        return any(tensor.requires_grad for tensor in tensors_in(node.meta.get("example_value")))

    graph = module.graph
    arguments = zip(graph.find_nodes(op="placeholder"), inputs, strict=False)
    changed = [node for node, value in arguments if not getattr(value, "requires_grad", False)]
    results = [node for node in graph.output_node().all_input_nodes if node.op != "placeholder"]
    if not any(map(needs, results + changed)):
        return None
    return next((node for node in graph.nodes if node.op != "placeholder" and needs(node)), graph.output_node())


def _has_tangent(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None


def _in_parts(module: GraphModule, settings: Options) -> GraphModule:
    """Replaces the ops of an ATen graph by calls of Raddle's parts, unless the whole graph falls back."""
    graph = module.graph
    names = {node: getattr(node.target, "__name__", "").partition(".")[0] for node in graph.nodes}
    if node := next((node for node, name in names.items() if name in ("set_", "shallow_copy_data_")), None):
        fall_back(place_of(node), "this graph", "it replaces the memory of an input", settings.strict)
        return module
    simplify(graph)
    try:
        # After a failure the graph runs as it is, so the updates change a copy.
        copy = GraphModule(module, deepcopy(graph)) if any(map(is_write, graph.nodes)) else module
        partition = Partition(copy.graph, settings.strict)
        update_in_place(copy.graph, partition)
        return Assembly(copy, partition, settings.build).finish()
    except _native.CompileError as error:
        if settings.strict:
            raise
        fall_back(start_of(graph), "this graph", f"the compiler reports: {error}", strict=False)
        module.recompile()
        return module


def _guard_convolutions() -> None:
    guard_setting("torch.backends.cudnn.conv.fp32_precision", convolution_precision)


def _trace(module: GraphModule, inputs: Sequence[Any], settings: Options) -> Callable[..., Any]:
    cached = CachedTrace(module)
    # A report is for the sizes of this call, and an error needs the graph to fall back on.
    with suppress(_native.CompileError):
        if found := not settings.report_dir and cached.load(settings.build):
            if found[1]:
                _guard_convolutions()
            return found[0]
    alone = []

    def compile_aten(traced: GraphModule) -> Callable[..., Any]:
        fill_places(traced.graph)
        convolutions = traced.graph.find_nodes(op="call_function", target=torch.ops.aten.convolution.default)
        if convolutions:
            _guard_convolutions()
        compiled, updates = _in_parts(traced, settings), find_updates(traced)
        if compiled is not traced and runs_alone(module, compiled):
            cached.store(compiled, updates, bool(convolutions))
            # AOTAutograd also marks the dynamic sizes of results, for the graphs that follow a graph break.
            if not any(
                free_symbols(x)
                for node in traced.graph.output_node().all_input_nodes
                for x in tensors_in(example(node))
            ):
                alone.append((compiled, updates))
        check_overlap(compiled, updates)
        return compiled.forward

    wrapped: Callable[..., Any] = compile_as_aten(module, set_apart(inputs), compile_aten)
    return without_autograd(*alone[0]) if alone else wrapped


def _compile(module: GraphModule, inputs: Sequence[Any], settings: Options) -> Callable[..., Any]:
    if node := next(filter(uses_streams, module.graph.nodes), None):
        reason = "it uses streams or events; choose the stream outside the compiled function"
        fall_back(place_of(node), "this graph", reason, settings.strict)
        return partial(run_on_streams, module)
    if node := _first_with_gradient(module, inputs):
        reason = "it needs gradients; use torch.no_grad() or torch.inference_mode()"
        fall_back(place_of(node), "this graph", reason, settings.strict)
        return module.forward

    start, makes_duals = start_of(module.graph), any("make_dual" in str(node.target) for node in module.graph.nodes)
    compiled = _trace(module, inputs, settings)

    def call(*args: Any) -> Any:
        """Checks the conditions that Dynamo has no guards for."""
        if may_have_tangents() and (makes_duals or any(map(_has_tangent, args))):
            place, reason = start, "it needs the tangents of forward-mode differentiation"
        else:
            try:
                return compiled(*args)
            except InputsOverlap as overlap:
                place, reason = overlap.args[0], "it changes an input that shares elements with another"
        fall_back(place, "this call", reason, settings.strict)
        return module.forward(*args)

    return call


def backend(
    module: GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """The entry point of `torch.compile(model, backend="raddle")`."""
    settings = Options.parse(options or {}, mode)
    fill_places(module.graph)
    watch_recompilations(start_of(module.graph), settings.strict)
    compiled: Callable[..., Any] = torch.compiler.disable(_compile(module, inputs, settings))
    return compiled


def _reset() -> None:
    warned.clear()
    watched.clear()


# `torch.compiler.reset` calls this.
backend.reset = _reset  # type: ignore[attr-defined]
