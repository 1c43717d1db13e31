"""Compiles MLIR to a program, or counts its FLOPs."""

import functools
import logging
import mmap
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import numpy.typing as npt

from raddle import _cache, _native, _progress
from raddle._program import DeviceChoice, Program, choose_function

Source = str | bytes | os.PathLike[str]

PTXAS_ADVICE = "to get ptxas, install the wheel with its extra [ptxas], or set CUDA_HOME to a CUDA 13 toolkit"

log = logging.getLogger("raddle")


def read_source(source: Source) -> tuple[bytes | mmap.mmap, bytes]:
    """Returns the content and the name. A string is text if it has a line break or a brace, and names no file."""
    if isinstance(source, bytes):
        return source, b"<bytes>"
    if isinstance(source, str) and (not source or re.search(r"[\n{]", source)) and not os.path.exists(source):
        return source.encode(), b"<string>"
    with open(source, "rb") as file:
        # A pipe or an empty file cannot be mapped.
        with suppress(OSError, ValueError):
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), os.fsencode(source)
        return file.read(), os.fsencode(source)


def read_tuning(path: str | os.PathLike[str]) -> tuple[bytes, str]:
    return Path(path).read_bytes(), os.fspath(path)


def choose_target(target: str | None) -> str:
    """An empty name stands for the compiler's default."""
    return target or next(filter(None, map(_native.target_for, _native.gpus())), "")


def decomposes(attention: str) -> bool:
    if attention not in ("fused", "decomposed"):
        raise ValueError(f"attention must be 'fused' or 'decomposed', but is {attention!r}")
    return attention == "decomposed"


@functools.cache
def _warn_of_missing_ptxas() -> None:
    log.warning("ptxas was not found, so the driver will compile the kernels when it loads them; %s", PTXAS_ADVICE)


def build(
    source: Source,
    target: str | None,
    attention: str = "fused",
    tuning: str | os.PathLike[str] | None = None,
    *,
    dump_dir: str | os.PathLike[str] | None = None,
    assemble: bool = True,
    weights: Mapping[str, npt.NDArray[np.uint8]] | None = None,
    drafts: bool = False,
    batch_invariant: bool = False,
) -> _native.Artifact:
    """`weights` holds the resources that `source` only names. A program with such weights is not cached.

    With `drafts`, the kernels have no code yet. `_drafts.Draft` makes it when a call needs it.
    """
    (text, name), target, decompose = read_source(source), choose_target(target), decomposes(attention)
    tuned = None if tuning is None else read_tuning(tuning)
    ptxas = _native.find_ptxas() if assemble else None
    if assemble and not ptxas and "RADDLE_PTXAS" not in os.environ:
        _warn_of_missing_ptxas()
    key = name, target, decompose, tuned and tuned[0], drafts, batch_invariant
    entry = None if weights or dump_dir else _cache.entry_for(text, key, ptxas)
    if entry and (cached := _cache.read(entry)):
        return cached
    request = _native.Request(text, name, list((weights or {}).items()), target, decompose, tuned)
    request.dump_dir, request.assemble, request.drafts_kernels = os.fspath(dump_dir or ""), assemble, drafts
    request.batch_invariant = batch_invariant
    with _progress.showing("compiling", "kernels") as progress:
        artifact, remarks = _native.compile(request, progress)
    warnings = [remark for remark in remarks if remark.startswith("warning: ")]
    for remark in remarks:
        log.log(logging.WARNING if remark in warnings else logging.INFO, "%s", remark)
    # A cache entry would hide the warnings from later compilations.
    if entry and not warnings:
        _cache.write(entry, artifact)
    return artifact


def compile(
    source: Source,
    target: str | None = None,
    *,
    device: DeviceChoice = "auto",
    attention: Literal["fused", "decomposed"] = "fused",
    dump_dir: str | os.PathLike[str] | None = None,
    tuning: str | os.PathLike[str] | None = None,
    batch_invariant: bool = False,
) -> Program:
    """Compiles MLIR text, bytecode or a file of either, for `target`, else for the GPU that is present, else sm_90a.

    With several targets between commas, each device runs the best of them.

    `device` says where the program runs host arrays. `dump_dir` receives the IR after each stage. `tuning` is a
    file from `raddle-run --tune`. With `batch_invariant`, a row gets the same bits in every batch.
    """
    return Program(build(source, target, attention, tuning, dump_dir=dump_dir, batch_invariant=batch_invariant), device)


def load(path: str | os.PathLike[str], *, device: DeviceChoice = "auto") -> Program:
    """Reads an artifact. `device` says where the program runs host arrays."""
    return Program(_native.Artifact(str(Path(path).absolute())), device)


@dataclass(frozen=True)
class FlopCount:
    #: None if the count depends on a dynamic size, or leaves out an op.
    total: int | None
    #: Such as "128*arg0.dim0".
    formula: str


def count_flops(source: Source, function: str | None = None) -> FlopCount:
    """Counts as PyTorch does: only contractions, with 2 FLOPs for each multiply-add."""
    counts = {name: FlopCount(total, formula) for name, total, formula in _native.count_flops(*read_source(source))}
    return choose_function(counts, function)
