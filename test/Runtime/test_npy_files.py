"""Reading and writing .npy, through raddle-run on a function that returns its argument."""

import io
import subprocess

import ml_dtypes
import numpy as np
import pytest
from environment import keep_seed

NARROW = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
}


def encode(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, np.asanyarray(array), version)
    return stream.getvalue()


@pytest.fixture
def through(tmp_path):
    """Returns the array that comes out, or the error."""

    def run(data, element, rank=1):
        tensor = f"tensor<{'?x' * rank}{element}>"
        graph = f"func.func @same(%x: {tensor}) -> {tensor} {{ return %x : {tensor} }}"
        keep_seed("npy", data)
        (tmp_path / "in.npy").write_bytes(data)
        command = ["raddle-run", "--device=reference", "--input=in.npy", "--output=out.npy"]
        done = subprocess.run(command, input=graph, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode in (0, 1), done.stderr
        return done.stderr if done.returncode else np.load(tmp_path / "out.npy")

    return run


CUBE = np.arange(24).reshape(2, 3, 4) - 5


@pytest.mark.parametrize(
    ("array", "version", "element", "dtype"),
    [
        (CUBE.astype("<f4"), (1, 0), "f32", np.float32),
        (CUBE.astype(">f8"), (2, 0), "f32", np.float32),
        (CUBE.astype(">f2"), (3, 0), "bf16", np.float32),
        (np.asfortranarray(CUBE.astype("<f2")), None, "f16", np.float16),
        (np.asfortranarray(CUBE.astype(">i2")), None, "i64", np.int64),
        (CUBE, None, "i8", np.int8),
        (np.array([0, 255], np.uint8), None, "i16", np.int16),
        (CUBE > 3, None, "i1", np.bool_),
        (np.float64(1.5), None, "f16", np.float16),
        (np.zeros((3, 0)), None, "f32", np.float32),
    ],
)
def test_ordinary_files(through, array, version, element, dtype):
    result = through(encode(array, version), element, array.ndim)
    np.testing.assert_array_equal(result, array.astype(dtype), strict=True)


@pytest.mark.parametrize("element", NARROW)
def test_rounding(through, element):
    """Each finite number, each midpoint, and the doubles around it, which rounding through f32 gets wrong."""
    dtype = np.dtype(NARROW[element])
    with np.errstate(invalid="ignore"):
        numbers = np.arange(2 ** (8 * dtype.itemsize - 1), dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float64)
    numbers = numbers[np.isfinite(numbers)]
    low, high = numbers[:-1], numbers[1:]
    middle = (low + high) / 2
    even = np.where(np.arange(len(low)) % 2 == 0, low, high)
    given = np.concatenate([numbers, np.nextafter(middle, 0), middle, np.nextafter(middle, np.inf)])
    rounded = np.concatenate([numbers, low, even, high])
    result = through(encode(np.concatenate([given, -given])), element)
    assert result.astype(np.float64).tobytes() == np.concatenate([rounded, -rounded]).tobytes()


@pytest.mark.parametrize("element", [*NARROW, "f32"])
def test_overflow(through, element):
    limits = ml_dtypes.finfo(NARROW.get(element, np.float32))
    top, step = float(limits.max), 2.0 ** (limits.maxexp - 1 - limits.nmant)
    np.testing.assert_array_equal(through(encode([top + step / 4, np.nan, 1e-300]), element), [top, np.nan, 0])
    assert f"which does not fit {element}" in through(encode([0, -top - step]), element)
    infinite = through(encode([-np.inf]), element)
    assert "the array holds -inf" in infinite if element == "f8E4M3FN" else infinite == -np.inf


@pytest.mark.parametrize("element", NARROW)
def test_arrays_of_ml_dtypes(through, element):
    array = np.float32([[1, -2, 0.25], [3, 0, 448]]).astype(NARROW[element])
    for stored in (array, np.asfortranarray(array)):
        np.testing.assert_array_equal(through(encode(stored), element, rank=2), array.astype(np.float32))


def test_bytes_of_no_type_stand_for_one_type_only(through):
    array = np.ones(2, ml_dtypes.float8_e4m3fn)
    assert "can stand only for f8E4M3FN" in through(encode(array), "f8E5M2")


GOOD = encode(np.zeros(4, np.float32))


@pytest.mark.parametrize(
    ("data", "element", "message"),
    [
        (encode([2**31]), "i32", "the array holds 2147483648, which does not fit i32"),
        (encode([-129]), "i8", "the array holds -129, which does not fit i8"),
        (encode(np.array([256], np.uint16)), "i8", "the array holds 256, which does not fit i8"),
        (encode([1]), "f32", "expected elements of type f32, but the array holds int64"),
        (encode([1.0]), "i32", "expected elements of type i32, but the array holds float64"),
        (encode([1j]), "f32", "the element type '<c16' is not supported"),
        (encode(np.zeros(1, "i4,i4")), "i32", "structured arrays are not supported"),
        (b"1, 2, 3", "f32", "not a .npy file"),
        (GOOD[:40], "f32", "the .npy file is cut off: it ends inside its header"),
        (GOOD[:-1], "f32", "the .npy file is cut off: it has 3 of 4 elements"),
        (GOOD + b"\0", "f32", "the .npy file has more data than its shape holds"),
        (GOOD.replace(b"NUMPY\1", b"NUMPY\4"), "f32", "version 4 of the .npy format is not supported"),
        (GOOD.replace(b"(4,)", b"(-4)"), "f32", "the .npy header is malformed"),
        (GOOD.replace(b"(4,), }" + b" " * 10, b"(1000000000000,)}"), "f32", "the .npy file is cut off: it has 4 of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file(through, data, element, message):
    assert through(data, element).startswith(f"raddle-run: error: in.npy: {message}")
