"""Facts about the nodes of an ATen graph."""

import operator
import os
import re
import traceback
import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import Graph, Node

from raddle.torch._errors import FallbackWarning, UnsupportedError

aten = torch.ops.aten

NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)

#: How the paths of files start that are not the user's.
PYTORCH = os.path.dirname(torch.__file__) + os.sep
LIBRARIES = (PYTORCH, os.path.dirname(os.path.dirname(__file__)) + os.sep, "<")

#: The warnings that were given, which neither a repeated layer nor a recompilation gives again.
warned: set[str] = set()


def example(node: Node) -> Any:
    """The node's value at trace time: a fake tensor, a symbolic number, a sequence of those, or None."""
    return node.meta.get("val")


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [item for item in (value if isinstance(value, tuple | list) else [value]) if isinstance(item, torch.Tensor)]


def is_number(node: Node) -> bool:
    return isinstance(example(node), NUMBERS)


def is_size_arithmetic(node: Node) -> bool:
    return is_number(node) and (asks_for_size(node) or all(map(is_number, node.all_input_nodes)))


def asks_for_size(node: Node) -> bool:
    queries = (aten.sym_size, aten.sym_stride, aten.sym_numel, aten.sym_storage_offset)
    return getattr(node.target, "overloadpacket", node.target) in queries


def source_of(node: Node, position: int = 0) -> Node:
    """An operand that must be a node."""
    operand = node.args[position]
    assert isinstance(operand, Node)
    return operand


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(source_of(node))
    return isinstance(node.target, torch._ops.OpOverload) and node.target.is_view


def constant_of(node: Node) -> torch.Tensor | None:
    """The data of a tensor that is part of the graph."""
    if node.target is aten.lift_fresh_copy.default:
        return constant_of(source_of(node))
    data = operator.attrgetter(str(node.target))(node.graph.owning_module) if node.op == "get_attr" else None
    return data if isinstance(data, torch.Tensor) else None


def name_of(node: Node) -> str:
    """Such as "aten.sort"; for a part of a decomposition, "aten.cummax (in aten.other)"."""
    name, whole = (str(getattr(op, "overloadpacket", op)) for op in (node.target, node.meta.get("original_aten")))
    return name if whole in (name, "None") else f"{name} (in {whole})"


@dataclass(frozen=True)
class Place:
    file: str = "<unknown>"
    line: int = 0
    #: Such as "layers.0.mlp"; empty for the model itself.
    module: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def place_of(node: Node) -> Place:
    """The innermost line of the node's stack that is neither PyTorch's nor Raddle's."""
    frames = [
        Place(file, int(line)) for file, line in re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
    ] or [Place()]
    place = next((frame for frame in reversed(frames) if not frame.file.startswith(LIBRARIES)), frames[-1])
    return replace(place, module=_module_of(node))


def start_of(graph: Graph) -> Place:
    return next((place_of(node) for node in graph.nodes if node.op not in ("placeholder", "get_attr")), Place())


def fill_places(graph: Graph) -> None:
    """A node without a stack gets that of a reader, or else the line that called the compiled function.

    PyTorch gives none to the nodes that it adds itself, nor in a model that consists of its own layers.
    """
    frames = [
        f'File "{frame.f_code.co_filename}", line {line}'
        for frame, line in traceback.walk_stack(None)
        if not frame.f_code.co_filename.startswith(LIBRARIES)
        and os.path.dirname(frame.f_code.co_filename) != os.path.dirname(os.__file__)
    ]
    for node in reversed(graph.nodes):
        if not node.stack_trace:
            readers = [user.stack_trace for user in node.users if user.op != "output"]
            sources = [source.stack_trace for source in node.all_input_nodes if source.op != "placeholder"]
            node.stack_trace = next(filter(None, readers + sources + frames), None)


def _module_of(node: Node) -> str:
    path: str = next(reversed((node.meta.get("nn_module_stack") or {}).values()), [""])[0]
    # Export gives the path, and Dynamo the expression that reaches the module from a variable.
    # It calls one of PyTorch's own modules `fn`.
    path = re.sub(r"^L\['(?:self|fn)'\]\.?|^[LG]\['(\w+)'\]", r"\1", path)
    return re.sub(r"(?:\.?_modules)?\['?([^]']*)'?\]", r".\1", path).lstrip(".")


def refuse(place: Place, what: str, reason: str) -> UnsupportedError:
    return UnsupportedError(f"{place}: Raddle cannot compile {what}, because {reason}")


def fall_back(place: Place, what: str, reason: str, strict: bool) -> None:
    if strict:
        raise refuse(place, what, reason) from None
    message = f"{place}: {what} runs in PyTorch, because {reason}"
    if message not in warned:
        warnings.warn_explicit(message, FallbackWarning, place.file, place.line, "raddle")
        warned.add(message)
