"""A compiled program, and calls of its functions."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from raddle import _arrays, _native, _streams
from raddle._devices import DeviceChoice as DeviceChoice
from raddle._devices import Devices
from raddle._native import Error
from raddle._streams import StreamChoice
from raddle._warm import WarmCalls

Item = TypeVar("Item")


def choose_function(functions: Mapping[str, Item], name: str | None) -> Item:
    if name is None and len(functions) == 1:
        [name] = functions
    if name is not None and name in functions:
        return functions[name]
    names = ", ".join(f"@{name}" for name in functions) or "no public function"
    raise Error(f"there is no function @{name}; the program has {names}" if name else f"name one function of: {names}")


@dataclass(frozen=True)
class Kernel:
    name: str
    ptx: str = field(repr=False)
    #: The machine code, which is empty if ptxas was not found.
    cubin: bytes = field(repr=False)
    threads: int
    shared_bytes: int


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.kernel.name


@dataclass(frozen=True)
class TensorType:
    """An argument or a result. A size or a stride of -1 is decided by each call."""

    #: The element type as MLIR spells it, such as "bf16".
    element: str
    shape: list[int]
    #: The strides in elements, or None for a dense tensor.
    strides: list[int] | None
    #: For a result: the number of the argument that it is written into.
    in_place: int | None
    #: For an argument: whether `initial_state` gives an array for it.
    has_initial_value: bool = False
    #: For an integer argument: whether it also accepts unsigned arrays, because no op reads it as signed.
    takes_unsigned: bool = False
    #: The name, which is empty if the function gives it none.
    name: str = ""


class Function:
    def __init__(
        self, program: "Program", number: int, name: str, arguments: list[TensorType], results: list[TensorType]
    ) -> None:
        self.name, self.arguments, self.results = name, arguments, results
        # A reference to the program would form a cycle, and delay the release of its device memory.
        self._artifact, self._devices, self._kernels = program._artifact, program._devices, program.kernels
        self._number = number
        self._written = {result.in_place for result in results} - {None}
        self._warm: WarmCalls | None = None

    @property
    def launches(self) -> list[Launch]:
        """The launches in order, for aligned tensors. A function with dynamic sizes needs `launches_for`."""
        if any(-1 in (*argument.shape, *(argument.strides or ())) for argument in self.arguments):
            raise Error(f"the launches of @{self.name} depend on its arguments' sizes; use launches_for(*shapes)")
        return self.launches_for(*(argument.shape for argument in self.arguments))

    def launches_for(self, *shapes: Sequence[int]) -> list[Launch]:
        self._check_count("arguments", self.arguments, shapes)
        layouts = [
            (argument.element, shape, [] if -1 in (argument.strides or ()) else argument.strides or [])
            for argument, shape in zip(self.arguments, shapes, strict=True)
        ]
        call = _native.Call(self._artifact, self._number, layouts)
        return [Launch(self._kernels[kernel], tuple(grid)) for kernel, grid in call.launches()]

    def initial_state(self, like: Any = None) -> list[Any]:
        """New arrays for the arguments that have an initial value, such as a cache, in order.

        They are NumPy's, or of the kind and on the device that a call with the array `like` gives its results.
        """
        gpu = None if like is None else self._find_gpu([like], like if _arrays.is_torch(like) else None, None)
        fill = partial(self._artifact.copy_initial_value, self._number)
        return [
            _arrays.filled(argument.element, argument.shape, partial(fill, number), like, gpu)
            for number, argument in enumerate(self.arguments)
            if argument.has_initial_value
        ]

    def __call__(self, /, *arguments: Any, out: Any = None, stream: StreamChoice = None, **named: Any) -> Any:
        """Returns the result, or a tuple if there are several. `out` gives the arrays to write them into.

        The arguments that are given by position are followed by those that are `named`.

        On a GPU the call only enqueues kernels, on `stream`, which may be a `CUstream`. Without one that is
        PyTorch's current stream for its tensors, and else the default stream.
        """
        if named:
            arguments += self._in_order(named, len(arguments))
        is_plain = out is None and stream is None
        if is_plain and self._warm and (returned := self._warm.repeat(arguments)) is not None:
            return returned[0] if len(returned) == 1 else tuple(returned)
        self._check_count("arguments", self.arguments, arguments)
        outs = [] if out is None else list(out) if isinstance(out, tuple | list) else [out]
        if out is not None:
            self._check_count("results", self.results, outs)
        arrays = [*arguments, *outs]
        like = next(filter(_arrays.is_torch, arrays), None)
        gpu = self._find_gpu(arrays, like, stream)

        views = [self._take_argument(number, array, gpu) for number, array in enumerate(arguments)]
        layouts = [
            (declared.element, view.shape, view.strides if declared.strides else [])
            for view, declared in zip(views, self.arguments, strict=True)
        ]
        call = _native.Call(self._artifact, self._number, layouts)
        results = []
        for number, (declared, shape) in enumerate(zip(self.results, call.result_shapes(), strict=True)):
            if declared.in_place is not None:
                if outs and outs[number] is not arguments[declared.in_place]:
                    raise Error(f"result {number} of @{self.name} is written into argument {declared.in_place}")
                results.append(arguments[declared.in_place])
                views.append(views[declared.in_place])
            else:
                results.append(outs[number] if outs else _arrays.allocate(declared.element, shape, like, gpu))
                views.append(self._take_result(number, results[-1], shape, gpu))

        if gpu:
            _streams.enqueue(call, views, gpu, stream)
            for result in results:
                if isinstance(result, _arrays.DeviceArray):
                    result._gpu = gpu
        else:
            self._devices.run_on_host(call, _native.Addresses([view.address for view in views]))
        is_uncopied = all(view.owner is array for view, array in zip(views, arguments, strict=False))
        if is_plain and like is not None and is_uncopied and WarmCalls.suits(arguments):
            self._warm = self._warm or WarmCalls(self._devices, [result.in_place for result in self.results])
            self._warm.remember(arguments, call, results)
        return results[0] if len(results) == 1 else tuple(results)

    def _in_order(self, named: dict[str, Any], first: int) -> tuple[Any, ...]:
        names = [argument.name for argument in self.arguments[first:]]
        if named.keys() != set(names) or "" in named:
            raise Error(f"@{self.name} still needs the arguments {names}, but the call names {[*named]}")
        return tuple(named[name] for name in names)

    def _check_count(self, what: str, declared: Sequence[object], given: Sequence[object]) -> None:
        if len(given) != len(declared):
            raise Error(f"the number of {what} of @{self.name} is {len(declared)}, but the call has {len(given)}")

    def _name(self, position: int) -> str:
        """Positions count the arguments, then the results."""
        count = len(self.arguments)
        which = f"argument {position}" if position < count else f"result {position - count}"
        return f"{which} of @{self.name}"

    def _place_of(self, position: int, array: Any) -> int | None:
        try:
            return _arrays.gpu_of(array)
        except TypeError as error:
            raise TypeError(f"{self._name(position)}: {error}") from None

    def _find_gpu(self, arrays: Sequence[Any], tensor: Any, stream: StreamChoice) -> _arrays.Gpu | None:
        places = [self._place_of(number, array) for number, array in enumerate(arrays)]
        ordinal = next(iter(places), None)
        for number, place in enumerate(places):
            if place != ordinal:
                wanted, found = ("the host" if gpu is None else f"cuda:{gpu}" for gpu in (ordinal, place))
                name = self._name(number)
                raise Error(f"{name} must be on {wanted}, as the call's first array is, but is on {found}")
        if ordinal is None:
            return None
        handle = _streams.handle_of(stream, ordinal, tensor is not None)
        return _arrays.Gpu(ordinal, handle, self._devices.gpu(ordinal), self._devices.stream(ordinal, handle))

    def _take_argument(self, number: int, array: Any, gpu: _arrays.Gpu | None) -> _arrays.View:
        declared, view = self.arguments[number], _arrays.view_of(array, gpu)
        what = f"argument {number} of @{self.name}"
        is_unsigned = view.element == _arrays.UNSIGNED_NAMES.get(declared.element)
        if is_unsigned and not declared.takes_unsigned:
            raise Error(f"{what} is read as signed {declared.element}, but the array is of {view.element}")
        if not (is_unsigned or view.element == declared.element) or len(view.shape) != len(declared.shape):
            raise Error(f"{what} must be {_spell(declared)}, but is {_spell(view)}")
        if number in self._written:
            _check_writable(what, array)
        wanted = declared.strides or _arrays.dense_strides(view.shape)
        if view.has_strides(wanted):
            return view
        # A GPU's arrays are never copied behind the caller's back.
        copy = None if gpu or number in self._written else _arrays.dense_copy(array)
        if copy is not None and (dense := _arrays.view_of(copy, gpu)).has_strides(wanted):
            return dense
        raise Error(f"{what} must have the strides {wanted}, but has {list(view.strides)}")

    def _take_result(self, number: int, array: Any, shape: list[int], gpu: _arrays.Gpu | None) -> _arrays.View:
        element, view = self.results[number].element, _arrays.view_of(array, gpu)
        what = f"result {number} of @{self.name}"
        if (view.element, list(view.shape)) != (element, shape):
            raise Error(f"{what} must be {_spell(replace(view, element=element, shape=shape))}, but is {_spell(view)}")
        if not view.has_strides(_arrays.dense_strides(shape)):
            raise Error(f"{what} must be dense, but has the strides {list(view.strides)}")
        _check_writable(what, array)
        return view


def _check_writable(what: str, array: object) -> None:
    if isinstance(array, np.generic) or (isinstance(array, np.ndarray) and not array.flags.writeable):
        raise Error(f"{what} is written, but the array is read-only")


def _spell(tensor: TensorType | _arrays.View) -> str:
    return f"tensor<{'x'.join([*('?' if size < 0 else str(size) for size in tensor.shape), tensor.element])}>"


class Program:
    """Kernels, weights, and a launch plan for each function. Threads may share it.

    A program of one function stands for that function; `program[name]` gives any.
    """

    def __init__(self, artifact: _native.Artifact, device: DeviceChoice = "auto") -> None:
        self._artifact = artifact
        self._devices = Devices(artifact, device)
        #: `kernels` and `launches` describe `target`, which is the first of `targets`.
        self.target, self.targets = artifact.target, artifact.targets

    @cached_property
    def kernels(self) -> list[Kernel]:
        return [Kernel(*fields) for fields in self._artifact.kernels()]

    @cached_property
    def functions(self) -> dict[str, Function]:
        return {
            name: Function(self, number, name, [TensorType(*t) for t in arguments], [TensorType(*t) for t in results])
            for number, (name, arguments, results) in enumerate(self._artifact.functions())
        }

    def __getitem__(self, name: str) -> Function:
        return choose_function(self.functions, name)

    def __call__(self, /, *arguments: Any, out: Any = None, stream: StreamChoice = None, **named: Any) -> Any:
        return choose_function(self.functions, None)(*arguments, out=out, stream=stream, **named)

    @property
    def launches(self) -> list[Launch]:
        return choose_function(self.functions, None).launches

    def launches_for(self, *shapes: Sequence[int]) -> list[Launch]:
        return choose_function(self.functions, None).launches_for(*shapes)

    def initial_state(self, like: Any = None) -> list[Any]:
        return choose_function(self.functions, None).initial_state(like)

    def save(self, path: str | os.PathLike[str], *, graph: bool = True) -> None:
        """Writes the artifact atomically.

        Without its `graph` it runs, but cannot be checked against the reference or tuned.
        """
        self._artifact.save(str(Path(path).absolute()), graph)

    def __repr__(self) -> str:
        return f"Program({', '.join(f'@{name}' for name in self.functions)} for {','.join(self.targets)})"
