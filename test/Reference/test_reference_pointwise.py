import ml_dtypes
import numpy as np
import pytest
from cases import BINARY, CAST, FLOATS, FP8, INTEGERS, NARROW, PLAIN, UNARY, Cases, all_numbers, rounded, wide
from harness import DTYPES, random, run


def samples(element, seed=0):
    special = np.roll([0, -0.0, np.inf, -np.inf, np.nan, 0.5, 2.5, -1, 2e-5], seed)
    return rounded(np.concatenate([special, 2 * random((60,), seed=seed)]), element)


@pytest.mark.parametrize("element", FLOATS + FP8)
def test_float_ops(element):
    cases = Cases()
    x, y, z = (samples(element, seed) for seed in range(3))
    for op, function in UNARY.items():
        cases.add(op, [x], rounded(function(wide(x)), element), syntax=PLAIN)
    for op, function in BINARY.items():
        cases.add(op, [x, y], rounded(function(wide(x), wide(y)), element), syntax=PLAIN)
    cases.add("math.fma", [x, y, z], rounded(wide(x) * wide(y) + wide(z), element), syntax=PLAIN)
    cases.verify()


@pytest.mark.parametrize("element", ["f32", "bf16", "f8E5M2"])
def test_ops_of_mixed_types(element):
    cases = Cases()
    x, y = samples(element), samples(element, 1)
    declared = f"tensor<{len(x)}x{element}>"
    for op, operands, expected in [
        ("arith.cmpf olt,", [x, y], wide(x) < wide(y)),
        ("arith.cmpf une,", [x, x], np.isnan(x)),
        ("math.isnan", [x], np.isnan(x)),
        ("math.isinf", [x], np.isinf(x)),
        ("math.isnormal", [x], np.isfinite(x) & (np.abs(x) >= ml_dtypes.finfo(x.dtype).smallest_normal)),
        ("math.isfinite", [x], np.isfinite(x)),
    ]:
        cases.add(op, operands, expected, syntax=f"{{op}} {{operands}} : {declared}")
    keep = random(x.shape, "i1")
    select = f"{{op}} {{operands}} : tensor<{len(x)}xi1>, {declared}"
    cases.add("arith.select", [keep, x, y], np.where(keep, x, y), syntax=select, exact=True)
    for integer in ("i8", "i32", "i64"):
        power = np.arange(len(x)).astype(DTYPES[integer]) % 5 - 2
        cases.add("math.fpowi", [x, power], rounded(wide(x) ** power, element), syntax="{op} {operands} : {types}")

    finite, whole = x[9:], random((50,), "i16")
    cases.add("arith.fptosi", [finite], wide(finite).astype(np.int32), syntax=CAST)
    cases.add("arith.sitofp", [whole], rounded(whole, element), syntax=CAST)
    cases.add("arith.uitofp", [keep], rounded(keep, element), syntax=CAST)
    cases.add("arith.bitcast", [finite], finite.view(f"i{finite.itemsize}"), syntax=CAST)
    cases.verify()


