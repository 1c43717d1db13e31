"""Compares the kernels of a function of linalg with its loops, which upstream lowers without Raddle's importer."""

import numpy as np
from harness import DTYPES, element_of, run, tensor, type_of
from Random.server import Server

SPECIAL = [np.nan, np.inf, -np.inf]


def numbers(shape, element="f32", seed=0, special=0.0, low=-3, high=3):
    """Small whole numbers, whose sums are exact in any order and which often tie."""
    rng = np.random.default_rng([seed, *shape])
    array = rng.integers(0 if element == "i1" else low, 2 if element == "i1" else high + 1, shape).astype(float)
    if "f" in element:
        array = np.where(rng.random(shape) < special, rng.choice(SPECIAL, shape, p=[0.5, 0.25, 0.25]), array)
    return np.asarray(array).astype(DTYPES[element])


def function(body, arrays, results, dynamic=False):
    """The arguments are %0, %1, ... of types !t0, !t1, ... `results` maps names to types."""
    aliases = "".join(f"!t{n} = {type_of(array, dynamic)}\n" for n, array in enumerate(arrays))
    arguments = ", ".join(f"%{n}: !t{n}" for n in range(len(arrays)))
    constants = "".join(f"%c{n} = arith.constant {n} : index\n" for n in range(5))
    types = ", ".join(results.values())
    body = f"{constants}{body}\nreturn {', '.join(results)} : {types}"
    return f"{aliases}func.func @main({arguments}) -> ({types}) {{\n{body}\n}}"


def generic(loops, indices, arrays, body, outputs=1):
    """%y, from all arguments, of which the last are the outputs. The body sees %a, %b, ... Loops in capitals reduce."""
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({each})>" for each in indices)
    kinds = ", ".join('"reduction"' if loop.isupper() else '"parallel"' for loop in loops)
    first = len(arrays) - outputs

    def operands(word, span):
        return f"{word}({', '.join(f'%{n}' for n in span)} : {', '.join(f'!t{n}' for n in span)})" if span else ""

    elements = ", ".join(f"%{'abcdefg'[n]}: {element_of(array)}" for n, array in enumerate(arrays))
    types = [f"!t{n}" for n in range(first, len(arrays))]
    text = f"""%y:{outputs} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
        {operands("ins", range(first))} {operands("outs", range(first, len(arrays)))} {{
      ^bb0({elements}):
        {body}
      }} -> ({", ".join(types)})"""
    return text, arrays, {f"%y#{n}": type for n, type in enumerate(types)}


def filled(name, number, shape, element):
    type = tensor(shape, element)
    return f"""%{name}.n = arith.constant {number} : {element}
      %{name}.e = tensor.empty() : {type}
      %{name} = linalg.fill ins(%{name}.n : {element}) outs(%{name}.e : {type}) -> {type}
    """


class Loops(Server):
    def expect(self, body, arrays, results, dynamic=False, rtol=0.0):
        """Gives what the kernels gave."""
        text = function(body, arrays, results, dynamic)
        elements = [
            element_of(arrays[int(type[2:])]) if type[0] == "!" else type[len("tensor<") : -1].rpartition("x")[2]
            for type in results.values()
        ]
        outputs = run(text, *arrays)
        for got, right in zip(outputs, self.reference(text, arrays, elements), strict=True):
            if got.dtype.kind == "f":
                np.testing.assert_allclose(got, right.astype(got.dtype), rtol=rtol, err_msg=text, strict=True)
            else:
                np.testing.assert_array_equal(got, right, err_msg=text, strict=True)
        return outputs
