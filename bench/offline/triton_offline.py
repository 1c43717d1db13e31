"""Compiles Triton's kernels without a GPU, and runs their PTX on the simulator."""

import ctypes as c
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import TMA_DTYPE_DEVICE_TO_HOST
from triton.tools.tensor_descriptor import TensorDescriptor

import raddle
from bench.driver import SIMULATOR, Driver

# Values from cuda.h.
MAX_DYNAMIC_SHARED_BYTES, MAPS_TO_DEVICE = 8, 2
TENSOR_MAP_BYTES, TENSOR_MAP_ALIGNMENT = 128, 64
SCALARS = {"i32": c.c_int32, "i64": c.c_int64, "fp32": c.c_float}


@cache
def simulator() -> Driver:
    return Driver(str(Path(os.environ["RADDLE_BUILD_DIR"], "lib", SIMULATOR)))


@dataclass
class Launch:
    """What `kernel[grid](*arguments, **options)` would do on a GPU. Options may only be constants."""

    kernel: Any
    grid: Sequence[int]
    arguments: Sequence[Any]
    options: dict[str, Any]
    #: What it writes.
    result: torch.Tensor

    def compile(self, target: str) -> Any:
        """From nothing, specialised for the arguments as a launch is, and with the ptxas that Raddle uses."""
        gpu = GPUTarget("cuda", int(target.removeprefix("sm_").removesuffix("a")), 32)
        triton.runtime.driver.set_active(
            SimpleNamespace(
                get_current_target=lambda: gpu, get_current_device=lambda: 0, get_current_stream=lambda device: 0
            )
        )
        self.kernel.device_caches.clear()
        paths = dict.fromkeys(["TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"], raddle._native.find_ptxas() or "")
        with patch.dict(os.environ, paths, TRITON_ALWAYS_COMPILE="1"):
            # Triton would declare the newest version of PTX that ptxas knows, which the simulator may not.
            return self.kernel.warmup(*self.arguments, grid=self.grid, ptx_version=90, **self.options)

    def run(self, compiled: Any, target: str) -> torch.Tensor:
        """The kernel works on the host's tensors in place."""
        cuda, about = simulator(), compiled.metadata
        cuda.enter(target)
        module = cuda.fetch("cuModuleLoadData", compiled.asm["ptx"].encode())
        function = cuda.fetch("cuModuleGetFunction", module, about.name.encode())
        cuda.call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_BYTES, about.shared)
        with ExitStack() as held:
            held.callback(cuda.call, "cuModuleUnload", module)

            @cache
            def mapped(start: int, size: int) -> int:
                cuda.call("cuMemHostRegister_v2", c.c_void_p(start), c.c_size_t(size), MAPS_TO_DEVICE)
                held.callback(cuda.call, "cuMemHostUnregister", c.c_void_p(start))
                return cuda.fetch("cuMemHostGetDevicePointer_v2", c.c_void_p(start), 0).value

            def address_of(tensor: torch.Tensor) -> c.c_uint64:
                storage = tensor.untyped_storage()
                return c.c_uint64(mapped(storage.data_ptr(), storage.nbytes()) + tensor.data_ptr() - storage.data_ptr())

            values: list[Any] = []
            layouts = iter(getattr(about, "tensordesc_meta", None) or ())
            for argument, kind in zip(self.arguments, compiled.src.signature.values(), strict=False):
                if isinstance(argument, TensorDescriptor):
                    values.append(_tensor_map(argument, address_of(argument.base), next(layouts)))
                    values += [*map(c.c_int32, argument.shape), *map(c.c_int64, argument.strides)]
                elif kind != "constexpr":
                    values.append(address_of(argument) if kind.startswith("*") else SCALARS[kind](argument))
            # Every kernel takes two scratch buffers.
            values += [c.c_uint64(), c.c_uint64()]
            parameters = (c.c_void_p * len(values))(*map(c.addressof, values))
            sizes = *(self.grid[0] * about.num_ctas, *self.grid[1:], 1, 1)[:3], 32 * about.num_warps, 1, 1
            cuda.call("cuLaunchKernel", function, *sizes, about.shared, None, parameters, None)
        return self.result


def _tensor_map(descriptor: Any, address: c.c_uint64, layout: dict[str, Any]) -> Any:
    room = c.create_string_buffer(TENSOR_MAP_BYTES + TENSOR_MAP_ALIGNMENT)
    result = (c.c_char * TENSOR_MAP_BYTES).from_buffer(room, -c.addressof(room) % TENSOR_MAP_ALIGNMENT)
    rank = len(descriptor.shape)
    # The driver lists the innermost dimension first, and leaves out its stride.
    sizes = (c.c_uint64 * rank)(*reversed(descriptor.shape))
    # Padded fp4 counts single numbers.
    sizes[0] *= 1 + layout["fp4_padded"]
    strides = (c.c_uint64 * rank)(*(stride * layout["elem_size"] for stride in reversed(descriptor.strides[:-1])))
    box, steps = (c.c_uint32 * rank)(*reversed(layout["block_size"])), (c.c_uint32 * rank)(*[1] * rank)
    element = TMA_DTYPE_DEVICE_TO_HOST[layout["elem_type"]]
    modes = 0, layout["swizzle"], 0, 0
    simulator().call("cuTensorMapEncodeTiled", result, element, rank, address, sizes, strides, box, steps, *modes)
    return result
