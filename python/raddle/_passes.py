"""Runs pass pipelines, in raddle-opt, so that this process need not hold all of MLIR's dialects and passes."""

import logging
import os
import subprocess
from typing import Literal, overload

from raddle._compiler import Source, read_source
from raddle._native import CompileError
from raddle._tools import PREFIX

log = logging.getLogger("raddle")


@overload
def run_passes(
    source: Source, pipeline: str, *, bytecode: Literal[False] = ..., allow_unregistered: bool = ...
) -> str: ...
@overload
def run_passes(source: Source, pipeline: str, *, bytecode: Literal[True], allow_unregistered: bool = ...) -> bytes: ...
def run_passes(
    source: Source, pipeline: str, *, bytecode: bool = False, allow_unregistered: bool = False
) -> str | bytes:
    """Runs Raddle's and MLIR's passes on text, bytecode or a file of either, and returns text or `bytecode`.

    `pipeline` is in MLIR's syntax, as in "raddle-decompose-sdpa,func.func(cse)", with or without "builtin.module(...)"
    around it. Warnings and remarks go to the logger "raddle".
    """
    content, name = read_source(source)
    if not pipeline.lstrip().startswith(("builtin.module(", "any(")):
        pipeline = f"builtin.module({pipeline})"
    flags = ["--emit-bytecode"] * bytecode + ["--allow-unregistered-dialect"] * allow_unregistered
    # With its path, the messages name the file.
    is_file = os.path.isfile(name) and name not in (b"<bytes>", b"<string>") and not name.startswith(b"/dev/")
    done = subprocess.run(
        [PREFIX / "bin" / "raddle-opt", f"--pass-pipeline={pipeline}", *flags, "--", name if is_file else "-"],
        input=b"" if is_file else bytes(content),
        capture_output=True,
    )
    messages = done.stderr.decode(errors="replace").strip()
    if done.returncode:
        raise CompileError(messages or f"raddle-opt ended with status {done.returncode}")
    if messages:
        log.log(logging.WARNING if ": warning: " in messages else logging.INFO, "%s", messages)
    return done.stdout if bytecode else done.stdout.decode()
