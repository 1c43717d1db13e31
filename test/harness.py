"""Runs graphs through the built tools.

    [y] = run(graph, x, device="reference")
    assert len(check(graph, x, target="sm_80").launches) == 1
    assert "must agree" in error_of(graph, x, w)

A graph is MLIR text or a `Path`. Without arrays, raddle-run makes random arguments.
"""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

# Of a run that names none, so that no test depends on the machine's GPU.
TARGET = "sm_89"
# If set, graphs run for this target, whichever one a test names, unless they must fail.
FORCED_TARGET = None
REFUSED_PIN = re.compile(r"cannot use #raddle.schedule|bytes of shared memory with #raddle.schedule")
DTYPES = {
    "i1": np.bool_,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
}


class ToolError(Exception):
    """A tool reported an error. A crash is an AssertionError instead."""


class Outputs(list):
    """The results as arrays, bf16 and fp8 as f32, with what raddle-run printed and each launch's profile."""

    def __init__(self, arrays, log, launches):
        super().__init__(arrays)
        self.log = log
        self.launches = launches


def tensor(shape, element):
    """The MLIR type; a size may be "?"."""
    return f"tensor<{'x'.join([*map(str, shape), element])}>"


def element_of(array):
    return next(name for name, dtype in DTYPES.items() if array.dtype == dtype)


def type_of(array, dynamic=False):
    return tensor(["?"] * array.ndim if dynamic else array.shape, element_of(array))


def random(shape, element="f32", seed=0):
    """Standard normal floats, integers of the whole range, or fair booleans."""
    generator = np.random.default_rng([seed, *shape])
    if element == "i1":
        return np.asarray(generator.random(shape) < 0.5)
    if element.startswith("i"):
        limits = np.iinfo(DTYPES[element])
        return np.asarray(generator.integers(limits.min, limits.max, shape, limits.dtype, endpoint=True))
    return np.asarray(generator.standard_normal(shape)).astype(DTYPES[element])


def _call(command, text, **environment):
    done = subprocess.run(command, input=text, capture_output=True, text=True, env=os.environ | environment)
    log = done.stdout + done.stderr
    assert done.returncode in (0, 1), f"{command[0]} crashed with status {done.returncode}:\n{log}"
    if done.returncode:
        raise ToolError(log)
    return done


def _text_of(graph):
    return graph.read_text() if isinstance(graph, Path) else graph


def _count_results(text, function):
    header = re.search(rf"func\.func @{function or r'[^(]+'}\(", text)
    returned = re.search(r"^[^/\n]*(?<![\w%@])return\b([^:}]*)", text[header.end() :], re.MULTILINE)
    return returned[1].count("%")


def _save(path, array):
    array = np.asarray(array)
    fits_npy = array.dtype.type.__module__ == "numpy"
    np.save(path, array if fits_npy else array.astype(np.float32))


def optimize(graph, *passes):
    """The graph after raddle-opt's `passes`, such as "--raddle-decompose-sdpa"."""
    return _call(["raddle-opt", *passes], _text_of(graph)).stdout


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def ptx_of(graph, target=None):
    return _call(["raddle-compile", "-", f"--target={target or TARGET}", "--emit=ptx"], _text_of(graph)).stdout


def run(graph, *inputs, device="sim", target=None, function=None, passes=(), flags=(), may_be_forced=True):
    """Applies `passes`, then calls raddle-run with `flags`. The simulator makes all of its checks."""
    text = optimize(graph, *passes) if passes else _text_of(graph)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        target = (may_be_forced and FORCED_TARGET) or target or TARGET
        command = ["raddle-run", "-", f"--device={device}", f"--target={target}", *flags]
        command += [f"--function={function}"] if function else []
        for number, array in enumerate(inputs):
            _save(folder / f"input{number}.npy", array)
            command.append(f"--input={folder}/input{number}.npy")
        outputs = [folder / f"output{number}.npy" for number in range(_count_results(text, function))]
        command += [f"--output={path}" for path in outputs]
        profile = folder / "profile.jsonl"
        profile.touch()
        done = _call(command, text, RADDLE_SIM_CHECKS="strict", RADDLE_SIM_PROFILE=str(profile))
        launches = [json.loads(line) for line in profile.read_text().splitlines()]
        return Outputs(map(np.load, outputs), done.stdout + done.stderr, launches)


def check(graph, *inputs, flags=(), **options):
    """Like `run` on the simulator, and raises `ToolError` unless the results agree with the reference's."""
    return run(graph, *inputs, flags=["--check", *flags], **options)


def error_of(graph, *inputs, **options):
    """What a `run` that must fail prints."""
    try:
        run(graph, *inputs, may_be_forced=False, **options)
    except ToolError as error:
        return str(error)
    raise AssertionError("the run succeeded")


def replay(graph, target=None, flags=()):
    """Like `check` on random arguments, for three calls on one context, the last misaligned. Gives the launches."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        expected = [folder / f"expected{number}.npy" for number in range(_count_results(graph, None))]
        reference = ["raddle-run", "-", "--device=reference", f"--save-inputs={folder}", *flags]
        _call([*reference, *(f"--output={path}" for path in expected)], graph)
        target = FORCED_TARGET or target or TARGET
        _call(["raddle-compile", "-", f"--target={target}", "-o", folder / "a.rdl"], graph, RADDLE_PTXAS="")
        inputs = [folder / f"input{number}.npy" for number in range(len(list(folder.glob("input*"))))]
        profile = folder / "profile.jsonl"
        command = ["raddle-replay", "--device=sim", folder / "a.rdl", *inputs, *expected]
        _call(command, "", RADDLE_SIM_CHECKS="strict", RADDLE_SIM_PROFILE=str(profile))
        return [json.loads(line) for line in profile.read_text().splitlines()]
