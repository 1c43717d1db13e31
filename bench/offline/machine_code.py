"""Counts the machine instructions that one warp runs, beside the peers'. A count is not a speed."""

import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import triton
from torch import Tensor

import raddle
import raddle.torch
from bench.offline import vendor_kernels
from bench.offline.counts import scaled_down
from bench.offline.figures import Row
from bench.offline.triton_kernels import launch_for, launch_with
from bench.problems.kernels import Attention, Fp8Product, Kernel, Product
from bench.problems.twins import twin_of

TARGET = "sm_90a"
#: The opcodes of what a kernel is there for. A branch over none of them is a slow path, and counts as taken.
WORK = re.compile(r"\w*MMA|LDG|STG|LDSM|STSM|LDS|STS|UTMA|LDTM")


@dataclass(frozen=True)
class Instruction:
    opcode: str
    is_conditional: bool
    #: The position that a branch goes to.
    target: int | None


EXIT = Instruction("EXIT", is_conditional=False, target=None)


def disassemble(cubin: bytes) -> list[Instruction]:
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        text = subprocess.check_output([triton.knobs.nvidia.nvdisasm.path, "--print-code", file.name], text=True)
    labels: dict[str, int] = {}
    found: list[tuple[str, str, str]] = []
    for label, guard, opcode, operands in re.findall(
        r"^(\S+):$|/\*\w+\*/ +(@\S+ )?([A-Z]\S*)(.*);", text, re.MULTILINE
    ):
        if label:
            labels[label] = len(found)
        else:
            found.append((guard, opcode, operands))

    def parse(guard: str, opcode: str, operands: str) -> Instruction:
        jump = re.search(r"(,?) `\((\S+)\)", operands) if opcode.startswith("BRA") else None
        return Instruction(opcode, bool(guard or (jump and jump[1])), labels[jump[2]] if jump else None)

    return [parse(*fields) for fields in found]


def walk(code: Sequence[Instruction], start: int, end: int) -> int:
    """The length of one pass from `start` to `end`, or to the kernel's exit. An inner loop counts once."""
    count, at = 0, start
    while at <= end and code[at] != EXIT:
        target = code[at].target
        count += 1
        if target and at < target <= end and not any(WORK.match(each.opcode) for each in code[at:target]):
            at = target
        else:
            at += 1
    return count


def find_loops(code: Sequence[Instruction]) -> list[tuple[int, int]]:
    last = max(at for at, each in enumerate(code) if WORK.match(each.opcode))
    # ptxas puts the retries of a wait after the end, from where they jump back.
    retries = next((at for at in range(last, len(code)) if code[at] == EXIT), len(code))
    return [(each.target, at) for at, each in enumerate(code[:retries]) if each.target and each.target < at]


def count_instructions(cubin: bytes) -> tuple[int, int | None]:
    """Those of a step of the main loop, or else of the whole kernel, and those that the loop over tiles adds."""
    code = disassemble(cubin)
    loops = find_loops(code)
    for opcodes in ("MMA", "STG"):
        holding = [(start, end) for start, end in loops if any(opcodes in each.opcode for each in code[start:end])]
        if lengths := sorted(walk(code, *loop) for loop in holding):
            return lengths[0], lengths[-1] - lengths[0] or None
    return walk(code, 0, len(code) - 1), None


def count_all_roles(cubin: bytes, opcodes: Sequence[str]) -> int:
    """The sum over the shortest loops that hold each of the `opcodes`. A loop that holds several counts once."""
    code = disassemble(cubin)
    loops = sorted(find_loops(code), key=lambda loop: walk(code, *loop))
    holding = {next(loop for loop in loops if any(name in x.opcode for x in code[slice(*loop)])) for name in opcodes}
    return sum(walk(code, *loop) for loop in holding)


def _rms_norm_to_fp8(x: Tensor, weight: Tensor) -> Any:
    normal = x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-5)
    return raddle.ops.quantize_fp8_rowwise(weight * normal.to(x.dtype))


