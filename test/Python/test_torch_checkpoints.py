"""Quantised checkpoints, written code by code from their published layouts."""

import json

import ml_dtypes
import numpy as np
import pytest
import torch
import transformers
from eager import assert_same, compiled
from harness import optimize
from safetensors.torch import load_file, save_file

import raddle
from raddle.torch import Fp8Linear, QuantizedLinear, load_quantized

GROUP = 32
SIZES = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LAYER = "model.layers.0.mlp.down_proj"
TOKENS = torch.tensor([[1, 5, 9, 33, 20]])
E2M1 = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32)
pytestmark = pytest.mark.usefixtures("inference")


def words(codes, bits=4, order=None):
    """Packs each row into int32. `order` says which code each field of a word has."""
    count = 32 // bits
    packed = np.zeros((len(codes), codes.shape[1] // count), np.uint32)
    for field, code in enumerate(order or range(count)):
        packed |= codes[:, code::count].astype(np.uint32) << np.uint32(field * bits)
    return packed.view(np.int32)


def integers(random, shape, bits, least_zero=0):
    grid = shape[0], shape[1] // GROUP
    codes, zeros = random.integers(0, 2**bits, shape), random.integers(least_zero, 2**bits, grid)
    scales = (random.uniform(0.2, 0.4, grid) / 2**bits).astype(np.float16)
    return codes, zeros, scales, (codes - zeros.repeat(GROUP, 1)) * scales.astype(np.float64).repeat(GROUP, 1)


# Each format gives a layer's tensors, and the weights that they stand for.


def gptq(random, shape, bits=4, offset=1):
    codes, zeros, scales, weights = integers(random, shape, bits, offset)
    tensors = {"qweight": words(codes, bits).T, "qzeros": words(zeros.T - offset, bits), "scales": scales.T}
    return tensors | {"g_idx": np.arange(shape[1], dtype=np.int32) // GROUP}, weights


def awq(random, shape):
    codes, zeros, scales, weights = integers(random, shape, 4)
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    return {"qweight": words(codes.T, 4, order), "qzeros": words(zeros.T, 4, order), "scales": scales.T}, weights


def pack_quantized(random, shape, bits=4):
    codes, zeros, scales, weights = integers(random, shape, bits)
    tensors = {"weight_packed": words(codes, bits), "weight_zero_point": words(zeros.T, bits).T}
    return tensors | {"weight_scale": scales, "weight_shape": np.int64(shape)}, weights


def fp8(random, shape, name="weight_scale_inv", block=(128, 128)):
    codes = torch.tensor(random.normal(0, 100, shape)).clamp(-448, 448).to(torch.float8_e4m3fn)
    scales = random.uniform(5e-4, 1e-3, [-(-size // step) for size, step in zip(shape, block, strict=True)]).astype(
        np.float32
    )
    spread = scales.repeat(block[0], 0).repeat(block[1], 1)[: shape[0], : shape[1]]
    return {"weight": codes, name: scales}, codes.float().numpy() * spread


def e2m1(random, shape):
    codes = random.integers(0, 16, shape, np.uint8)
    return codes[..., ::2] | codes[..., 1::2] << 4, E2M1[codes]


def mxfp4(random, shape):
    (codes, numbers), exponents = (
        e2m1(random, shape),
        random.integers(120, 123, [*shape[:-1], shape[-1] // 32], np.uint8),
    )
    return {"weight_packed": codes, "weight_scale": exponents}, numbers * 2.0 ** (exponents.repeat(32, -1) - 127.0)


def nvfp4(random, shape):
    codes, numbers = e2m1(random, shape)
    scales = torch.tensor(random.uniform(100, 448, [shape[0], shape[1] // 16])).to(torch.float8_e4m3fn)
    whole = np.float32([2.0 ** random.integers(12, 15)])
    tensors = {
        "weight_packed": codes,
        "weight_scale": scales,
        "weight_global_scale": whole,
        "input_global_scale": whole,
    }
    return tensors, numbers * scales.float().numpy().repeat(16, 1) / whole


def torchao(random, shape):
    codes, zeros, scales, weights = integers(random, shape, 4)
    tensors = {"_weight_qdata": np.int8(codes - 8), "_weight_zero_point": np.int8(zeros - 8), "_weight_scale": scales}
    return tensors, weights


def compressed(**weights):
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": {"weights": weights}}}


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": GROUP}
GROUPS = {"type": "int", "strategy": "group", "group_size": GROUP, "symmetric": False}
FORMATS = {
    "gptq": (gptq, GPTQ),
    "gptq with 8 bits": (lambda *args: gptq(*args, bits=8), GPTQ | {"bits": 8}),
    "gptq 2": (lambda *args: gptq(*args, offset=0), GPTQ | {"checkpoint_format": "gptq_v2"}),
    "awq": (awq, GPTQ | {"quant_method": "awq", "version": "GEMM"}),
    "pack-quantized": (pack_quantized, compressed(num_bits=4, **GROUPS)),
    "pack-quantized with 8 bits": (lambda *args: pack_quantized(*args, bits=8), compressed(num_bits=8, **GROUPS)),
    "float-quantized": (
        lambda *args: fp8(*args, "weight_scale", (1, 128)),
        compressed(num_bits=8, type="float", strategy="channel"),
    ),
    "nvfp4": (nvfp4, compressed(num_bits=4, type="float", strategy="tensor_group", group_size=16)),
    "mxfp4": (mxfp4, compressed(num_bits=4, type="float", strategy="group", group_size=32)),
    "block fp8": (fp8, {"quant_method": "fp8", "weight_block_size": [128, 128]}),
    "torchao": (torchao, {"quant_method": "torchao"}),
}
TORCHAO = {"_type": "IntxUnpackedToInt8Tensor", "_data": {"block_size": [1, GROUP], "target_dtype": {"_data": "int4"}}}


def as_tensors(arrays):
    return {name: torch.as_tensor(array).clone(memory_format=torch.contiguous_format) for name, array in arrays.items()}


def save_plain(folder, architecture, **sizes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **SIZES | sizes)
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    return load_file(folder / "model.safetensors")


def save_both(folder, dense, stored, settings):
    """Leaves the quantised checkpoint, and gives its dequantised twin."""
    save_file(as_tensors(dense), folder / "model.safetensors")
    twin = transformers.AutoModelForCausalLM.from_pretrained(folder, experts_implementation="eager").requires_grad_(
        False
    )
    for parameter in twin.parameters():
        parameter.data = parameter.clone()
    save_file(as_tensors(stored), folder / "model.safetensors", dict.fromkeys(dense, json.dumps(TORCHAO)))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    return twin


def write(folder, name, architecture="llama", edit=None, settings=None, **sizes):
    (quantize, usual), random = FORMATS[name], np.random.default_rng(0)
    dense, stored = save_plain(folder, architecture, **sizes), {}
    for key, tensor in dense.items():
        layer = key.removesuffix(".weight")
        if layer != key and layer.endswith(("_proj", "w1", "w2", "w3")):
            tensors, weights = quantize(random, tensor.shape)
            stored |= {f"{layer}.{own}": array for own, array in tensors.items()}
            dense[key] = torch.tensor(weights).bfloat16()
        else:
            stored[key] = tensor
    stored = {key: tensor for key, tensor in (stored | (edit or {})).items() if tensor is not None}
    return save_both(folder, dense, stored, usual | (settings or {}))


def logits_of(model):
    return lambda tokens: model(tokens, use_cache=False).logits


def assert_same_logits(function, twin, share=0.02):
    got, right = function(TOKENS).float(), twin(TOKENS).logits.float()
    assert (got - right).norm() < share * right.norm()


@pytest.mark.parametrize("name", FORMATS)
def test_each_weight_has_its_value(name, tmp_path):
    twin, model = write(tmp_path, name, attention_bias=True, tie_word_embeddings=True), load_quantized(tmp_path)
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, QuantizedLinear)}
    assert len(layers) == 7 and model.lm_head.weight is model.model.embed_tokens.weight
    for name, layer in layers.items():
        assert_same(layer.weight, twin.get_submodule(name).weight, rtol=0, atol=0)
    assert_same_logits(logits_of(model), twin)


@pytest.mark.parametrize("name", ["awq", "nvfp4"])
def test_compiled(name, tmp_path):
    twin = write(tmp_path, name)
    assert_same_logits(compiled(logits_of(load_quantized(tmp_path))), twin)


def test_fp8_activations(tmp_path):
    twin, model = write(tmp_path, "block fp8", intermediate_size=256), load_quantized(tmp_path, fp8_activations=True)
    assert isinstance(model.get_submodule(LAYER), Fp8Linear)
    assert_same_logits(compiled(logits_of(model)), twin, share=0.15)


def assert_experts(model, twin):
    ours, theirs = (each.model.layers[0].mlp.experts for each in (model, twin))
    assert_same([ours.gate_up_proj, ours.down_proj], [theirs.gate_up_proj, theirs.down_proj], rtol=0, atol=0)
    assert_same_logits(compiled(logits_of(model)), twin)
    text = optimize(
        raddle.torch.to_mlir(logits_of(model), [TOKENS]), "--raddle-fuse", "--convert-raddle-to-plan=target=sm_80"
    )
    products = list(text.split("gpu.func @grouped")[1:])
    assert len(products) == 2 and all("tile.dequantize" in kernel.split("gpu.func")[0] for kernel in products)


@pytest.mark.parametrize(
    ("architecture", "name"), [("mixtral", "gptq"), ("qwen3_moe", "block fp8"), ("mixtral", "nvfp4")]
)
def test_a_layer_for_each_expert(architecture, name, tmp_path):
    sizes = {"num_local_experts": 4} if architecture == "mixtral" else {"num_experts": 4, "moe_intermediate_size": 128}
    twin = write(tmp_path, name, architecture, num_experts_per_tok=2, **sizes)
    assert_experts(load_quantized(tmp_path), twin)


def test_gpt_oss(tmp_path):
    dense = save_plain(tmp_path, "gpt_oss", num_local_experts=4, num_experts_per_tok=2, head_dim=32)
    stored, random = dict(dense), np.random.default_rng(0)
    for key in (f"model.layers.0.mlp.experts.{name}" for name in ("gate_up_proj", "down_proj")):
        tensors, weights = mxfp4(random, stored.pop(key).mT.shape)
        stored[f"{key}_blocks"] = tensors["weight_packed"].reshape(*weights.shape[:2], -1, 16)
        stored[f"{key}_scales"], dense[key] = tensors["weight_scale"], torch.tensor(weights).mT.bfloat16()
    twin = save_both(tmp_path, dense, stored, {"quant_method": "mxfp4"})
    assert_experts(load_quantized(tmp_path), twin)


@pytest.mark.parametrize(
    ("name", "edit", "settings", "message"),
    [
        ("gptq", {}, {"quant_method": "hqq"}, "config.json: quant_method is 'hqq', but only gptq, awq"),
        ("gptq", {}, {"bits": 3}, "q_proj: bits is 3, but only 4 and 8 can be loaded"),
        ("gptq", {}, {"checkpoint_format": "marlin"}, "q_proj: checkpoint_format is 'marlin'"),
        ("gptq", {f"{LAYER}.g_idx": np.arange(128, dtype=np.int32) % 4}, {}, f"{LAYER}: its groups are reordered"),
        ("gptq", {f"{LAYER}.qzeros": None}, {}, f"{LAYER}: it has no qzeros"),
        ("awq", {}, {"version": "gemv"}, "q_proj: version is 'gemv'"),
        (
            "awq",
            {},
            {"group_size": 16},
            r"q_proj: its scales is .*\[2, 64\], but a weight of \[64, 64\] needs .*\[4, 64\]",
        ),
        ("awq", {f"{LAYER}.extra": np.ones(1)}, {}, f"{LAYER}: the model has no use for its extra"),
        ("awq", {"model.norm.weight": None}, {}, "model.norm: it has no weight"),
        (
            "pack-quantized",
            {f"{LAYER}.weight_shape": np.int64([64, 127])},
            {},
            rf"{LAYER}: its weight_shape is \[64, 127\]",
        ),
        ("pack-quantized", {}, {"transform_config": {"config_groups": {"u": {}}}}, "q_proj: it has a transform_config"),
        ("block fp8", {f"{LAYER}.weight_scale_inv": None}, {}, f"{LAYER}: its weight is torch.float8_e4m3fn"),
    ],
)
def test_errors_name_the_layer_and_the_cause(name, edit, settings, message, tmp_path):
    write(tmp_path, name, edit=edit, settings=settings)
    with pytest.raises(ValueError, match=message):
        load_quantized(tmp_path)


def test_a_cut_file(tmp_path):
    write(tmp_path, "awq")
    (path := tmp_path / "model.safetensors").write_bytes(path.read_bytes()[:-10])
    with pytest.raises(ValueError, match=r"model\.safetensors: "):
        load_quantized(tmp_path)
