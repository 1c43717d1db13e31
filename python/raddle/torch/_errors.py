"""Errors and warnings, and the line of the user's model that each of them names."""

import os
import re
import traceback
import warnings
from dataclasses import dataclass, replace

import torch
from torch.fx import Graph, Node

from raddle._native import Error

#: The prefixes of file names that do not belong to the user.
PYTORCH = os.path.dirname(torch.__file__) + os.sep
LIBRARIES = (PYTORCH, os.path.dirname(os.path.dirname(__file__)) + os.sep, "<")

#: The warnings given so far. A repeated layer or a recompilation does not repeat them.
warned: set[str] = set()


class UnsupportedError(Error):
    """Raddle cannot compile something, and may not leave it to PyTorch."""


class FallbackWarning(UserWarning):
    """Something that Raddle cannot compile runs in PyTorch."""


class Declined(Exception):
    """Why one op cannot be lowered, as a clause that follows "because"."""


def name_of(node: Node) -> str:
    """Returns a name such as "aten.cummax", or "aten.cummax (in aten.other)" for a node from a decomposition."""
    name, whole = (str(getattr(op, "overloadpacket", op)) for op in (node.target, node.meta.get("original_aten")))
    return name if whole in (name, "None") else f"{name} (in {whole})"


@dataclass(frozen=True)
class Place:
    file: str = "<unknown>"
    line: int = 0
    #: The path of the layer, such as "layers.0.mlp". It is empty for the model itself.
    module: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def place_of(node: Node) -> Place:
    """The innermost line of the node's stack that is neither PyTorch's nor Raddle's."""
    found = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
    frames = [Place(file, int(line)) for file, line in found] or [Place()]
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
    # Dynamo uses the name `fn` for a module of PyTorch's own.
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
