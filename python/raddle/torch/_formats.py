"""How quantised checkpoints store a linear layer. Each reader gives None for a layer that is not quantised."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from raddle._codes import blocks_of, unpack
from raddle.ops import _FLOATS, _FP8
from raddle.torch._packed import PackedWeight

Settings = Mapping[str, Any]
_MX_BLOCK = 32


@dataclass
class Stored:
    """The tensors of one layer, by the last part of their names. A reader removes those that it uses."""

    tensors: dict[str, Tensor]
    #: Of the model's weight: [N, K], or [experts, N, K].
    shape: Sequence[int]
    #: What the file's metadata says of the weight.
    description: str = "{}"

    def take(self, name: str, shape: Sequence[int], *dtypes: torch.dtype) -> Tensor:
        if (tensor := self.tensors.pop(name, None)) is None:
            raise ValueError(f"it has no {name}")
        if tensor.dtype == torch.float8_e8m0fnu:
            tensor = tensor.view(torch.uint8)
        if tensor.numel() == 1 and all(size == 1 for size in shape):
            tensor = tensor.reshape(tuple(shape))
        if list(tensor.shape) != list(shape) or tensor.dtype not in dtypes:
            raise ValueError(
                f"its {name} is {tensor.dtype}{list(tensor.shape)}, "
                f"but a weight of {list(self.shape)} needs {dtypes[0]}{list(shape)}"
            )
        return tensor

    def take_codes(self, name: str, rows: int, count: int, bits: int) -> Tensor:
        """Unsigned codes that are packed into int32 along each row."""
        return unpack(self.take(name, [rows, -(-count * bits // 32)], torch.int32), bits)[:, :count]

    def take_columns(self, name: str, count: int, columns: int, bits: int) -> Tensor:
        """The same along each column, transposed."""
        return unpack(self.take(name, [-(-count * bits // 32), columns], torch.int32).T, bits)[:, :count]

    def refuse_reordering(self, name: str, group: int) -> None:
        if name in self.tensors:
            groups = self.take(name, self.shape[-1:], torch.int32, torch.int64)
            if (groups != torch.arange(len(groups)) // group).any():
                raise ValueError("its groups are reordered by activation (desc_act), which is not supported")


def _require(settings: Settings, name: str, *supported: Any) -> Any:
    """The setting, whose default is the first that is supported."""
    value = settings.get(name) or supported[0]
    if (value := value.lower() if isinstance(value, str) else value) not in supported:
        raise ValueError(f"{name} is {value!r}, but only {' and '.join(map(repr, supported))} can be loaded")
    return value


def _group_of(settings: Settings, depth: int) -> int:
    group = int(settings.get("group_size") or -1)
    return group if group > 0 else depth


def _gptq(settings: Settings, layer: Stored) -> PackedWeight | None:
    if "qweight" not in layer.tensors:
        return None
    (rows, depth), bits = layer.shape, _require(settings, "bits", 4, 8)
    form = _require(settings, "checkpoint_format" if "checkpoint_format" in settings else "format", "gptq", "gptq_v2")
    block = (1, _group_of(settings, depth))
    groups, middle = blocks_of(layer.shape, block)[1], 1 << (bits - 1)
    layer.refuse_reordering("g_idx", block[1])
    codes = layer.take_columns("qweight", depth, rows, bits)
    # The first version stores each zero point one too low.
    zeros = layer.take_codes("qzeros", groups, rows, bits).T + (form == "gptq")
    scales = layer.take("scales", [groups, rows], *_FLOATS).T
    return PackedWeight.of_integers(codes - middle, scales, zeros - middle, bits, block)


def _awq(settings: Settings, layer: Stored) -> PackedWeight | None:
    if "qweight" not in layer.tensors:
        return None
    _require(settings, "bits", 4)
    _require(settings, "version" if "version" in settings else "format", "gemm")
    rows, depth = layer.shape
    block = (1, _group_of(settings, depth))
    groups = blocks_of(layer.shape, block)[1]

    def signed(name: str, count: int) -> Tensor:
        """A word has the columns 0 2 4 6 1 3 5 7."""
        words = layer.take(name, [count, -(-rows // 8)], torch.int32)
        return unpack(words).reshape(count, -1, 2, 4).mT.flatten(1).T[:rows] - 8

    codes, scales = signed("qweight", depth), layer.take("scales", [groups, rows], *_FLOATS).T
    return PackedWeight.of_integers(codes, scales, signed("qzeros", groups), 4, block)


def _block_fp8(settings: Settings, layer: Stored) -> PackedWeight | None:
    name = "weight_scale_inv" if "weight_scale_inv" in layer.tensors else "weight_scale"
    if name not in layer.tensors:
        return None
    block = settings.get("weight_block_size") or layer.shape[-2:]
    # Despite their name, the scales multiply.
    scales = layer.take(name, blocks_of(layer.shape, block), *_FLOATS, torch.uint8)
    return _of_bytes(layer.take("weight", layer.shape, *_FP8), scales, None, 8, block)


def _mxfp4(settings: Settings, layer: Stored) -> PackedWeight | None:
    if "weight_blocks" not in layer.tensors:
        return None
    grid = blocks_of(layer.shape, (1, _MX_BLOCK))
    codes = layer.take("weight_blocks", [*grid, _MX_BLOCK // 2], torch.uint8).flatten(-2)
    scales = layer.take("weight_scales", grid, torch.uint8)
    return PackedWeight.of_nibbles(unpack(codes), scales, None, "fp4", (1, _MX_BLOCK))


def _of_bytes(codes: Tensor, scales: Tensor, zeros: Tensor | None, bits: int, block: Sequence[int]) -> PackedWeight:
    """A code for each byte. One scale for all rows is repeated, so that layers can be joined."""
    if scales.shape[-2] == 1:
        shape = (*codes.shape[:-1], -1)
        scales, zeros, block = scales.expand(shape), None if zeros is None else zeros.expand(shape), (1, block[1])
    if codes.dtype in _FP8:
        return PackedWeight(codes, scales, encoding="fp8", block=block)
    if codes.min() < -(1 << (bits - 1)) or codes.max() > (1 << (bits - 1)) - 1:
        raise ValueError(f"its codes do not fit into {bits} bits")
    return PackedWeight.of_integers(codes, scales, zeros, bits, block)


def _compressed_scheme(scheme: Settings, layer: Stored) -> PackedWeight:
    (rows, depth), bits = layer.shape, _require(scheme, "num_bits", 8, 4)
    strategy = _require(scheme, "strategy", "tensor", "channel", "group", "tensor_group", "block")
    blocks = {"tensor": layer.shape, "block": scheme.get("block_structure") or ()}
    block = blocks.get(strategy, (1, _group_of(scheme, depth)))
    grid, is_packed = blocks_of(layer.shape, block), "weight_packed" in layer.tensors
    if "weight_shape" in layer.tensors:
        stated = layer.take("weight_shape", [2], torch.int64, torch.int32).tolist()
        if stated != [rows, depth]:
            raise ValueError(f"its weight_shape is {stated}, but the model's weight is {[rows, depth]}")
    layer.refuse_reordering("weight_g_idx", block[1])
    scales = layer.take("weight_scale", grid, *_FLOATS, torch.float8_e4m3fn, torch.uint8)
    if _require(scheme, "type", "int", "float") == "float":
        if bits == 8:
            return _of_bytes(layer.take("weight", layer.shape, *_FP8), scales, None, bits, block)
        codes, factor = layer.take("weight_packed", [rows, -(-depth // 2)], torch.uint8), None
        if strategy == "tensor_group":
            factor = 1 / layer.take("weight_global_scale", [1], torch.float32).expand(rows)
        return PackedWeight.of_nibbles(unpack(codes), scales, None, "fp4", block, factor)

    zeros, middle = None, 1 << (bits - 1)
    if not scheme.get("symmetric", True):
        if is_packed and strategy in ("group", "channel"):
            zeros = layer.take_columns("weight_zero_point", rows, grid[1], bits).T - middle
        else:
            zeros = layer.take("weight_zero_point", grid, torch.int8)
    if is_packed:
        return _of_bytes(layer.take_codes("weight_packed", rows, depth, bits) - middle, scales, zeros, bits, block)
    return _of_bytes(layer.take("weight", layer.shape, torch.int8), scales, zeros, bits, block)


def _compressed_tensors(settings: Settings, layer: Stored) -> PackedWeight | None:
    """The layer's scheme is the one that its tensors fit."""
    if "weight_scale" not in layer.tensors:
        return None
    if settings.get("transform_config"):
        raise ValueError("it has a transform_config, which is not supported")
    groups = (settings.get("config_groups") or {}).values()
    found, errors = {}, []
    for scheme in filter(None, (group.get("weights") for group in groups)):
        attempt = Stored(dict(layer.tensors), layer.shape)
        try:
            packed = _compressed_scheme(scheme, attempt)
            found[len(attempt.tensors), packed.encoding, packed.block] = packed, attempt.tensors
        except ValueError as error:
            errors.append(str(error))
    if not found:
        raise ValueError("; or ".join(errors) or "config_groups has no scheme for weights")
    best, *others = sorted(found)
    if others and others[0][0] == best[0]:
        raise ValueError("several schemes of config_groups fit its tensors")
    packed, layer.tensors = found[best]
    return packed


