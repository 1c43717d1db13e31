"""Weights that stay packed: Raddle's op and converter, PyTorch's ops, and dequantisation in plain PyTorch."""

import copy
import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from eager import assert_same, check, compiled, randint, randn
from harness import optimize
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import raddle
from bench.problems import quantized
from raddle import ops
from raddle.torch import Fp8Linear, PackedWeight, QuantizedLinear, convert_to_int4

FP8 = torch.float8_e4m3fn
BF16 = torch.bfloat16
CLOSE = {"rtol": 1.6e-2, "atol": 1e-2}
pytestmark = pytest.mark.usefixtures("inference")


def stays_packed(function, inputs, target="sm_80"):
    """Whether there is one launch, which widens codes in registers."""
    text = raddle.torch.to_mlir(function, inputs)
    tiles = optimize(text, "--raddle-fuse", f"--convert-raddle-to-plan=target={target}")
    return len(raddle.compile(text, target).launches) == 1 and "tile.dequantize" in tiles


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("name", quantized.WEIGHT_ONLY)
def test_each_weight_is_eagers_and_stays_packed(name, target):
    torch.manual_seed(0)
    function, arguments = quantized.WEIGHT_ONLY[name](256, 128, 256)
    x, *weights = (argument.draw() for argument in arguments)
    inputs = [torch.eye(256, dtype=x.dtype), *weights]
    assert_same(compiled(function, target=target)(*inputs), function(*inputs), rtol=0, atol=0)
    assert stays_packed(function, inputs, target)


def test_every_exponent():
    exponents = torch.arange(256).to(torch.uint8)
    check(lambda e: e.view(torch.float8_e8m0fnu)[None].float(), (exponents,), rtol=0, atol=0)
    check(lambda e: e.to(BF16), (exponents.view(torch.float8_e8m0fnu),), rtol=0, atol=0)
    with pytest.raises(Exception, match=r"do not round to torch\.float8_e8m0fnu"):
        compiled(lambda x: x.to(torch.float8_e8m0fnu))(randn(4))


def test_integer_products():
    a, w = randint(-128, 128, 40, 96, dtype=torch.int8), randint(-128, 128, 64, 96, dtype=torch.int8)
    check(lambda a, w: torch._int_mm(a, w.T), (a, w), (a[:24], w), dynamic=True)
    unsigned = compiled(lambda a, w: torch._int_mm(a, w.T))(a.view(torch.uint8), w)
    assert_same(unsigned, a.view(torch.uint8).int() @ w.int().T)
    inputs = randn(5, 96, dtype=BF16), w, randn(64, dtype=BF16) / 100
    check(torch._weight_int8pack_mm, inputs, **CLOSE)
    assert stays_packed(lambda x, w, s: torch._weight_int8pack_mm(x, w, s), inputs)


@pytest.mark.parametrize("dynamic", [False, True])
def test_experts(dynamic):
    def experts(x, codes, scales, ends):
        return ops.quantized_mm(x, codes, scales, encoding="fp4", block=(1, 32), ends=ends)

    weights = randint(0, 256, 3, 64, 32, dtype=torch.uint8), randint(120, 126, 3, 64, 2, dtype=torch.uint8)
    check(experts, (randn(20, 64, dtype=BF16), *weights, torch.tensor([3, 3, 17])), dynamic=dynamic, **CLOSE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"encoding": "int3"}, "encoding must be one of"),
        ({"encoding": "int8"}, "codes of int8 must be"),
        ({"block": (0, 8)}, "block must be"),
        ({"block": (1, 8)}, r"scales must have the shape \[4, 2\]"),
        ({"interleaved": True}, "rows that 32 divides"),
        ({"zeros": torch.zeros(4, 1)}, "zeros are int8"),
        ({"x": torch.zeros(2, 8)}, "rows of 16"),
        ({"ends": torch.tensor([2])}, "go together"),
        ({"out_dtype": BF16}, "out_dtype is"),
    ],
)
def test_bad_arguments(change, message):
    given = {"x": randn(2, 16), "codes": torch.zeros(4, 8, dtype=torch.uint8), "scales": randn(4, 1)}
    with pytest.raises(ValueError, match=message):
        ops.quantized_mm(**given | {"encoding": "int4", "block": (1, 16)} | change)


# Block scales


def dequantized(codes, scales, rows):
    return (
        codes.double()
        * scales.repeat_interleave(rows, -2).repeat_interleave(128, -1)[..., : codes.shape[-2], : codes.shape[-1]]
    )


