"""fp8 and block-sparse layers: Raddle's own, and those that others made."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from eager import assert_same, check, compiled, randn
from mx_formats import FORMATS, draw
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import raddle
from bench.problems.pretrained import MODELS, check_tokens
from raddle.torch import BlockSparseLinear, Fp8Linear, UnsupportedError, convert_to_block_sparse, convert_to_fp8

FP8 = torch.float8_e4m3fn
BF16 = torch.bfloat16
IS_2_11 = torch.__version__.startswith("2.11.")
pytestmark = pytest.mark.usefixtures("inference")

CLOSE = {"rtol": 1.6e-2, "atol": 1e-2}


@pytest.fixture(scope="module")
def fbgemm():
    """The op by its name and schema, with the formula of FBGEMM's documentation as its body."""

    @torch.library.custom_op("fbgemm::f8f8bf16_rowwise", mutates_args=())
    def rowwise(
        XQ: torch.Tensor,
        WQ: torch.Tensor,
        x_scale: torch.Tensor,
        w_scale: torch.Tensor,
        bias: torch.Tensor | None = None,
        use_fast_accum: bool = True,
    ) -> torch.Tensor:
        product = XQ.double() @ WQ.double().T * x_scale.view(*XQ.shape[:-1], 1) * w_scale.flatten()
        return (product if bias is None else product + bias).to(BF16)

    rowwise.register_fake(lambda XQ, WQ, *_: XQ.new_empty((*XQ.shape[:-1], len(WQ)), dtype=BF16))
    return torch.ops.fbgemm.f8f8bf16_rowwise


def scaled_mm(x, weight, x_scale, scale, *, out_dtype, bias=None, **options):
    """On a CPU, the eager op of PyTorch 2.11 has no scales for rows, so its formula gives the expected values."""
    if torch.compiler.is_compiling() or not IS_2_11:
        return torch._scaled_mm(x, weight, x_scale, scale, bias=bias, out_dtype=out_dtype, **options)
    return (x.float() @ weight.float() * x_scale * scale + (0 if bias is None else bias)).to(out_dtype)


def quantize_as_torchao(x):
    scale = (x.abs().amax(-1, keepdim=True) / 448).float()
    return (x.float() / scale).clamp(-448, 448).to(FP8), scale


class OthersLinear(nn.Module):
    def __init__(self, layer):
        super().__init__()
        for name, tensor in zip(("quantized", "scale"), quantize_as_torchao(layer.weight), strict=True):
            self.register_buffer(name, tensor)

    def forward(self, x):
        xq, scale = quantize_as_torchao(x)
        y = scaled_mm(xq.flatten(0, -2), self.quantized.T, scale.view(-1, 1), self.scale.T, out_dtype=x.dtype)
        return y.view(*x.shape[:-1], -1)


def test_products_that_others_quantised(fbgemm):
    def function(x, wq, w_scale, bias):
        xq, x_scale = quantize_as_torchao(x)
        flat, one = (xq.flatten(0, 1), wq.T, x_scale.view(-1, 1), w_scale.T), w_scale[0, 0]
        return (
            scaled_mm(*flat, bias=bias, out_dtype=BF16),
            scaled_mm(*flat[:2], one, one, out_dtype=BF16),
            fbgemm(xq, wq, x_scale.flatten(), w_scale, bias, use_fast_accum=False),
        )

    check(function, (randn(2, 9, 64, dtype=BF16), *quantize_as_torchao(randn(48, 64)), randn(48, dtype=BF16)), **CLOSE)


@pytest.mark.skipif(IS_2_11, reason="Dynamo cannot trace F.scaled_mm")
def test_a_product_with_a_recipe_for_its_scales():
    def function(xq, x_scale, wq, w_scale):
        return F.scaled_mm(xq, wq.T, x_scale, F.ScalingType.RowWise, w_scale.T, F.ScalingType.RowWise)

    check(function, (*quantize_as_torchao(randn(18, 64)), *quantize_as_torchao(randn(48, 64))), **CLOSE)


