"""Runs one case of the PTX corpus, with the standard library alone.

usage: corpus.py FOLDER

The corpus holds other compilers' kernels. The simulator is held to their expected results, and this holds the results
to a GPU.
"""

from __future__ import annotations

import ctypes
import json
import math
import struct
import sys
import zipfile
from pathlib import Path
from typing import Any

from driver import Driver, DriverError

# Values from cuda.h. Those of a tensor map's options are their positions here.
MAX_DYNAMIC_SHARED_BYTES = 8
CLUSTER_DIMENSION = 4
TENSOR_MAP_OPTIONS = {
    "tensorDataType": [
        f"DATA_TYPE_{name}"
        for name in (
            "UINT8",
            "UINT16",
            "UINT32",
            "INT32",
            "UINT64",
            "INT64",
            "FLOAT16",
            "FLOAT32",
            "FLOAT64",
            "BFLOAT16",
        )
    ],
    "interleave": ["INTERLEAVE_NONE", "INTERLEAVE_16B", "INTERLEAVE_32B"],
    "swizzle": ["SWIZZLE_NONE", "SWIZZLE_32B", "SWIZZLE_64B", "SWIZZLE_128B"],
    "l2Promotion": ["L2_PROMOTION_NONE", "L2_PROMOTION_L2_64B", "L2_PROMOTION_L2_128B", "L2_PROMOTION_L2_256B"],
    "oobFill": ["FLOAT_OOB_FILL_NONE", "FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA"],
}

STRUCT_CODES = {"f32": "f", "f16": "e", "s32": "i", "u32": "I", "s64": "q", "u64": "Q"}


def decode_e4m3(code: int) -> float:
    exponent, mantissa = divmod(code & 0x7F, 8)
    magnitude = math.nan if code & 0x7F == 0x7F else math.ldexp(mantissa + 8 * (exponent > 0), max(exponent, 1) - 10)
    return -magnitude if code & 0x80 else magnitude


def decode(data: bytes, dtype: str) -> list[float]:
    if dtype == "e4m3":
        return [decode_e4m3(code) for code in data]
    # These two are the upper halves of wider types.
    if dtype == "e5m2":
        return decode(b"".join(bytes([0, code]) for code in data), "f16")
    if dtype == "bf16":
        return decode(b"".join(b"\0\0" + data[at : at + 2] for at in range(0, len(data), 2)), "f32")
    return [value for (value,) in struct.iter_unpack("<" + STRUCT_CODES[dtype], data)]


def agrees(got: float, expected: float, check: dict[str, Any]) -> bool:
    if math.isnan(expected):
        return math.isnan(got)
    if isinstance(expected, int) or math.isinf(expected):
        return got == expected
    if check["signed_zero"] and expected == 0 and math.copysign(1, got) != math.copysign(1, expected):
        return False
    return bool(abs(got - expected) <= check["atol"] + check["rtol"] * abs(expected))


