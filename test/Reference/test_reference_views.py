import numpy as np
from cases import FLOATS, INTEGERS, rounded
from harness import DTYPES, random

SIZED = "{op} {operands} {sizes} {attributes} : ({types}) -> {results}"


def test_reshape(cases):
    for before, after in [((2, 3, 4), (4, 6)), ((24,), (2, 1, 3, 4)), ((), (1, 1)), ((1, 1), ()), ((0, 3), (5, 0))]:
        x = random(before)
        cases.add("raddle.reshape", [x], x.reshape(after), syntax=SIZED, exact=True)
    cases.verify()


def test_transpose(cases):
    for element in DTYPES:
        x = random((2, 3, 4), element)
        cases.add("raddle.transpose", [x], x.transpose(1, 2, 0), attributes="permutation = array<i64: 1, 2, 0>")
    cases.verify()


def test_broadcast(cases):
    for before, after in [((3,), (2, 3)), ((3, 1), (2, 3, 4)), ((), (2, 2)), ((1, 3), (0, 3))]:
        x = random(before, "bf16")
        cases.add("raddle.broadcast", [x], np.broadcast_to(x, after), syntax=SIZED, static_ones=True)
    cases.verify()


def test_slice(cases):
    x = random((6, 9), "i16")
    for offsets, steps, expected in [
        ("1, 2", "", x[1:4, 2:]),
        (f"{cases.index(1)}, 2", "steps = array<i64: 2, 3>", x[1::2, 2::3]),
        ("6, 0", "", x[6:]),
    ]:
        syntax = SIZED.replace("{operands}", f"{{operands}}[{offsets}]")
        cases.add("raddle.slice", [x], expected, syntax=syntax, attributes=steps)
    cases.verify()


def test_pad(cases):
    for shape, extra, element, fill in [
        ((2, 3), (1, 2), "f32", -1.5),
        ((2, 3), (0, 0), "f16", 2.0),
        ((2, 3), (0, 1), "f8E4M3FN", 448.0),
        ((0, 3), (2, 0), "i8", -7),
        ((0, 3), (0, 1), "i64", 1),
        ((3,), (2,), "i1", 1),
    ]:
        x = random(shape, element)
        expected = np.pad(x, [(0, size) for size in extra], constant_values=fill)
        cases.add("raddle.pad", [x], expected, syntax=SIZED, attributes=f"fill = {fill} : {element}")
    cases.verify()


def test_iota(cases):
    for number, element in enumerate(FLOATS + INTEGERS):
        dim = number % 2
        expected = rounded(np.indices((300, 270))[dim], element)
        syntax = "{op} {sizes} {attributes} : {results}"
        cases.add("raddle.iota", [], expected, syntax=syntax, attributes=f"dim = {dim}", exact=True)
    cases.verify()