@pytest.mark.parametrize("fast", [False, True])
def test_fast_accumulation_is_used_only_when_asked_for(fast):
    def function(x, scale):
        by_pytorch = scaled_mm(x, x.T, scale[:, None], scale[None], out_dtype=BF16, use_fast_accum=fast)
        return by_pytorch, raddle.ops.fp8_rowwise_mm(x, x, scale, scale, out_dtype=torch.float16, fast_accum=fast)

    arguments = randn(16, 256, dtype=FP8), randn(16) / 8
    assert raddle.torch.to_mlir(function, arguments).count("{fast_accum}") == 2 * fast
    check(function, arguments, **CLOSE)


def test_their_weights_are_kept_bit_for_bit(tmp_path):
    layer = OthersLinear(nn.Linear(64, 32))
    raddle.torch.export(layer, (randn(3, 64),)).save(tmp_path / "layer.rdl")
    assert layer.quantized.view(torch.uint8).numpy().tobytes() in (tmp_path / "layer.rdl").read_bytes()


@pytest.mark.parametrize("quantiser", ["raddle", "others"])
def test_an_fp8_llama_generates(quantiser, launches):
    model, inputs = MODELS["llama"].make(num_hidden_layers=1)
    if quantiser == "raddle":
        convert_to_fp8(model, skip=["lm_head"])
    else:
        for name, layer in list(model.model.named_modules()):
            if isinstance(layer, nn.Linear):
                model.model.set_submodule(name, OthersLinear(layer))
    assert not any(isinstance(layer, nn.Linear) for layer in model.model.modules())
    check_tokens(model, inputs, target="sm_89", cache_implementation="static")
    assert any(launch["tensor_flops"] for launch in launches())


def test_the_fp8_converter_skips_and_reports():
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Sequential(nn.Linear(32, 16)), nn.Linear(16, 8)).to(BF16)
    original, x = copy.deepcopy(model), randn(5, 64, dtype=BF16)
    with pytest.raises(ValueError, match="'head', which matches no linear layer"):
        convert_to_fp8(model, skip=["head"])
    report = convert_to_fp8(model, skip=["2"], example=(x,))
    assert [type(layer) for layer in (model[0], model[2][0], model[3])] == [Fp8Linear, nn.Linear, Fp8Linear]
    right = original[0](x).float()
    assert report.layers["0"] == pytest.approx(float((model[0](x).float() - right).norm() / right.norm()))
    assert 0.01 < report.layers["0"] < 0.06
    assert "2.0    skipped: as asked" in str(report)

    bits, scale = model[0].quantized.view(torch.uint8).clone(), model[0].scale.clone()
    check(model.half(), (x.half(),), **CLOSE)
    assert torch.equal(model[0].quantized.view(torch.uint8), bits) and torch.equal(model[0].scale, scale)


def test_a_layer_with_hooks_is_left_alone():
    model = nn.Sequential(nn.Linear(16, 16))
    model[0].register_forward_hook(lambda layer, inputs, result: result * 0)
    assert convert_to_fp8(model).skipped == {"0": "it has hooks"}
    assert not model(randn(2, 16)).any()


def test_a_layer_with_more_than_a_linear_layer_has_is_left_alone():
    model = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16))
    model[0].forward = torch.neg
    model[1].register_buffer("calibration", randn(16))
    reasons = {"0": "its forward was replaced", "1": "it also holds calibration"}
    assert convert_to_fp8(model).skipped == convert_to_block_sparse(model, block=(4, 4), prune=0.5).skipped == reasons


