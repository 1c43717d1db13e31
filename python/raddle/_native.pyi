from collections.abc import Callable, Sequence
from mmap import mmap
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

# The fields of a `TensorType`.
_Declared: TypeAlias = tuple[str, list[int], list[int] | None, int | None, bool, bool]

class Error(RuntimeError): ...
class CompileError(Error): ...

class Progress:
    done: int
    total: int

class Request:
    dump_dir: str
    assemble: bool
    drafts_kernels: bool
    batch_invariant: bool
    def __init__(
        self,
        text: bytes | mmap,
        name: bytes,
        weights: Sequence[tuple[str, npt.NDArray[np.uint8]]],
        target: str,
        decompose: bool,
        tuning: tuple[bytes, str] | None,
    ) -> None:
        """The program keeps `weights` without a copy. `tuning` is the content and the name of a tuning file."""

def compile(request: Request, progress: Progress, /) -> tuple[Artifact, list[str]]:
    """Returns the program and the compiler's diagnostics. Warnings start with "warning: "."""

def finish_drafts(request: Request, progress: Progress, /) -> list[Artifact]:
    """Returns a program for each draft in the request's text, which only holds that kernel's code."""

def report(
    request: Request, function: str, shapes: Sequence[tuple[int, Sequence[int]]], progress: Progress, /
) -> tuple[str, str, str]:
    """Returns the report as text, as JSON and as HTML."""

def check_tuning(text: bytes, name: str, /) -> None: ...
def write_file(path: bytes, text: str, /) -> None: ...
def count_flops(text: bytes | mmap, name: bytes, /) -> list[tuple[str, int | None, str]]:
    """Returns the name, the FLOP count and the formula of each public function."""

def targets() -> list[str]: ...
def target_for(capability: int, /) -> str | None: ...
def gpus() -> list[int]:
    """Returns the compute capability of each GPU, such as 89."""

def find_ptxas() -> str | None: ...

class Artifact:
    target: str
    targets: list[str]
    def __init__(self, path: str, /) -> None: ...
    def save(self, path: str, graph: bool = True) -> None: ...
    def copy_initial_value(self, function: int, argument: int, memory: npt.NDArray[np.uint8], /) -> None: ...
    def with_kernels(self, finished: dict[int, Artifact], /) -> Artifact:
        """A copy of a program of drafts with only these kernels. It refuses a call that needs another."""

    def kernels(self) -> list[tuple[str, str, bytes, int, int]]: ...
    def functions(self) -> list[tuple[str, list[_Declared], list[_Declared]]]: ...

class Addresses:
    """Those of the arguments, then of the results."""

    def __init__(self, addresses: Sequence[int], /) -> None: ...
    def __bytes__(self) -> bytes: ...

class TensorReader:
    def __init__(self, type: type, admit: Callable[[Any], bool] | None = None) -> None:
        """`admit` gets each object that the last call did not have in the same place and on the same stream."""

    def read(self, objects: tuple[Any, ...], count: int, /) -> Any:
        """Returns a key for all but the addresses, the `Addresses`, and the current stream, or None if not admitted."""

class Call:
    """A function with checked types, shapes and strides. A dense argument has no strides."""

    def __init__(
        self, artifact: Artifact, function: int, arguments: Sequence[tuple[str, Sequence[int], Sequence[int]]], /
    ) -> None: ...
    def result_shapes(self) -> list[list[int]]: ...
    def place(self, arguments: Addresses, fresh: Sequence[int], /) -> Addresses:
        """Adds the arguments without elements and the results. `fresh` has those that are not written in place."""

    def workspace_bytes(self) -> int: ...
    def launches(self) -> list[tuple[int, list[int]]]: ...

class Executable:
    simulated: bool
    def __init__(self, artifact: Artifact, kind: str, ordinal: int | None) -> None: ...
    def allocate(self, size: int, /) -> Memory: ...

class Memory:
    address: int
    def upload(self, content: npt.NDArray[np.uint8], /) -> None: ...
    def to_dlpack(self, element: str, shape: Sequence[int], ordinal: int, /) -> Any: ...

class Stream:
    def __init__(self, executable: Executable, handle: int, replays: bool = False) -> None:
        """With `replays`, a call launches its kernels as one CUDA graph."""

    def run(self, call: Call, addresses: Addresses, workspace: int, /) -> None:
        """A `workspace` of 0 selects the stream's own workspace."""

    def run_on_host(self, call: Call, addresses: Addresses, progress: Progress, /) -> None: ...
    def is_captured(self) -> bool: ...
    def hold(self, objects: object, /) -> None:
        """Keeps `objects` alive until the calls enqueued so far have ended."""

    def synchronize(self) -> None: ...

def take_left_errors() -> list[str]:
    """Returns the unreported kernel errors of the streams that have been destroyed."""

def from_dlpack(capsule: object, /) -> tuple[str, list[int], list[int], int, object]:
    """Returns the element type, the shape, the strides, the address, and an object that keeps the memory alive."""