def _torchao(settings: Settings, layer: Stored) -> PackedWeight | None:
    if "_weight_qdata" not in layer.tensors:
        return None
    description = json.loads(layer.description)
    kind, fields = description.get("_type"), description.get("_data", {})
    if kind not in (kinds := ("IntxUnpackedToInt8Tensor", "Int8Tensor", "Float8Tensor")):
        raise ValueError(f"its weight is torchao's {kind}, but only {', '.join(kinds)} can be loaded")
    block = fields["block_size"]
    grid, zeros = blocks_of(layer.shape, block), None
    if "_weight_zero_point" in layer.tensors:
        zeros = layer.take("_weight_zero_point", grid, torch.int8, torch.int32)
    is_narrow = fields.get("target_dtype", {}).get("_data") in ("int1", "int2", "int3", "int4")
    codes = layer.take("_weight_qdata", layer.shape, torch.int8, *_FP8)
    return _of_bytes(codes, layer.take("_weight_scale", grid, *_FLOATS), zeros, 4 if is_narrow else 8, block)


_READERS = {
    "gptq": _gptq,
    "awq": _awq,
    "compressed-tensors": _compressed_tensors,
    "fp8": _block_fp8,
    "mxfp4": _mxfp4,
    "torchao": _torchao,
}


def reader_for(settings: Settings) -> Callable[[Stored], PackedWeight | None]:
    """`settings` is the `quantization_config` of config.json."""
    if (method := settings.get("quant_method")) not in _READERS:
        raise ValueError(f"quant_method is {method!r}, but only {', '.join(_READERS)} can be loaded")
    return partial(_READERS[method], settings)