def _linear_and(activation: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x, weight, bias: activation(F.linear(x, weight, bias))


SQUARE, ROW = (4096, 4096), (4096,)
#: Fused kernels as they come from PyTorch, with the shapes of their bf16 arguments.
FUSED: dict[str, tuple[Callable[..., Any], Sequence[Sequence[int]]]] = {
    "linear with a bias": (F.linear, [SQUARE, SQUARE, ROW]),
    "linear with a bias and tanh GELU": (_linear_and(torch.nn.GELU("tanh")), [SQUARE, SQUARE, ROW]),
    "linear with a bias and erf GELU": (_linear_and(F.gelu), [SQUARE, SQUARE, ROW]),
    "linear with a bias and SiLU": (_linear_and(F.silu), [SQUARE, SQUARE, ROW]),
    "softmax of 4096": (lambda x: x.softmax(-1), [SQUARE]),
    "RMS norm of 4096 with fp8 quantisation": (_rms_norm_to_fp8, [SQUARE, ROW]),
}


def count_raddle(text: str) -> Row:
    [kernel] = raddle.report(text, TARGET).data["kernels"]
    [launch] = raddle.compile(text, TARGET).launches
    step, rest = count_instructions(launch.kernel.cubin)
    variant = kernel["variants"][kernel["taken"]]
    rows, cols = variant["schedule"]["tile"][:2]
    return step, rest, step * variant["threads"] / (rows * cols) if kernel["family"] == "reduction" else None


VENDORS: dict[str, Callable[[], bytes | None]] = {
    "linear with a bias and tanh GELU": vendor_kernels.linear_with_gelu,
    "softmax of 4096": partial(vendor_kernels.softmax, ROW[0]),
}


def count_vendor(cubin: bytes | None) -> Row:
    return count_instructions(cubin) if cubin else (None, None)


def machine_code_rows(problems: Sequence[Kernel], pattern: str = "") -> Iterator[Row]:
    yield "Problem (sm_90a)", "Step", "Rest of a tile", "For each element", "Triton's step", "Vendor's step", "Its rest"
    for name, (function, shapes) in FUSED.items():
        if re.search(pattern, name):
            arguments = [torch.empty(shape, dtype=torch.bfloat16, device="meta") for shape in shapes]
            ours = count_raddle(raddle.torch.to_mlir(lambda *xs, f=function: f(*xs), arguments))
            yield name, *ours, None, *count_vendor(VENDORS[name]() if name in VENDORS else None)
    for p in problems:
        if launch := launch_for(p, twin_of(scaled_down(p)).draw(), TARGET):
            tritons = count_instructions(launch.compile(TARGET).asm["cubin"])[0]
            vendors = vendor_kernels.attention(p.size, p.causal) if isinstance(p, Attention) else None
            # FlashAttention 4 has no loop over tiles.
            yield p.name, *count_raddle(p.mlir()), tritons, count_vendor(vendors)[0], None


_PRODUCTS: list[tuple[Kernel, int]] = [(Product(4096, 4096, 4096), 64), (Fp8Product(4096, 4096, 4096, fast=True), 128)]
#: For each problem, the tile that both compilers get, and Raddle's schedule with it.
SAME_TILES: list[tuple[Kernel, tuple[int, ...], str]] = [
    *(
        (problem, (128, n, k), f"tile = [128, {n}, {k}], warps = [4, 1], stages = 3")
        for problem, k in _PRODUCTS
        for n in (128, 256)
    ),
    *(
        (Attention(4, 16, 16, 4096, 4096, size, causal), (128, 128), "tile = [128, 128], warps = [4], stages = 2")
        for size, causal in [(64, False), (128, False), (128, True)]
    ),
]


def blackwell_rows(pattern: str = "") -> Iterator[Row]:
    yield "Problem (sm_100f)", "Tile", "Raddle's step", "Triton's step"
    for p, tile, schedule in SAME_TILES:
        if re.search(pattern, p.name):
            opcodes = ["UTMALDG", "MMA", *["MUFU.EX2"] * isinstance(p, Attention)]
            [ours] = raddle.compile(p.mlir(f"{schedule}, tma = true"), "sm_100f").launches
            theirs = launch_with(p, twin_of(scaled_down(p)).draw(), tile).compile("sm_100a").asm["cubin"]
            steps = (count_all_roles(cubin, opcodes) for cubin in (ours.kernel.cubin, theirs))
            yield p.name, " x ".join(map(str, tile)), *steps