@pytest.mark.parametrize("element", INTEGERS)
def test_integer_ops(element):
    cases = Cases()
    limits = np.iinfo(DTYPES[element])
    x, y = random((40,), element), random((40,), element, seed=1) >> (limits.bits - 5)
    x[:3], y[:3] = [limits.min, 5, 0], [-1, 0, 0]
    u, v = (array.view(f"u{array.itemsize}") for array in (x, y))
    shift = y & 7
    for op, operands, expected in [
        ("arith.addi", [x, y], x + y),
        ("arith.subi", [x, y], x - y),
        ("arith.muli", [x, y], x * y),
        ("arith.andi", [x, y], x & y),
        ("arith.ori", [x, y], x | y),
        ("arith.xori", [x, y], x ^ y),
        ("arith.maxsi", [x, y], np.maximum(x, y)),
        ("arith.minui", [x, y], np.minimum(u, v)),
        ("arith.shli", [x, shift], x << shift),
        ("arith.shrsi", [x, shift], x >> shift),
        ("arith.shrui", [x, shift], u >> shift.view(u.dtype)),
        ("arith.floordivsi", [x, y], x // y),
        ("arith.ceildivsi", [x, y], x // y + (x % y != 0)),
        ("arith.divsi", [x, y], (x - np.fmod(x, y)) // y),
        ("arith.remsi", [x, y], np.fmod(x, y)),
        ("arith.divui", [x, y], u // v),
        ("arith.ceildivui", [x, y], u // v + (u % v != 0)),
        ("arith.remui", [x, y], u % v),
        ("math.absi", [x], np.abs(x)),
        ("math.ctpop", [x], np.bitwise_count(u)),
        ("math.ipowi", [y, shift], y**shift),
    ]:
        cases.add(op, operands, expected.astype(x.dtype), syntax=PLAIN)
    cases.add("arith.trunci", [x], (x & 1).astype(bool), syntax=CAST)
    cases.verify()


@pytest.mark.parametrize("element", NARROW)
def test_casts_of_every_number_and_midpoint(element):
    cases = Cases()
    numbers = all_numbers(element).astype(np.float32)
    cases.add("arith.extf", [all_numbers(element)], numbers, syntax=CAST, exact=True)

    steps = np.unique(wide(numbers[np.isfinite(numbers)]))
    beyond = 2 * steps[-1] - steps[-2]
    steps = np.concatenate([[-beyond], steps, [beyond]])
    midpoints = ((steps[1:] + steps[:-1]) / 2).astype(np.float32)
    neighbours = [np.nextafter(midpoints, np.float32(limit)) for limit in (np.inf, -np.inf)]
    x = np.concatenate([numbers, midpoints, *neighbours, np.float32([np.inf, -np.inf, 3e38, 1e-45])])
    expected = (np.clip(x, -448, 448) if element == "f8E4M3FN" else x).astype(DTYPES[element])
    cases.add("arith.truncf", [x], expected, syntax=CAST, exact=True)
    cases.verify()


def test_casts_between_narrow_types():
    cases = Cases()
    for half in ("f16", "bf16"):
        for fp8 in FP8:
            cases.add("arith.extf", [all_numbers(fp8)], rounded(all_numbers(fp8), half), syntax=CAST, exact=True)
            cases.add("arith.truncf", [all_numbers(half)], rounded(all_numbers(half), fp8), syntax=CAST, exact=True)
    x = np.float32([17, 19, 1e4, np.inf, np.nan, 2**-9, 2**-10])
    cases.add("arith.truncf", [x], np.array([16, 20, 448, 448, np.nan, 2**-9, 0], ml_dtypes.float8_e4m3fn), syntax=CAST)
    cases.verify()


def test_each_op_rounds_and_no_cast_is_dropped():
    graph = """
    !h = tensor<?xf16>
    !f = tensor<?xf32>
    func.func @main(%a: !h, %b: !h, %x: !f) -> (!h, !f) {
      %sum = arith.addf %a, %b fastmath<fast> : !h
      %lost = arith.subf %sum, %a fastmath<fast> : !h
      %narrow = arith.truncf %x fastmath<fast> : !f to tensor<?xbf16>
      %back = arith.extf %narrow fastmath<fast> : tensor<?xbf16> to !f
      return %lost, %back : !h, !f
    }"""
    lost, back = run(graph, np.float16([2048]), np.float16([0.5]), np.float32([1.001]), device="reference")
    assert (lost, back) == (0, 1)


def test_scalars_and_splats():
    graph = """
    !t = tensor<?xf8E4M3FN>
    func.func @main(%x: !t, %limit: tensor<bf16>) -> (!t, tensor<3xf32>) {
      %c0 = arith.constant 0 : index
      %n = tensor.dim %x, %c0 : !t
      %scalar = tensor.extract %limit[] : tensor<bf16>
      %square = arith.mulf %scalar, %scalar : bf16
      %narrow = arith.truncf %square : bf16 to f8E4M3FN
      %splat = tensor.splat %narrow[%n] : !t
      %larger = arith.cmpf ogt, %square, %scalar : bf16
      %chosen = arith.select %larger, %splat, %x : !t

      %low = arith.constant dense<-1.0> : tensor<3xf32>
      %high = arith.constant dense<1.0> : tensor<3xf32>
      %values = arith.constant dense<[-2.0, 0.5, 2.0]> : tensor<3xf32>
      %clamped = math.clampf %values to [%low, %high] : tensor<3xf32>
      return %chosen, %clamped : !t, tensor<3xf32>
    }"""
    chosen, clamped = run(graph, np.float32([1, 2]), np.float32(100), device="reference")
    assert chosen.tolist() == [448, 448]
    assert clamped.tolist() == [-1, 0.5, 1]