@pytest.mark.parametrize("rows", [1, 128])
@pytest.mark.parametrize("dynamic", [False, True])
def test_block_scaled_linear(rows, dynamic):
    def linear(x, w):
        (xq, x_scale), (wq, w_scale) = (
            ops.quantize_fp8_rowwise(x, block_rows=1),
            ops.quantize_fp8_rowwise(w, block_rows=rows),
        )
        return ops.fp8_rowwise_mm(xq, wq, x_scale, w_scale, out_dtype=torch.float32), xq, x_scale, wq, w_scale

    x, w = randn(2, 5, 400) * torch.arange(400), randn(144, 400) / 400
    check(linear, (x, w), dynamic=dynamic, atol=1e-3, rtol=1e-3)
    product, xq, x_scale, wq, w_scale = linear(x, w)
    assert_same(product.double(), dequantized(xq, x_scale, 1) @ dequantized(wq, w_scale, rows).T, atol=1e-4, rtol=1e-4)
    assert (product - x @ w.T).norm() < 0.05 * product.norm()


@pytest.mark.parametrize("by_recipe", [False, True])
@pytest.mark.parametrize("rows", [(1, 128), (1, 1), (128, 1)])
def test_pytorchs_block_scales(rows, by_recipe):
    """Eager PyTorch has these on GPUs alone."""
    x, w = randn(256, 512).to(FP8), randn(384, 512, seed=1).to(FP8)
    scales = [randn(len(codes) // count, 4).exp() for codes, count in zip((x, w), rows, strict=True)]
    recipes = [F.ScalingType.BlockWise1x128 if count == 1 else F.ScalingType.BlockWise128x128 for count in rows]

    def product(x, w, a, b):
        if not by_recipe:
            return torch._scaled_mm(x, w.T, a, b.T, out_dtype=torch.float32)
        a, b = (each.T.contiguous().T if count == 1 else each.T for each, count in zip((a, b), rows, strict=True))
        return F.scaled_mm(x, w.T, a, recipes[0], b, recipes[1], output_dtype=torch.float32)

    got = raddle.compile(raddle.torch.to_mlir(product, [x, w, *scales]), "sm_89", device="sim")(x, w, *scales)
    right = dequantized(x, scales[0], rows[0]) @ dequantized(w, scales[1], rows[1]).T
    assert_same(got.double(), right, rtol=1e-3, atol=1e-2)


def test_a_layer_with_block_scales():
    weight, x = randn(144, 256) / 16, randn(3, 256, dtype=BF16)
    layer = Fp8Linear(*ops.quantize_fp8_rowwise(weight, block_rows=128), randn(144), blocks=True).bfloat16()
    assert (layer.weight - weight).norm() < 0.04 * weight.norm()
    check(layer, (x,), **CLOSE)


# The converter


def network(dtype=BF16):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(256, 192), nn.GELU(), nn.Linear(192, 33, bias=False), nn.Linear(33, 8)).to(dtype)


@pytest.mark.parametrize("dtype", [BF16, torch.float16, torch.float32])
def test_converting_to_int4(dtype):
    old, x = network(dtype), randn(3, 5, 256, dtype=dtype)
    report = convert_to_int4(new := copy.deepcopy(old), example=[x])
    assert list(report.layers) == ["0", "2"] and all(0.01 < error < 0.12 for error in report.layers.values())
    assert report.skipped == {"3": "a weight of [8, 33] cannot be packed in pairs"}
    step = new[0].packed.scales.float().repeat_interleave(128, 1)
    assert ((new[0].weight.float() - old[0].weight.float()).abs() <= 0.56 * step).all()
    check(new, (x,), (x[:1],), dynamic=True, **CLOSE)
    with FlopCounterMode(display=False) as counter:
        new[0](x)
    assert counter.get_total_flops() == 2 * 15 * 256 * 192


def test_conversion_keeps_zeros_and_tiny_weights_and_refuses_nan():
    model = nn.Sequential(nn.Linear(64, 3), nn.Linear(4, 4)).half()
    with torch.no_grad():
        model[0].weight[:] = torch.tensor([[0], [2.0**-24], [-60000]])
        model[1].weight[0, 0] = torch.nan
    old = model[0].weight.clone()
    assert list(convert_to_int4(model, 32).skipped) == ["1"]
    assert torch.equal(model[0].weight, old)


def test_a_layer_keeps_its_codes_when_the_model_is_converted():
    packed = PackedWeight(randn(8, 32).to(FP8), randn(8, 1), encoding="fp8", block=(1, 32), factor=randn(8))
    layer, before = QuantizedLinear(packed, randn(8)), copy.deepcopy(packed.state_dict())
    assert_same(layer.half().packed.state_dict(), before, rtol=0, atol=0)
    x = randn(2, 32, dtype=torch.float16)
    assert_same(layer(x), F.linear(x, layer.weight, layer.bias), **CLOSE)


# Dequantisation as it might be written


def random_dequantisation(seed):
    """A function of x and its weights' tensors, and those tensors. The weights are [128, 256]."""
    pick = random.Random(seed).choice
    word, bits = pick([torch.int32, torch.int32, torch.uint8, torch.int8, torch.int16]), pick([4, 4, 8])
    count, half = 8 * word.itemsize // bits, pick([BF16, torch.float16])
    strides, flips = pick([*itertools.permutations([1, 2, 4][: count.bit_length() - 1])]), pick([0, 0, 1, -1])
    order = [(sum(s for n, s in enumerate(strides) if place >> n & 1) ^ flips) % count for place in range(count)]
    along_n, is_transposed, field = pick([0, 1]), pick([0, 1]), pick(["mask", "mask", "sign", "three bits", "offset"])
    narrow, group = pick([torch.int32, torch.int8, torch.uint8, torch.int16]), pick([16, 32, 128, 256, 8])
    zero = pick(["none", "integer", "integer", "float", "constant", "added", "fraction"])
    wide, scale = pick([half, torch.float32]), pick([half, half, torch.float32])

    def linear(x, words, zeros, scales):
        shifts = torch.tensor([bits * place for place in order], dtype=word)
        words = (words.T if is_transposed else words)[..., None]
        if field == "sign":
            codes = (words << (bits * (count - 1) - shifts)) >> bits * (count - 1)
        else:
            codes = (words >> shifts).int() & (7 if field == "three bits" else 2**bits - 1)
        codes = (codes.flatten(1).T if along_n else codes.flatten(1)).to(narrow).unflatten(1, (-1, group))
        codes = codes + 3 if field == "offset" else codes
        if zero in ("integer", "added", "constant"):
            codes = (
                codes - 8
                if zero == "constant"
                else codes + zeros.to(narrow)
                if zero == "added"
                else codes - zeros.to(narrow)
            )
        numbers = codes.to(wide)
        if zero in ("float", "fraction"):
            numbers = numbers - (zeros.to(wide) if zero == "float" else zeros.to(wide) / 4)
        return F.linear(x, (numbers * scales).to(half).flatten(1))

    shape = [256, 128 // count] if along_n else [128, 256 // count]
    words = randint(-(2**31), 2**31, *(shape[::-1] if is_transposed else shape), dtype=word, seed=seed)
    zeros = randint(0, pick([16, 256]), 128, 256 // group, 1, dtype=pick([torch.int8, torch.uint8]))
    return linear, [torch.eye(256, dtype=half), words, zeros, randn(128, 256 // group, 1, dtype=scale)]


@pytest.mark.parametrize("seed", range(24))
def test_random_dequantisation_gives_eagers_weights(seed):
    function, inputs = random_dequantisation(seed)
    assert_same(compiled(function, target=["sm_80", "sm_90a"][seed % 2])(*inputs), function(*inputs), rtol=0, atol=0)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("along_n", [False, True])
@pytest.mark.parametrize("strides", list(itertools.permutations([4, 8, 16])))
def test_every_order_of_the_nibbles_in_a_word(strides, along_n, target):
    def linear(x, words):
        shifts = [sum(s for n, s in enumerate(strides) if place >> n & 1) for place in range(8)]
        codes = ((words[..., None] >> torch.tensor(shifts, dtype=torch.int32)) & 15).flatten(1).to(x.dtype)
        return x @ (codes if along_n else codes.T)

    inputs = torch.eye(256, dtype=torch.float16), randint(-(2**31), 2**31, 256, 32, dtype=torch.int32)
    assert_same(compiled(linear, target=target)(*inputs), linear(*inputs), rtol=0, atol=0)
    assert stays_packed(linear, inputs, target)


@pytest.mark.parametrize("half", [BF16, torch.float16])
@pytest.mark.parametrize(("bits", "is_signed"), [(4, False), (4, True), (8, False), (8, True)])
def test_every_code_with_every_zero_point(bits, is_signed, half):
    def linear(x, data, zeros):
        fields = data.int()[..., None] << torch.arange(32 - bits, 23, -bits, dtype=torch.int32)
        codes = (fields >> 32 - bits if is_signed else (fields >> 32 - bits) & (2**bits - 1)).flatten(1)
        return F.linear(x, (codes - zeros).to(half))

    data = torch.arange(256).to(torch.int8).repeat(256, 1)
    zeros = data[:1].T.contiguous().view(torch.uint8 if (bits, is_signed) == (8, False) else torch.int8)
    inputs = torch.eye(2048 // bits, dtype=half), data, zeros
    assert_same(compiled(linear)(*inputs), linear(*inputs), rtol=0, atol=0)
    assert stays_packed(linear, inputs)
