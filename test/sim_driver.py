"""Runs PTX on the simulator through the CUDA driver API."""

import ctypes as c
import functools

import numpy as np
from environment import BUILD_DIR, keep_seed

LIBRARY = BUILD_DIR / "lib" / "libraddle_sim.so"
CHIPS = [80, 86, 89, 90, 100, 120]
MAX_DYNAMIC_SHARED, LARGE_CLUSTERS = 8, 14
CLUSTER_DIMENSION, PROGRAMMATIC_SERIALIZATION = 4, 6


class DriverError(Exception):
    """A call failed; the argument is the name of its status."""


@functools.cache
def library():
    loaded = c.CDLL(str(LIBRARY))
    assert loaded.cuInit(0) == 0
    return loaded


def call(name, *args):
    if status := getattr(library(), name)(*args):
        text = c.c_char_p()
        library().cuGetErrorName(status, c.byref(text))
        raise DriverError(text.value.decode())


def get(kind, name, *args):
    """Calls a function whose first parameter is its result."""
    result = kind()
    call(name, c.byref(result), *args)
    return result


def select(sm):
    call("cuCtxSetCurrent", get(c.c_void_p, "cuDevicePrimaryCtxRetain", CHIPS.index(sm)))


def pointer(array):
    return c.c_void_p(array.ctypes.data)


def allocate(size):
    return get(c.c_uint64, "cuMemAlloc_v2", c.c_size_t(size))


def upload(array):
    address = allocate(array.nbytes)
    call("cuMemcpyHtoD_v2", address, pointer(array), c.c_size_t(array.nbytes))
    return address


def download(address, array):
    call("cuMemcpyDtoH_v2", pointer(array), address, c.c_size_t(array.nbytes))
    return array


def load(ptx):
    keep_seed("ptx", ptx.encode())
    return get(c.c_void_p, "cuModuleGetFunction", get(c.c_void_p, "cuModuleLoadData", ptx.encode()), b"test")


class LaunchAttribute(c.Structure):
    _fields_ = (("id", c.c_uint64), ("value", c.c_uint * 16))


class LaunchConfig(c.Structure):
    _fields_ = (
        ("grid", c.c_uint * 3),
        ("block", c.c_uint * 3),
        ("shared", c.c_uint),
        ("stream", c.c_void_p),
        ("attributes", c.POINTER(LaunchAttribute)),
        ("count", c.c_uint),
    )


def dim3(size):
    return (*np.atleast_1d(size).tolist(), 1, 1)[:3]


def launch(function, values=(), grid=1, block=32, shared=0, cluster=None, dependent=False):
    parameters = (c.c_void_p * len(values))(*map(c.addressof, values))
    given = [(CLUSTER_DIMENSION, dim3(cluster))] if cluster else []
    given += [(PROGRAMMATIC_SERIALIZATION, (1,))] if dependent else []
    if not given:
        call("cuLaunchKernel", function, *dim3(grid), *dim3(block), shared, None, parameters, None)
        return
    config = LaunchConfig(dim3(grid), dim3(block), shared, None, (LaunchAttribute * 2)(*given), len(given))
    call("cuLaunchKernelEx", c.byref(config), function, parameters, None)


def kernel(body, buffers=0, sm=89, version="8.7", before="", bounds=""):
    """A module whose kernel `test` runs `body`.

    %arg0, %arg1... hold the buffers, %t the thread's x, %b the block's x and %i the thread's index in the grid.
    %own0, %own1... point to word %i of each buffer. `smem` is the dynamic shared array and %s its address.
    """
    parameters = ", ".join(f".param .u64 .ptr .align 1 arg{i}" for i in range(buffers))
    loads = "".join(f"ld.param.u64 %arg{i}, [arg{i}]; mad.wide.u32 %own{i}, %i, 4, %arg{i}; " for i in range(buffers))
    return f""".version {version}
.target sm_{sm}
.address_size 64
.extern .shared .align 16 .b8 smem[]; {before}
.visible .entry test({parameters}) {bounds} {{
.reg .pred %p<9>; .reg .b16 %h<9>; .reg .b32 %r<33>, %t, %b, %i, %s; .reg .b64 %d<33>, %arg<9>, %own<9>;
mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; mov.u32 %i, %ntid.x; mad.lo.u32 %i, %i, %b, %t; mov.u32 %s, smem; {loads}
{body}
ret;
}}
"""


def run(body, *buffers, grid=1, block=32, shared=0, sm=89, cluster=None, **options):
    """Runs `kernel(body)`. A buffer is an array, which is updated in place, or a device address."""
    select(int(str(sm).rstrip("af")))
    function = load(kernel(body, len(buffers), sm, **options))
    addresses = [upload(b) if isinstance(b, np.ndarray) else b for b in buffers]
    launch(function, addresses, grid, block, shared, cluster)
    for buffer, address in zip(buffers, addresses, strict=True):
        if isinstance(buffer, np.ndarray):
            download(address, buffer)
            call("cuMemFree_v2", address)


def apply(instruction, result_type, *inputs, **options):
    """Runs an instruction for each element of the inputs.

    In `instruction`, $0 is the result and $1, $2... are the inputs. Booleans are predicates.
    """
    count = len(inputs[0])
    arrays = [np.resize(array, -(-count // 32) * 32) for array in (np.zeros(count, result_type), *inputs)]
    lines = []
    for n, array in enumerate(arrays):
        bits = 8 * array.itemsize
        register = {8: "%h", 16: "%h", 32: "%r", 64: "%d"}[bits] + str(n)
        instruction = instruction.replace(f"${n}", f"%p{n}" if array.dtype == bool else register)
        lines.append(f"mad.wide.u32 %own{n}, %i, {array.itemsize}, %arg{n};")
        if n == 0:
            store = f"st.global.b{bits} [%own0], {register};"
            store = "selp.u16 %h0, 1, 0, %p0; " + store if array.dtype == bool else store
            continue
        lines.append(f"ld.global.b{bits} {register}, [%own{n}];")
        if array.dtype == bool:
            lines.append(f"setp.ne.u16 %p{n}, {register}, 0;")
    run("\n".join([*lines, instruction + ";", store]), *arrays, grid=len(arrays[0]) // 32, **options)
    return arrays[0][:count]


def words(count):
    return np.zeros(count, np.uint32)
