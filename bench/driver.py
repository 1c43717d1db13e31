"""The CUDA driver API through ctypes. NVIDIA's own bindings cannot load the simulator in the driver's place."""

import ctypes
import os
import re
from typing import Any

# Values from cuda.h.
CAPABILITY_MAJOR = 75
CAPABILITY_MINOR = 76

SIMULATOR = "libraddle_sim.so"
#: Kernels are timed on a card that runs one of these.
TIMED_TARGETS = ["sm_90a", "sm_100f", "sm_120f"]


def capability_of(target: str) -> int:
    return int(re.findall(r"\d+", target)[0])


def runs(capability: int, target: str) -> bool:
    wanted = capability_of(target)
    return wanted <= capability <= {"a": wanted, "f": wanted // 10 * 10 + 9}.get(target[-1], capability)


def driver_path() -> str:
    """The library that Raddle's runtime loads."""
    return os.environ.get("RADDLE_CUDA_DRIVER") or "libcuda.so.1"


class DriverError(Exception):
    pass


class Driver:
    def __init__(self, path: str) -> None:
        self.is_simulated = path.endswith(SIMULATOR)
        try:
            self._library = ctypes.CDLL(path)
        except OSError as error:
            raise DriverError(f"cannot load the driver: {error}") from None
        self.call("cuInit", 0)

    def call(self, function: str, *arguments: Any) -> None:
        status = self._library[function](*arguments)
        if status:
            name = ctypes.c_char_p()
            self._library.cuGetErrorName(status, ctypes.byref(name))
            raise DriverError(f"{function}: {name.value.decode() if name.value else status}")

    def fetch(self, function: str, *arguments: Any) -> ctypes.c_uint64:
        """Calls a function whose first parameter receives a handle, an address or a count."""
        result = ctypes.c_uint64()
        self.call(function, ctypes.byref(result), *arguments)
        return result

    def devices(self) -> list[int]:
        return [self.fetch("cuDeviceGet", ordinal).value for ordinal in range(self.fetch("cuDeviceGetCount").value)]

    def name(self, device: int) -> str:
        text = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", text, len(text), device)
        return text.value.decode()

    def describe(self) -> str:
        major, minor = divmod(self.fetch("cuDriverGetVersion").value, 1000)
        return f"{', '.join(map(self.name, self.devices()))}; a driver for CUDA {major}.{minor // 10}"

    def capability(self, device: int) -> int:
        major = self.fetch("cuDeviceGetAttribute", CAPABILITY_MAJOR, device).value
        return 10 * major + self.fetch("cuDeviceGetAttribute", CAPABILITY_MINOR, device).value

    def device_for(self, target: str) -> int | None:
        """The earliest chip that runs code for `target`, or for one of several between commas."""
        able = [d for d in self.devices() if any(runs(self.capability(d), each) for each in target.split(","))]
        return min(able, key=self.capability, default=None)

    def timed_target(self) -> str:
        return next(target for target in TIMED_TARGETS if self.device_for(target) is not None)

    def enter(self, target: str) -> int:
        """Makes the context of that chip the current one."""
        if (device := self.device_for(target)) is None:
            raise DriverError(f"no device runs {target}")
        self.call("cuCtxSetCurrent", self.fetch("cuDevicePrimaryCtxRetain", device))
        return device
