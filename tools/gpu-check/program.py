"""An artifact that takes PyTorch's tensors, through the runtime's C API."""

from __future__ import annotations

import ctypes as c
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

# In the order of RaddleElementType.
DTYPES = [
    *(torch.bool, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float8_e4m3fn, torch.float8_e5m2, torch.float16, torch.bfloat16, torch.float32),
]
CUDA, ANY_DEVICE = 1, -1


class RaddleTensor(c.Structure):
    _fields_ = (("type", c.c_int), ("rank", c.c_size_t), ("shape", c.c_int64 * 16), ("address", c.c_uint64))


class RaddleFunction(c.Structure):
    _fields_ = (("index", c.c_size_t), ("arguments", c.c_size_t), ("results", c.c_size_t))


def poison(result: torch.Tensor) -> None:
    result.fill_(torch.nan if result.is_floating_point() else -1)


def _counted(tensors: Sequence[RaddleTensor]) -> tuple[Any, c.c_size_t]:
    return (RaddleTensor * len(tensors))(*tensors), c.c_size_t(len(tensors))


class Program:
    """It has one result that is not in place. Tensors on the CPU are mapped, which only the simulator allows."""

    def __init__(self, library: Path, artifact: Path, stream: int) -> None:
        self._library = c.CDLL(str(library))
        self._library.raddleGetLastError.restype = c.c_char_p
        self._program = self._handle("raddleProgramLoad", bytes(artifact), CUDA, ANY_DEVICE)
        self._function = RaddleFunction()
        self._call("raddleProgramFindFunction", c.c_bool, self._program, None, c.byref(self._function))
        self._context = self._handle("raddleContextCreate", self._program, c.c_void_p(stream))
        self._mapped: list[c.c_void_p] = []
        self._homes = [self._home_of(result) for result in range(self._function.results)]

    def _home_of(self, result: int) -> int:
        home = c.c_int64()
        self._call(
            "raddleProgramGetInPlace", c.c_bool, self._program, self._function, c.c_size_t(result), c.byref(home)
        )
        return home.value

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        function = self._library[name]
        function.restype = result
        if not (answer := function(*arguments)):
            raise RuntimeError(self._library.raddleGetLastError().decode())
        return answer

    def _handle(self, name: str, *arguments: Any) -> c.c_void_p:
        return c.c_void_p(self._call(name, c.c_void_p, *arguments))

    def _describe(self, tensor: torch.Tensor) -> RaddleTensor:
        address = tensor.data_ptr()
        if not tensor.is_cuda:
            memory = self._handle("raddleMemoryMap", self._program, c.c_void_p(address), c.c_size_t(tensor.nbytes))
            self._mapped.append(memory)
            address = self._call("raddleMemoryGetAddress", c.c_uint64, memory)
        return RaddleTensor(DTYPES.index(tensor.dtype), tensor.dim(), (c.c_int64 * 16)(*tensor.shape), address)

    def __call__(self, *inputs: torch.Tensor, poisoned: bool = False) -> torch.Tensor:
        results = (RaddleTensor * len(self._homes))()
        self._call(
            "raddleProgramInferResults",
            c.c_bool,
            self._program,
            self._function,
            *_counted([self._describe(tensor) for tensor in inputs]),
            results,
            c.c_size_t(len(results)),
        )
        self._unmap()
        kind = results[self._homes.index(-1)]
        result = torch.empty(kind.shape[: kind.rank], dtype=DTYPES[kind.type], device=inputs[0].device)
        if poisoned:
            poison(result)
        self.launch(inputs, result)
        return result

    def launch(self, inputs: Sequence[torch.Tensor], result: torch.Tensor) -> None:
        arguments = [self._describe(tensor) for tensor in inputs]
        results = [self._describe(result) if home < 0 else arguments[home] for home in self._homes]
        self._call(
            "raddleContextCall", c.c_bool, self._context, self._function, *_counted(arguments), *_counted(results)
        )
        if self._mapped:
            self.synchronize()
            self._unmap()

    def synchronize(self) -> None:
        self._call("raddleContextSynchronize", c.c_bool, self._context)

    def _unmap(self) -> None:
        while self._mapped:
            self._library.raddleMemoryDestroy(self._mapped.pop())

    def close(self) -> None:
        """Not left to the collector, since it waits for the stream and would break a capture."""
        self._library.raddleContextDestroy(self._context)
        self._library.raddleProgramDestroy(self._program)
