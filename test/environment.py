"""The environment that pytest gives to the tests."""

import hashlib
import os
import shutil
from pathlib import Path

from raddle_lit import find_ptxas

SOURCE_DIR = Path(__file__).resolve().parents[1]
BUILD_DIR = Path(os.environ.get("RADDLE_BUILD_DIR", SOURCE_DIR / "build")).resolve()
# For new Python processes: without bytecode, importing PyTorch takes several times as long.
SHARED_BYTECODE = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(BUILD_DIR / "bytecode")}
# What a program with an otherwise empty environment needs under scripts/sanitize.
SANITIZER = {name: os.environ[name] for name in ("LD_PRELOAD", "ASAN_OPTIONS") if name in os.environ}


def search_path(build_dir):
    """The built tools, FileCheck and its kin, and ptxas, ahead of the caller's PATH."""
    ptxas = find_ptxas()
    folders = [build_dir / "bin", (build_dir / "llvm-tools-dir").read_text().strip()]
    if ptxas and ptxas != shutil.which("ptxas"):
        folders.append(Path(ptxas).absolute().parent)
    return os.pathsep.join([*map(str, folders), os.environ["PATH"]])


def keep_seed(fuzzer, data):
    """Under scripts/sanitize, the inputs of the tests are where the fuzzers start."""
    if root := os.environ.get("TEST_SEEDS"):
        Path(root, fuzzer).mkdir(parents=True, exist_ok=True)
        Path(root, fuzzer, hashlib.sha1(data).hexdigest()).write_bytes(data)