class CorpusCase:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.spec = json.loads((folder / "case.json").read_text())
        self.driver = Driver()
        self.addresses: dict[str, int] = {}

    def read_array(self, key: str) -> bytes:
        with zipfile.ZipFile(self.folder / "data.npz") as archive:
            header, data = archive.read(f"{key}.npy")[10:].split(b"\n", 1)
        if b"'fortran_order': False" not in header:
            sys.exit(f"{key} is not in row-major order")
        return data

    def encode_tensor_map(self, parameter: dict[str, Any], destination: int) -> None:
        data_type, *options = (
            names.index(parameter[key].removeprefix("CU_TENSOR_MAP_")) for key, names in TENSOR_MAP_OPTIONS.items()
        )
        sizes = [struct.pack(f"{len(parameter[key])}Q", *parameter[key]) for key in ("globalDim", "globalStrides")]
        box = [struct.pack(f"{len(parameter[key])}I", *parameter[key]) for key in ("boxDim", "elementStrides")]
        address = ctypes.c_uint64(self.addresses[parameter["buffer"]] + parameter["byte_offset"])
        head = (ctypes.c_uint64(destination), data_type, parameter["tensorRank"], address)
        self.driver.call("cuTensorMapEncodeTiled", *head, *sizes, *box, *options)

    def store_parameter(self, parameter: dict[str, Any], slot: int) -> None:
        if parameter["kind"] == "tensor_map":
            self.encode_tensor_map(parameter, slot)
        elif parameter["kind"] == "buffer":
            ctypes.c_uint64.from_address(slot).value = self.addresses[parameter["buffer"]]
        elif parameter["kind"] == "scalar":
            value = struct.pack(STRUCT_CODES[parameter["type"]], parameter["value"])
            ctypes.memmove(slot, value, len(value))

    def launch(self) -> None:
        spec, driver = self.spec, self.driver
        module = driver.fetch("cuModuleLoadData", (self.folder / "kernel.ptx").read_bytes())
        kernel = driver.fetch("cuModuleGetFunction", module, spec["entry"].encode())
        driver.call("cuFuncSetAttribute", kernel, MAX_DYNAMIC_SHARED_BYTES, spec["dynamic_shared_bytes"])

        # Each parameter gets a zeroed slot with the size and alignment of the largest kind, a tensor map.
        count = len(spec["params"])
        storage = ctypes.create_string_buffer(128 * (count + 1))
        slots = [(ctypes.addressof(storage) // 128 + 1 + number) * 128 for number in range(count)]
        for number, parameter in enumerate(spec["params"]):
            self.store_parameter(parameter, slots[number])

        # A CUlaunchAttribute and a CUlaunchConfig.
        cluster = ctypes.create_string_buffer(struct.pack("i4x3I52x", CLUSTER_DIMENSION, *spec["cluster"]))
        geometry = (*spec["grid"], *spec["block"], spec["dynamic_shared_bytes"])
        config = struct.pack("7IPPI4x", *geometry, 0, ctypes.addressof(cluster), math.prod(spec["cluster"]) > 1)
        driver.call("cuLaunchKernelEx", config, kernel, struct.pack(f"{count}P", *slots), None)
        driver.call("cuCtxSynchronize")

    def download(self, name: str, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        self.driver.call("cuMemcpyDtoH_v2", data, ctypes.c_uint64(self.addresses[name]), ctypes.c_size_t(size))
        return data.raw

    def find_faults(self) -> list[str]:
        spec, driver = self.spec, self.driver
        driver.enter(spec["target"])
        before = {buffer["name"]: self.read_array(buffer["initial"]) for buffer in spec["buffers"]}
        for name, data in before.items():
            address = driver.fetch("cuMemAlloc_v2", ctypes.c_size_t(len(data)))
            driver.call("cuMemcpyHtoD_v2", address, data, ctypes.c_size_t(len(data)))
            self.addresses[name] = address.value
        self.launch()
        after = {name: self.download(name, len(data)) for name, data in before.items()}

        inputs = [buffer["name"] for buffer in spec["buffers"] if buffer["role"] == "input"]
        faults = [f"the kernel wrote to its input {name}" for name in inputs if after[name] != before[name]]
        for check in spec["checks"]:
            got = decode(after[check["buffer"]], check["dtype"])
            expected = decode(
                self.read_array(check["expected"]), check["dtype"] if check["dtype"][0] in "su" else "f32"
            )
            wrong = [at for at, value in enumerate(expected) if not agrees(got[at], value, check)]
            if wrong:
                first = f"element {wrong[0]} is {got[wrong[0]]}, not {expected[wrong[0]]}"
                faults.append(f"{len(wrong)} of {len(got)} elements of {check['buffer']} are wrong; {first}")
        return faults


if __name__ == "__main__":
    try:
        sys.exit("\n".join(CorpusCase(Path(sys.argv[1])).find_faults()) or 0)
    except DriverError as error:
        sys.exit(str(error))
