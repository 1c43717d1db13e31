"""Loads a quantised checkpoint into a model of Transformers, with its weights packed."""

import json
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from raddle import _codes, ops
from raddle.torch._convert import Fp8Linear
from raddle.torch._formats import Stored, reader_for
from raddle.torch._packed import PackedWeight, QuantizedLinear

#: Activations and caches are not quantised with stored scales, so these are not needed.
_UNUSED = r"\.((input|output|activation|[qkv]|kv)_(global_)?(scale|zero_point)|_weight_act_quant_\w+|inv_freq)$"
#: Mixtral's names for the parts of a layer of experts.
_RENAMED = {"block_sparse_moe": "mlp", "w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}
_EXPERT_MATRICES = {"gate_up_proj": ("gate_proj", "up_proj"), "up_proj": ("up_proj",), "down_proj": ("down_proj",)}


@contextmanager
def _about(place: object) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def _parameters_without_memory() -> Any:
    """Unlike the meta device, this context keeps buffers such as a rotary embedding's, which no checkpoint has."""
    thread = threading.get_ident()

    def to_meta(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
        return nn.Parameter(parameter.to("meta"), requires_grad=False) if threading.get_ident() == thread else None

    return nn.modules.module.register_module_parameter_registration_hook(to_meta)


class _Checkpoint:
    """The tensors that have not been loaded yet, by their module's name and their own."""

    def __init__(self, folder: Path, read: Callable[[Stored], PackedWeight | None], renamed: dict[str, str]) -> None:
        import safetensors

        self.read = read
        self.modules: dict[str, dict[str, Tensor]] = defaultdict(dict)
        self.descriptions: dict[str, str] = {}
        names = {"model.safetensors"}
        if (index := folder / "model.safetensors.index.json").exists():
            names = set(json.loads(index.read_bytes())["weight_map"].values())
        for path in (folder / name for name in sorted(names)):
            try:
                with safetensors.safe_open(path, "pt") as file:
                    self.descriptions |= file.metadata() or {}
                    for key in file.keys():  # noqa: SIM118
                        *parents, own = (renamed.get(part, part) for part in key.split("."))
                        self.modules[".".join(parents)][own] = file.get_tensor(key)
            except safetensors.SafetensorError as error:
                raise ValueError(f"{path}: {error}") from None

    def weight(self, name: str, shape: tuple[int, ...]) -> PackedWeight | None:
        layer = Stored(self.modules[name], shape, self.descriptions.get(f"{name}.weight", "{}"))
        with _about(name):
            packed = self.read(layer)
        self.modules[name] = layer.tensors
        return packed

    def plain(self, name: str, own: str, like: Tensor) -> Tensor:
        dtypes = ops._FLOATS if like.is_floating_point() else ()
        with _about(name):
            return Stored(self.modules[name], like.shape).take(own, like.shape, like.dtype, *dtypes).to(like.dtype)


class _Transposed(nn.Module):
    def forward(self, weights: Tensor) -> Tensor:
        return weights.mT


def _load_linear(checkpoint: _Checkpoint, name: str, layer: nn.Linear, fp8_activations: bool) -> nn.Module:
    if (packed := checkpoint.weight(name, layer.weight.shape)) is None:
        return layer
    bias, dtype = None, layer.weight.dtype
    if layer.bias is not None or "bias" in checkpoint.modules[name]:
        bias = checkpoint.plain(name, "bias", layer.weight[:, 0])
    has_blocks = packed.block[0] in (1, ops._SCALE_BLOCK) and packed.block[1] == ops._SCALE_BLOCK
    if fp8_activations and packed.encoding == "fp8" and (has_blocks or packed.block == (1, layer.in_features)):
        return Fp8Linear(packed.codes, _codes.as_floats(packed.scales), bias, blocks=has_blocks, dtype=dtype)
    return QuantizedLinear(packed, bias, dtype=dtype)


def _load_experts(checkpoint: _Checkpoint, name: str, experts: nn.Module, matrix: str) -> None:
    """Transformers has one tensor for all experts, and a checkpoint has either that or a layer for each."""
    own, whole = checkpoint.modules[name], f"{name}.{matrix}"
    is_transposed = getattr(experts, "is_transposed", False)
    like = experts.get_parameter(matrix).mT if is_transposed else experts.get_parameter(matrix)
    if matrix in own:
        return
    if keys := [key for key in own if key.startswith(f"{matrix}_") and key != f"{matrix}_bias"]:
        checkpoint.modules[whole] = {key.replace(matrix, "weight"): own.pop(key) for key in keys}
        if (packed := checkpoint.weight(whole, like.shape)) is None:
            raise ValueError(f"{whole}: its quant_method has no {keys[0]}")
    else:
        names = [[f"{name}.{number}.{part}" for part in _EXPERT_MATRICES[matrix]] for number in range(len(like))]
        part = like[0].chunk(len(names[0]))[0]
        found = [[checkpoint.weight(each, part.shape) for each in parts] for parts in names]
        if not any(map(any, found)):
            dense = torch.stack([torch.cat([checkpoint.plain(each, "weight", part) for each in row]) for row in names])
            own[matrix] = dense.mT if is_transposed else dense
            return
        with _about(whole):
            if not all(map(all, found)):
                raise ValueError("some of its experts are missing, or are not quantised")
            packed = PackedWeight.join((PackedWeight.join(filter(None, row), torch.cat) for row in found), torch.stack)
    # The model's code reads the attribute, and the compiler keeps what that computes inside the GEMM.
    setattr(experts, matrix, nn.Parameter(torch.empty(0, dtype=like.dtype), requires_grad=False))
    for step in [packed, *[_Transposed()] * is_transposed]:
        parametrize.register_parametrization(experts, matrix, step, unsafe=True)


def _load_rest(checkpoint: _Checkpoint, model: Any, wanted: dict[str, Tensor]) -> None:
    in_f32 = [*(model._keep_in_fp32_modules_strict or ())]
    in_f32 += (model._keep_in_fp32_modules or ()) if model.config.dtype == torch.float16 else ()
    tied = model.all_tied_weights_keys
    state = {}
    for key, like in wanted.items():
        name, _, own = key.rpartition(".")
        if key not in tied or own in checkpoint.modules[name]:
            state[key] = checkpoint.plain(name, own, like.float() if any(part in key for part in in_f32) else like)
    model.load_state_dict(state, strict=False, assign=True)
    for key in (tied.keys() & wanted.keys()) - state.keys():
        name, _, own = key.rpartition(".")
        setattr(model.get_submodule(name), own, model.get_parameter(tied[key]))
    unused = "|".join([_UNUSED, *(model._keys_to_ignore_on_load_unexpected or ())])
    for name, tensors in checkpoint.modules.items():
        if left := [own for own in tensors if not re.search(unused, f"{name}.{own}")]:
            raise ValueError(f"{name}: the model has no use for its {left[0]}")


@torch.no_grad()
def load_quantized(
    checkpoint: str | os.PathLike[str], *, dtype: torch.dtype | None = None, fp8_activations: bool = False
) -> Any:
    """Loads a causal language model on the CPU from a folder, or by its name on the Hugging Face hub.

    `dtype` is that of the activations, and by default the checkpoint's. With `fp8_activations`, linear layers with fp8
    weights quantise their inputs too, which is faster for many rows and needs `sm_89` or later.
    """
    import huggingface_hub
    import transformers

    folder = Path(checkpoint)
    if not folder.is_dir():
        folder = Path(
            huggingface_hub.snapshot_download(str(checkpoint), allow_patterns=["*.json", "model*.safetensors"])
        )
    config = transformers.AutoConfig.from_pretrained(folder)
    with _about(folder / "config.json"):
        if not (settings := vars(config).pop("quantization_config", None)):
            raise ValueError("it has no quantization_config")
        read = reader_for(settings)

    with _parameters_without_memory():
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype or config.dtype or torch.bfloat16)
    wanted, modules = model.state_dict(), dict(model.named_modules())
    parts = {part for name in modules for part in name.split(".")}
    stored = _Checkpoint(folder, read, {old: new for old, new in _RENAMED.items() if old not in parts})
    for name, module in modules.items():
        if type(module) is nn.Linear:
            model.set_submodule(name, _load_linear(stored, name, module, fp8_activations))
            if model.get_submodule(name) is not module:
                wanted.pop(f"{name}.weight"), wanted.pop(f"{name}.bias", None)
        for matrix, parameter in list(module.named_parameters(recurse=False)):
            if matrix in _EXPERT_MATRICES and parameter.ndim == 3:
                _load_experts(stored, name, module, matrix)
                if parametrize.is_parametrized(module, matrix):
                    del wanted[f"{name}.{matrix}"]
                    model.set_experts_implementation("grouped_mm")
    _load_rest(stored, model, wanted)
    if (folder / "generation_config.json").exists():
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model.eval()
