"""Converters that replace a model's `nn.Linear` layers by fp8, int4 or block-sparse ones."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raddle import _codes, ops
from raddle.torch._compat import MODULE_TABLES, has_hooks
from raddle.torch._packed import KeepsTypes, PackedWeight, QuantizedLinear

PROBE_ROWS = 32


@dataclass(frozen=True)
class Report:
    """What a converter did. Printing it gives a table."""

    #: The name of the quantity in `layers`.
    measure: str
    #: That quantity for each converted layer.
    layers: dict[str, float]
    #: Why each other linear layer was left alone.
    skipped: dict[str, str]

    def __str__(self) -> str:
        rows = {"layer": self.measure} | {name: f"{figure:.2%}" for name, figure in self.layers.items()}
        rows |= {name: f"skipped: {reason}" for name, reason in self.skipped.items()}
        width = max(map(len, rows))
        return "\n".join(f"{name:{width}}  {text}" for name, text in rows.items())


class Fp8Linear(KeepsTypes):
    """Quantises each row of its input, and multiplies by an fp8 weight of [out_features, in_features].

    The weight is `quantized * scale[:, None]`, and is kept bit for bit. `scale_ub` caps the magnitude that sets the
    scale of an input row. With `blocks`, the weight has a scale for each 128 by 128 or
    1 by 128, and the input for each 1 by 128.
    """

    exact = ("quantized", "scale", "scale_ub")
    quantized: Tensor
    scale: Tensor
    scale_ub: Tensor | None
    bias: Tensor | None
    _like: Tensor

    def __init__(
        self,
        quantized: Tensor,
        scale: Tensor,
        bias: Tensor | None = None,
        *,
        scale_ub: float | None = None,
        blocks: bool = False,
        dtype: torch.dtype = torch.bfloat16,
    ) -> None:
        """`dtype` is that of `weight`, from which some models take the type of their activations."""
        super().__init__()
        grids = [ops._scale_blocks(quantized, rows) for rows in (1, ops._SCALE_BLOCK)] if quantized.ndim == 2 else []
        fits = bool(grids) and (list(scale.shape) in grids if blocks else scale.numel() == len(quantized))
        if quantized.dtype not in ops._FP8 or not fits:
            found = f"{quantized.dtype}{list(quantized.shape)} and {list(scale.shape)}"
            parts = "blocks" if blocks else "rows"
            raise ValueError(f"expected an fp8 matrix and one scale for each of its {parts}, but got {found}")
        self.out_features, self.in_features = quantized.shape
        self.register_buffer("quantized", quantized.detach().contiguous())
        self.register_buffer("scale", (scale.contiguous() if blocks else scale.flatten()).detach().float())
        self.register_buffer("scale_ub", None if scale_ub is None else self.scale.new_tensor([scale_ub]))
        self.register_buffer("bias", None if bias is None else bias.detach())
        self.register_buffer("_like", scale.new_empty(0, dtype=dtype), persistent=False)

    @property
    def weight(self) -> Tensor:
        """The dequantised weight, for code that reads a linear layer's weight."""
        if self.scale.ndim == 1:
            return (self.quantized.float() * self.scale[:, None]).to(self._like.dtype)
        block = ops._rows_of_block(self.quantized, self.scale), ops._SCALE_BLOCK
        return _codes.dequantize(self.quantized, self.scale, None, "fp8", block, False, self._like.dtype)

    def forward(self, input: Tensor) -> Tensor:
        xq, x_scale = ops.quantize_fp8_rowwise(input, self.scale_ub, block_rows=1 if self.scale.ndim == 2 else None)
        dtype = ops._product_type(input)
        return ops.fp8_rowwise_mm(xq, self.quantized, x_scale, self.scale, self.bias, out_dtype=dtype)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class BlockSparseLinear(nn.Module):
    """Multiplies by a `sparse_bsr` weight of [out_features, in_features]."""

    crow: Tensor
    col: Tensor
    values: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        if weight.layout != torch.sparse_bsr or weight.ndim != 2:
            raise ValueError(f"expected a sparse_bsr matrix, but got a {weight.layout} tensor of {list(weight.shape)}")
        self.out_features, self.in_features = weight.shape
        weight = weight.detach()
        # These are copies, because Dynamo refuses a view of a sparse tensor.
        self.register_buffer("crow", weight.crow_indices().to(torch.int32, copy=True))
        self.register_buffer("col", weight.col_indices().to(torch.int32, copy=True))
        self.register_buffer("values", weight.values().clone(memory_format=torch.contiguous_format))
        self.register_buffer("bias", None if bias is None else bias.detach())

    @property
    def weight(self) -> Tensor:
        """The dense weight, for code that reads a linear layer's weight."""
        identity = torch.eye(self.in_features, dtype=self.values.dtype, device=self.values.device)
        weight: Tensor = torch.ops.raddle.linear_bsr(identity, self.crow, self.col, self.values, None).T
        return weight

    @property
    def sparsity(self) -> float:
        return 1 - self.values.numel() / max(self.in_features * self.out_features, 1)

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[-1] != self.in_features:
            raise ValueError(f"expected {self.in_features} features, but got {input.shape[-1]}")
        return ops.linear_bsr(input, self.crow, self.col, self.values, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, block={tuple(self.values.shape[1:])}, sparsity={self.sparsity:.2f}"


def _peculiarity(layer: nn.Linear) -> str | None:
    """Says what replacing the layer would lose, if anything."""
    if type(layer) is not nn.Linear:
        return "a subclass of nn.Linear"
    if has_hooks(layer):
        return "it has hooks"
    if methods := [name for name in vars(layer) if callable(getattr(nn.Linear, name, None))]:
        return f"its {methods[0]} was replaced"
    if type(layer.weight) not in (Tensor, nn.Parameter):
        return f"its weight is a {type(layer.weight).__name__}"
    if others := {name for table in MODULE_TABLES for name in vars(layer)[table]} - {"weight", "bias"}:
        return f"it also holds {min(others)}"
    return None


def _choose(model: nn.Module, skip: Collection[str]) -> tuple[dict[str, nn.Linear], dict[str, str]]:
    if isinstance(model, nn.Linear):
        raise ValueError("a layer cannot be replaced in place; put it into an nn.Sequential")
    layers = {name: m for name, m in model.named_modules(remove_duplicate=False) if isinstance(m, nn.Linear)}
    skipped = {name: reason for name, layer in layers.items() if (reason := _peculiarity(layer))}
    for pattern in [skip] if isinstance(skip, str) else skip:
        forms = (pattern, f"*.{pattern}", f"{pattern}.*", f"*.{pattern}.*")
        matches = [name for name in layers if any(fnmatchcase(name, form) for form in forms)]
        if not matches:
            raise ValueError(f"skip has {pattern!r}, which matches no linear layer")
        skipped |= dict.fromkeys(matches, "as asked")
    return {name: layer for name, layer in layers.items() if name not in skipped}, skipped


def _replace(model: nn.Module, layers: dict[str, nn.Linear], new: dict[nn.Linear, Any]) -> None:
    for name, layer in layers.items():
        if layer in new:
            model.set_submodule(name, new[layer].train(layer.training))


def _error_against_bf16(old: nn.Linear, new: nn.Module, x: Tensor) -> float:
    x = x.bfloat16()
    right = F.linear(x, old.weight.bfloat16(), None if old.bias is None else old.bias.bfloat16()).float()
    return float((new(x).float() - right).norm() / right.norm().clamp(min=torch.finfo(torch.float32).tiny))


@torch.no_grad()
def _quantize_layers(
    model: nn.Module,
    skip: Collection[str],
    example: Sequence[Any] | None,
    convert: Callable[[nn.Linear], nn.Module | str],
) -> Report:
    """`convert` gives the new layer, or the reason to keep the old one."""
    layers, skipped = _choose(model, skip)
    new: dict[nn.Linear, nn.Module] = {}
    for name, layer in layers.items():
        if layer.weight.layout != torch.strided or layer.weight.dtype in ops._FP8:
            skipped[name] = "its weight is sparse or quantised already"
        elif isinstance(converted := new.get(layer) or convert(layer), str):
            skipped[name] = converted
        else:
            new[layer] = converted

    errors: dict[nn.Module, float] = {}

    def measure(layer: Any, args: Sequence[Tensor], kwargs: Mapping[str, Tensor]) -> None:
        x = args[0] if args else kwargs["input"]
        errors[layer] = max(errors.get(layer, 0), _error_against_bf16(layer, new[layer], x))

    if example is not None:
        hooks = [layer.register_forward_pre_hook(measure, with_kwargs=True) for layer in new]
        try:
            model(*example)
        finally:
            for hook in hooks:
                hook.remove()
    for layer in new.keys() - errors.keys():
        probe = torch.randn(PROBE_ROWS, layer.in_features, generator=torch.Generator().manual_seed(0), device="cpu")
        measure(layer, [probe.to(layer.weight.device)], {})
    _replace(model, layers, new)
    return Report(
        "error against bf16", {name: errors[layer] for name, layer in layers.items() if layer in new}, skipped
    )


def convert_to_fp8(
    model: nn.Module, *, skip: Collection[str] = (), example: Sequence[Any] | None = None, scale_ub: float | None = None
) -> Report:
    """Replaces linear layers by `Fp8Linear`, in place, and reports each one's relative error against bf16.

    `skip` holds names or shell patterns of layers or of their parents, such as "lm_head" or "layers.0". The errors are
    those on the activations that `model(*example)` gives each layer, or else on normal random numbers.
    """

    def convert(layer: nn.Linear) -> nn.Module:
        quantized, scale = ops.quantize_fp8_rowwise(layer.weight)
        return Fp8Linear(quantized, scale, layer.bias, scale_ub=scale_ub, dtype=layer.weight.dtype)

    return _quantize_layers(model, skip, example, convert)


def _round_to_int4(weight: Tensor, group: int) -> PackedWeight:
    """The 16 codes of a group span its weights and 0, which has a code of its own."""
    depth, steps, limits = weight.shape[1], 15, torch.finfo(weight.dtype)
    block = (1, min(group, depth))
    groups = F.pad(weight.float(), (0, -depth % block[1])).unflatten(1, (-1, block[1]))
    low, high = groups.amin(2, keepdim=True).clamp(max=0), groups.amax(2, keepdim=True).clamp(min=0)
    scales = (high / steps - low / steps).clamp(min=limits.tiny * limits.eps).to(weight.dtype)
    zeros = (-low / scales).round().clamp(0, steps)
    codes = ((groups / scales).round() + zeros).clamp(0, steps).flatten(1)[:, :depth]
    return PackedWeight.of_nibbles(codes, scales[..., 0], zeros[..., 0].to(torch.int8), "int4", block)


def convert_to_int4(
    model: nn.Module, group: int = 128, *, skip: Collection[str] = (), example: Sequence[Any] | None = None
) -> Report:
    """Replaces linear layers by `QuantizedLinear`, in place, as `convert_to_fp8` does.

    Each weight is rounded to the nearest of 16 numbers, with a scale and a zero point for each `group` of inputs.
    """
    if group < 1:
        raise ValueError(f"group must be positive, but is {group}")

    def convert(layer: nn.Linear) -> nn.Module | str:
        if layer.in_features % 2 or not layer.weight.numel():
            return f"a weight of {list(layer.weight.shape)} cannot be packed in pairs"
        if layer.weight.dtype not in ops._FLOATS or not layer.weight.isfinite().all():
            return "its weight is not finite, or has more than 32 bits"
        return QuantizedLinear(_round_to_int4(layer.weight, group), layer.bias, dtype=layer.weight.dtype)

    return _quantize_layers(model, skip, example, convert)


def _sparse_weight(weight: Tensor, block: tuple[int, int], prune: float) -> Tensor:
    (rows, columns), (height, width) = weight.shape, block
    blocks = weight.reshape(rows // height, height, columns // width, width).transpose(1, 2)
    kept = (blocks != 0).any(3).any(2)
    weakest = blocks.float().square().sum((2, 3)).flatten().argsort(stable=True)[: round(prune * kept.numel())]
    kept = kept.flatten().index_fill(0, weakest, False).view(kept.shape)
    crow = F.pad(kept.sum(1).cumsum(0), (1, 0))
    return torch.sparse_bsr_tensor(
        crow, kept.nonzero()[:, 1].contiguous(), blocks[kept], weight.shape, check_invariants=False
    )


@torch.no_grad()
def convert_to_block_sparse(
    model: nn.Module,
    *,
    block: tuple[int, int] = (32, 32),
    min_sparsity: float = 0.5,
    prune: float = 0.0,
    skip: Collection[str] = (),
) -> Report:
    """Replaces linear layers by `BlockSparseLinear`, in place, and reports each one's share of absent blocks.

    It takes each `sparse_bsr` weight with the blocks that it has, and each other weight in which at least
    `min_sparsity` of the blocks are zero. No value changes unless `prune` is set: that share of each dense weight's
    blocks, those with the least norm, is then dropped. `skip` is as for `convert_to_fp8`.
    """
    if len(block) != 2 or min(block) < 1:
        raise ValueError(f"block must be a positive height and width, but is {block}")
    if not (0 <= prune <= 1 and 0 <= min_sparsity <= 1):
        raise ValueError(f"prune and min_sparsity must be from 0 to 1, but are {prune} and {min_sparsity}")
    layers, skipped = _choose(model, skip)
    new = {}
    for name, layer in layers.items():
        if layer.weight.layout == torch.sparse_bsr:
            new[layer] = BlockSparseLinear(layer.weight, layer.bias)
        elif layer.out_features % block[0] or layer.in_features % block[1]:
            skipped[name] = f"blocks of {list(block)} do not divide {list(layer.weight.shape)}"
        else:
            sparse = BlockSparseLinear(_sparse_weight(layer.weight.to_dense(), block, prune), layer.bias)
            if prune or sparse.sparsity >= min_sparsity:
                new[layer] = sparse
            else:
                skipped[name] = f"only {sparse.sparsity:.0%} of its blocks are zero"
    _replace(model, layers, new)
    return Report(
        "absent blocks", {name: new[layer].sparsity for name, layer in layers.items() if layer in new}, skipped
    )
