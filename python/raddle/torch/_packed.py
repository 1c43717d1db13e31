"""Modules that hold quantised weights as they are, whatever type the model is given."""

from collections.abc import Callable, Iterable, Sequence
from typing import Self

import torch
from torch import Tensor, nn

from raddle import _codes, ops


class KeepsTypes(nn.Module):
    """`model.half()` and similar calls do not convert the buffers that `exact` names."""

    exact: tuple[str, ...] = ()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        exact = [getattr(self, name) for name in self.exact]

        def keeping_types(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            is_exact = any(tensor is kept for kept in exact)
            return tensor.to(changed.device) if is_exact and changed.dtype != tensor.dtype else changed

        super()._apply(keeping_types, recurse)  # type: ignore[no-untyped-call]
        return self


class PackedWeight(KeepsTypes):
    """The weight operands of `raddle.ops.quantized_mm`. `factor` multiplies each row of weights besides its scales."""

    exact = ("codes", "scales", "zeros", "factor")
    codes: Tensor
    scales: Tensor
    zeros: Tensor | None
    factor: Tensor | None

    def __init__(
        self,
        codes: Tensor,
        scales: Tensor,
        zeros: Tensor | None = None,
        *,
        encoding: str,
        block: Sequence[int],
        interleaved: bool = False,
        factor: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.shape = ops._weight_shape(codes, scales, zeros, encoding, block, interleaved)
        self.encoding, self.block, self.interleaved = encoding, tuple(block), interleaved
        for name, tensor in zip(self.exact, (codes, scales, zeros, factor), strict=True):
            self.register_buffer(name, None if tensor is None else tensor.detach().contiguous())

    @classmethod
    def of_nibbles(
        cls,
        nibbles: Tensor,
        scales: Tensor,
        zeros: Tensor | None,
        encoding: str,
        block: Sequence[int],
        factor: Tensor | None = None,
    ) -> Self:
        """Packs one code for each weight in the order that is fastest to widen."""
        if nibbles.shape[-1] % 2:
            raise ValueError(f"rows of {nibbles.shape[-1]} weights do not fill whole bytes")
        interleaved = nibbles.shape[-1] % _codes.CELL == 0
        codes = _codes.pack(nibbles, interleaved)
        return cls(codes, scales, zeros, encoding=encoding, block=block, interleaved=interleaved, factor=factor)

    @classmethod
    def of_integers(cls, codes: Tensor, scales: Tensor, zeros: Tensor | None, bits: int, block: Sequence[int]) -> Self:
        """For signed codes of 4 or 8 bits, and zero points that are subtracted from them."""
        offset = _codes.MIDDLE if bits == 4 else 0
        if zeros is not None and zeros.any():
            wide = zeros.int() + offset
            if not torch.equal(wide, zeros := wide.to(torch.int8)):
                raise ValueError("a zero point does not fit into 8 bits")
        else:
            zeros = None
        if bits == 4:
            return cls.of_nibbles(codes + offset, scales, zeros, "int4", block)
        return cls(codes.to(torch.int8), scales, zeros, encoding="int8", block=block)

    @classmethod
    def join(cls, parts: Iterable[Self], combine: Callable[[list[Tensor]], Tensor]) -> Self:
        """`combine` is `torch.cat` for more rows, or `torch.stack` for a matrix for each expert."""
        first, *_ = parts = list(parts)
        if len({(part.shape, part.encoding, part.block, part.scales.dtype) for part in parts}) > 1:
            raise ValueError("its parts differ in their shapes or formats")
        if combine is torch.cat and first.shape[0] % first.block[0]:
            raise ValueError(f"blocks of {first.block[0]} rows do not divide parts of {first.shape[0]}")
        zeros = factor = None
        if any(part.zeros is not None for part in parts):
            usual = torch.full_like(first.scales, _codes.MIDDLE * (first.encoding == "int4"), dtype=torch.int8)
            zeros = combine([usual if part.zeros is None else part.zeros for part in parts])
        if factors := [part.factor for part in parts if part.factor is not None]:
            factor = combine(factors)
        codes, scales = combine([part.codes for part in parts]), combine([part.scales for part in parts])
        form = {"encoding": first.encoding, "block": first.block, "interleaved": first.interleaved, "factor": factor}
        return cls(codes, scales, zeros, **form)  # type: ignore[arg-type]

    def forward(self, like: Tensor) -> Tensor:
        """The weights, in the type of `like`."""
        scales, block = self.scales, self.block
        if self.factor is not None:
            scales = _codes.spread(_codes.as_floats(scales), (block[0], 1), self.shape) * self.factor[..., None]
            block = (1, block[1])
        return _codes.dequantize(self.codes, scales, self.zeros, self.encoding, block, self.interleaved, like.dtype)

    def extra_repr(self) -> str:
        return f"{self.encoding}{list(self.shape)}, block={self.block}"


class QuantizedLinear(nn.Module):
    """Multiplies by a `PackedWeight` of [out_features, in_features]. The input is not quantised."""

    bias: Tensor | None
    _like: Tensor

    def __init__(
        self, packed: PackedWeight, bias: Tensor | None = None, *, dtype: torch.dtype = torch.bfloat16
    ) -> None:
        """`dtype` is that of `weight`, from which some models take the type of their activations."""
        super().__init__()
        self.packed = packed
        self.out_features, self.in_features = packed.shape
        self.register_buffer("bias", None if bias is None else bias.detach())
        self.register_buffer("_like", packed.codes.new_empty(0, dtype=dtype), persistent=False)

    @property
    def weight(self) -> Tensor:
        """The dequantised weight, for code that reads a linear layer's weight."""
        return self.packed.forward(self._like)

    def forward(self, input: Tensor) -> Tensor:
        w, dtype = self.packed, ops._product_type(input)
        sums = ops.quantized_mm(
            input,
            w.codes,
            w.scales,
            w.zeros,
            encoding=w.encoding,
            block=w.block,
            interleaved=w.interleaved,
            out_dtype=dtype if w.factor is None and self.bias is None else torch.float32,
        )
        sums = sums if w.factor is None else sums * w.factor
        return (sums if self.bias is None else sums + self.bias).to(dtype)
