"""include/raddle-c/Runtime.h through ctypes. A failure raises `Failure`."""

import ctypes
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p

from environment import BUILD_DIR
from handmade import TYPES

AUTO, CUDA, SIMULATOR = range(3)


class Failure(Exception):
    pass


class Tensor(ctypes.Structure):
    _fields_ = (("type", c_int), ("rank", c_size_t), ("shape", c_int64 * 16), ("address", c_uint64))


class FunctionInfo(ctypes.Structure):
    _fields_ = (("index", c_size_t), ("arguments", c_size_t), ("results", c_size_t))


def tensor(element, shape, address=0):
    return Tensor(TYPES.index(element), len(shape), tuple(shape), address)


def as_array(tensors):
    return (Tensor * len(tensors))(*tensors), c_size_t(len(tensors))


def invoke(name, *arguments, returns=c_bool):
    library = ctypes.CDLL(str(BUILD_DIR / "lib/libraddle_runtime.so"))
    function = library["raddle" + name]
    function.restype = returns
    result = function(*arguments)
    if returns is not None and not result:
        raise Failure(invoke("GetLastError", returns=c_char_p).decode())
    return c_void_p(result) if returns is c_void_p else result


class Program:
    """A loaded artifact with one context."""

    def __init__(self, path, kind=SIMULATOR, device=-1, stream=None, function=None):
        self.handle = invoke("ProgramLoad", bytes(path), kind, device, returns=c_void_p)
        self.device = invoke("ProgramGetDeviceName", self.handle, returns=c_char_p).decode()
        self.function = FunctionInfo()
        invoke("ProgramFindFunction", self.handle, function and function.encode(), ctypes.byref(self.function))
        self.context = invoke("ContextCreate", self.handle, c_void_p(stream), returns=c_void_p)

    def close(self):
        invoke("ProgramDestroy", self.handle, returns=None)
        invoke("ContextDestroy", self.context, returns=None)

    def result_shapes(self, *arguments):
        results, count = as_array([Tensor()] * self.function.results)
        invoke("ProgramInferResults", self.handle, self.function, *as_array(arguments), results, count)
        return [result.shape[: result.rank] for result in results]

    def call(self, arguments, results):
        invoke("ContextCall", self.context, self.function, *as_array(arguments), *as_array(results))

    def synchronize(self):
        invoke("ContextSynchronize", self.context)

    def run(self, x):
        """Calls a function from one int8 array to another of its shape, in host memory."""
        y = x.copy()
        memory = [invoke("MemoryMap", self.handle, a.ctypes, c_size_t(a.nbytes), returns=c_void_p) for a in (x, y)]
        try:
            tensors = [tensor("i8", x.shape, invoke("MemoryGetAddress", m, returns=c_uint64)) for m in memory]
            self.call(tensors[:1], tensors[1:])
            self.synchronize()
        finally:
            for handle in memory:
                invoke("MemoryDestroy", handle, returns=None)
        return y