class ByKeyword(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(32, 32)

    def forward(self, x):
        return self.layer(input=x)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("kind", [Fp8Linear, BlockSparseLinear])
def test_a_converted_layer_is_called_as_a_linear_one_also_under_autocast(kind):
    model, x = ByKeyword(), randn(3, 32)
    original = copy.deepcopy(model)
    if kind is Fp8Linear:
        convert_to_fp8(model, example=(x,))
    else:
        convert_to_block_sparse(model, block=(16, 16), min_sparsity=0)
    assert isinstance(model.layer, kind)
    with torch.autocast("cpu", torch.float16):
        assert_same([model(x), compiled(model)(x)], [original(x)] * 2, rtol=0, atol=0.1 if kind is Fp8Linear else 2e-3)
        assert model.layer.weight.dtype == torch.float32


def sparse_model():
    model = nn.Sequential(nn.Linear(64, 48), nn.Linear(48, 32, bias=False), nn.Linear(32, 32), nn.Linear(32, 5))
    model[0].weight *= torch.eye(3, 4).repeat_interleave(16, 0).repeat_interleave(16, 1)
    model[1].weight[8:, :16] = 0
    model[1].weight = nn.Parameter(model[1].weight.to_sparse_bsr((8, 16)))
    return model


@pytest.mark.filterwarnings("ignore:Sparse")
def test_the_sparse_converter_changes_no_value():
    model, x = sparse_model(), randn(2, 7, 64)
    right = x
    for layer in model:
        right = F.linear(right, layer.weight.to_dense(), layer.bias)
    with pytest.raises(UnsupportedError, match=r"1\.weight is sparse; call raddle\.torch\.convert_to_block_sparse"):
        raddle.torch.export(model, (x,))
    report = convert_to_block_sparse(model, block=(16, 16))
    assert report.layers == {"0": 0.75, "1": 0.25}
    assert report.skipped == {"2": "only 0% of its blocks are zero", "3": "blocks of [16, 16] do not divide [5, 32]"}
    assert_same([model(x), compiled(model)(x), raddle.torch.export(model, (x,))(x)], [right] * 3)
    with FlopCounterMode(display=False) as counter:
        model(x)
    assert raddle.count_flops(raddle.torch.to_mlir(model, (x,))).total == counter.get_total_flops()


@pytest.mark.filterwarnings("ignore:Sparse")
def test_pruning_drops_the_weakest_blocks():
    model = nn.Sequential(nn.Linear(4, 4))
    model[0].weight.copy_(torch.tensor([[3.0, -1], [2, -4]]).repeat_interleave(2, 0).repeat_interleave(2, 1))
    convert_to_block_sparse(model, block=(2, 2), prune=0.5)
    assert isinstance(model[0], BlockSparseLinear)
    assert model[0].weight[::2, ::2].tolist() == [[3, 0], [0, -4]]


def test_ops_check_their_arguments():
    xq, index = randn(4, 16, dtype=FP8), torch.tensor([0, 1])
    with pytest.raises(ValueError, match=r"x_scale must have the shape \[4\], but x_scale is torch.float32\[1\]"):
        raddle.ops.fp8_rowwise_mm(xq, xq, randn(1), randn(4))
    with pytest.raises(ValueError, match="the blocks' width must divide the depth"):
        raddle.ops.linear_bsr(randn(2, 10), index, index[:1], randn(1, 4, 4))


def mx_operands(name, m, n, k):
    """The codes and the flat scales of both operands, and their exact product."""
    lhs, rhs = (draw(np.random.default_rng(rows), name, rows, k) for rows in (m, n))
    types = [FP8 if name == "mxfp8" else torch.float4_e2m1fn_x2] * 2
    types += [FP8 if name == "nvfp4" else torch.float8_e8m0fnu] * 2
    arrays = lhs.codes, rhs.codes, lhs.tiles.ravel(), rhs.tiles.ravel()
    tensors = [torch.from_numpy(x.view(np.uint8)).view(dtype) for x, dtype in zip(arrays, types, strict=True)]
    return tensors, torch.from_numpy(lhs.numbers @ rhs.numbers.T).float()


@pytest.mark.parametrize("target", ["sm_90a", "sm_100f", "sm_120f"])
@pytest.mark.parametrize("name", FORMATS)
def test_mx_products(name, target):
    def function(x, weight, x_scale, scale, bias):
        return torch._scaled_mm(x, weight.T, x_scale, scale, bias=bias, out_dtype=BF16)

    under_test, bias = compiled(function, target=target), randn(48, dtype=BF16)
    for rows in 130, 20, 300:
        tensors, product = mx_operands(name, rows, 48, 256)
        assert_same(under_test(*tensors, bias), (product + bias).to(BF16), rtol=0, atol=0)


def test_nvfp4_with_a_scale_for_each_tensor():
    def function(x, weight, x_scale, scale, x_whole, whole):
        recipe, swizzle = [F.ScalingType.BlockWise1x16, F.ScalingType.TensorWise], [F.SwizzleType.SWIZZLE_32_4_4]
        return F.scaled_mm(x, weight.T, [x_scale, x_whole], recipe, [scale, whole], recipe, swizzle, swizzle)

    tensors, product = mx_operands("nvfp4", 130, 48, 256)
    got = compiled(function, target="sm_100f")(*tensors, torch.tensor([0.25]), torch.tensor([3.0]))
    assert_same(got, (0.75 * product).to(BF16), rtol=0, atol=0)
