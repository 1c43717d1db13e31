"""The environment that lit and pytest give to the tests."""

import os
import shutil
from pathlib import Path

SOURCE_DIR = Path(__file__).resolve().parents[1]
BUILD_DIR = Path(os.environ.get("RADDLE_BUILD_DIR", SOURCE_DIR / "build")).resolve()


def find_ptxas():
    """Looks where the compiler does. With RADDLE_REQUIRE_PTXAS=1, no test may be skipped for the lack of it."""
    cuda_home = os.environ.get("CUDA_HOME")
    candidates = [os.environ.get("RADDLE_PTXAS"), cuda_home and f"{cuda_home}/bin/ptxas", "ptxas"]
    found = next(filter(None, (shutil.which(path) for path in candidates if path)), None)
    if not found and os.environ.get("RADDLE_REQUIRE_PTXAS") == "1":
        raise RuntimeError("RADDLE_REQUIRE_PTXAS is set, but there is no ptxas; `scripts/setup ptxas` installs one")
    return found


def search_path(build_dir):
    """The built tools, FileCheck and its kin, and ptxas, ahead of the caller's PATH."""
    ptxas = find_ptxas()
    folders = [build_dir / "bin", (build_dir / "llvm-tools-dir").read_text().strip()]
    if ptxas and ptxas != shutil.which("ptxas"):
        folders.append(Path(ptxas).absolute().parent)
    return os.pathsep.join([*map(str, folders), os.environ["PATH"]])
