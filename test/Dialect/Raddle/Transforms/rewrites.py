"""Builds a graph of independent ops, and compares its results before and after some passes."""

import ml_dtypes
import numpy as np
import pytest
from harness import DTYPES, element_of, optimize, run, tensor

both_sizes = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


class Graph:
    """With `dynamic`, every size of the arguments and results is a `?`, but for an argument's 1s."""

    def __init__(self, dynamic=False):
        self.dynamic = dynamic
        self.inputs, self.arguments, self.lines, self.results = [], [], [], []

    def argument(self, array):
        element = element_of(array)
        shape = ["?" if self.dynamic and size != 1 else size for size in array.shape]
        self.inputs.append(array)
        self.arguments.append((f"%arg{len(self.arguments)}", tensor(shape, element)))
        return self.arguments[-1]

    def add(self, op, operands, results, attributes=""):
        """Operands are arrays or what `argument` gave; results are pairs of shape and element type."""
        operands = [self.argument(operand) if isinstance(operand, np.ndarray) else operand for operand in operands]
        names = [f"%result{len(self.results) + number}" for number in range(len(results))]
        types = [tensor(["?"] * len(shape) if self.dynamic else shape, element) for shape, element in results]
        values, declared = (", ".join(parts) for parts in zip(*operands, strict=True))
        line = f"{', '.join(names)} = raddle.{op} {values} {{{attributes}}} : ({declared}) -> ({', '.join(types)})"
        self.lines.append(line)
        for name, kind, (_, element) in zip(names, types, results, strict=True):
            self.results.append((name, kind, element, line))

    def text(self):
        arguments = ", ".join(f"{name}: {kind}" for name, kind in self.arguments)
        names, types = (", ".join(result[part] for result in self.results) for part in (0, 1))
        body = "\n".join(self.lines)
        return f"func.func @main({arguments}) -> ({types}) {{\n{body}\nreturn {names} : {types}\n}}"

    def compare(self, *passes, steps=0, absolute=0.0):
        """Floats may move by `steps` times the epsilon of their type, relatively, plus `absolute`.

        Returns the rewritten graph and its results.
        """
        rewritten = optimize(self.text(), *passes)
        before = run(self.text(), *self.inputs, device="reference")
        after = run(rewritten, *self.inputs, device="reference")
        for old, new, (_, _, element, line) in zip(before, after, self.results, strict=True):
            if element.startswith("i"):
                np.testing.assert_array_equal(new, old, err_msg=line, strict=True)
            else:
                relative = steps * float(ml_dtypes.finfo(DTYPES[element]).eps)
                np.testing.assert_allclose(new, old, rtol=relative, atol=absolute, err_msg=line, strict=True)
        return rewritten, after
