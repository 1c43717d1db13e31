"""Gathers many ops in one function, since a run costs more than an op."""

import math

import ml_dtypes
import numpy as np
from harness import DTYPES, element_of, run, tensor, type_of

FLOATS = ["f32", "f16", "bf16"]
FP8 = ["f8E4M3FN", "f8E5M2"]
INTEGERS = ["i8", "i16", "i32", "i64"]
PLAIN = "{op} {operands} : {results}"
CAST = "{op} {operands} : {types} to {results}"
NARROW = ["f16", "bf16", *FP8]

SAME_NAME = ["cbrt", "ceil", "cos", "cosh", "exp", "exp2", "expm1", "floor", "log", "log10", "log1p", "log2"]
SAME_NAME += ["sin", "sinh", "sqrt", "tan", "tanh", "trunc"]
UNARY = {
    "arith.negf": np.negative,
    "math.absf": np.abs,
    "math.acos": np.arccos,
    "math.acosh": np.arccosh,
    "math.asin": np.arcsin,
    "math.asinh": np.arcsinh,
    "math.atan": np.arctan,
    "math.atanh": np.arctanh,
    "math.erf": np.vectorize(math.erf),
    "math.erfc": np.vectorize(math.erfc),
    "math.round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "math.roundeven": np.rint,
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
}
UNARY |= {f"math.{name}": getattr(np, name) for name in SAME_NAME}
BINARY = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.remf": np.fmod,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "math.atan2": np.arctan2,
    "math.copysign": np.copysign,
    "math.powf": np.power,
}


def wide(array):
    return np.asarray(array).astype(np.float64)


def rounded(values, element):
    """Rounds once, to nearest even; ml_dtypes would go through f32, and does not saturate."""
    if element.startswith("i"):
        return np.asarray(values).astype(DTYPES[element])
    values = wide(values)
    limits = ml_dtypes.finfo(DTYPES[element])
    step = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 1, limits.minexp) - limits.nmant)
    values = np.rint(values / step) * step
    if element == "f8E4M3FN":
        values = np.clip(values, -448, 448)
    return np.asarray(values).astype(DTYPES[element])


def all_numbers(element):
    bits = 8 * np.dtype(DTYPES[element]).itemsize
    return np.arange(2**bits).astype(f"uint{bits}").view(DTYPES[element])


class Cases:
    """`operands` and `results` say whether those types have dynamic sizes."""

    def __init__(self, operands=False, results=False):
        self.dynamic_operands, self.dynamic_results = operands, results
        self.inputs, self.arguments, self.lines, self.results, self.expected = [], [], [], [], []

    def argument(self, array, static_ones=False):
        array = np.asarray(array)
        element = element_of(array)
        dynamic = [self.dynamic_operands and not (static_ones and size == 1) for size in array.shape]
        shape = ["?" if hidden else size for hidden, size in zip(dynamic, array.shape, strict=True)]
        self.inputs.append(array)
        self.arguments.append((f"%arg{len(self.arguments)}", tensor(shape, element)))
        return self.arguments[-1]

    def index(self, value):
        name = f"%index{len(self.lines)}"
        self.lines.append(f"{name} = arith.constant {value} : index")
        return name

    def add(self, op, operands, *expected, syntax="{op} {operands} {attributes} : ({types}) -> ({results})", **options):
        """Adds `op`, whose results must be `expected`. Only a static 1 broadcasts, so `static_ones` keeps those."""
        names = [self.argument(array, options.get("static_ones")) for array in operands]
        types = [type_of(array, self.dynamic_results) for array in expected]
        shape = expected[0].shape if self.dynamic_results and "{sizes}" in syntax else ()
        sizes = f"sizes({', '.join(self.index(size) for size in shape)})" if shape else ""
        results = [f"%result{len(self.results) + number}" for number in range(len(expected))]
        line = syntax.format(
            op=op,
            operands=", ".join(name for name, _ in names),
            attributes=f"{{{options.get('attributes', '')}}}",
            types=", ".join(declared for _, declared in names),
            results=", ".join(types),
            sizes=sizes,
        )
        self.lines.append(f"{', '.join(results)} = {line}")
        self.results += zip(results, types, strict=True)
        self.expected += [(line, array, options.get("exact", False)) for array in expected]

    def text(self):
        arguments = ", ".join(f"{name}: {declared}" for name, declared in self.arguments)
        names, types = (", ".join(parts) for parts in zip(*self.results, strict=True))
        return "\n".join(
            [f"func.func @main({arguments}) -> ({types}) {{", *self.lines, f"return {names} : {types}\n}}"]
        )

    def verify(self):
        """The order of a sum or the libm may move an f32 by one step. Nothing else may differ."""
        outputs = run(self.text(), *self.inputs, device="reference")
        for actual, (line, expected, exact) in zip(outputs, self.expected, strict=True):
            assert actual.shape == expected.shape, line
            if expected.dtype == np.float32 and not exact:
                np.testing.assert_allclose(actual, expected, rtol=2**-23, atol=0, err_msg=line)
            else:
                np.testing.assert_array_equal(actual, expected.astype(actual.dtype), err_msg=line)
            if exact:
                numbers = ~np.isnan(actual)
                assert np.array_equal(np.signbit(actual[numbers]), np.signbit(wide(expected)[numbers])), line
