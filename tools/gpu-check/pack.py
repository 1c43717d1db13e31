"""Packs the scripts of this folder, and one archive with the Python package, the cases and the problems."""

from __future__ import annotations

import argparse
import json
import lzma
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import contents
from catalogue import REHEARSAL, REHEARSED_SEARCH, SWEPT, TIMED, TUNED
from check import PAYLOAD, SPARE_PACKAGES
from processes import HERE

ROOT = HERE.parents[1]
MOST_MEBIBYTES = 44
PACKING_SCRIPTS = {"pack.py", "contents.py", "targets.py"}
# raddle-run makes the inputs and tunes, and raddle-replay runs the cases.
KEPT_TOOLS = {"raddle-run", "raddle-replay"}


def add_package(build: Path, root: Path, for_python_312: bool) -> None:
    """The files of the wheel, so that the pack checks what users install."""
    package = root / "raddle"
    shutil.copytree(ROOT / "python/raddle", package, ignore=shutil.ignore_patterns("__pycache__"))
    for metadata in build.glob("python/raddle-*.dist-info"):
        shutil.copytree(metadata, root / metadata.name)
    for component, prefix in [("Wheel", package), ("GpuCheck", root), *[("GpuCheckPython", root)] * for_python_312]:
        command = ["cmake", "--install", str(build), "--strip", "--component", component, "--prefix", str(prefix)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    for tool in (package / "bin").iterdir():
        if tool.name not in KEPT_TOOLS:
            tool.unlink()
    if for_python_312:
        subprocess.run([build.absolute() / "python3.12", "-B", "-c", "import _native"], cwd=package, check=True)


def add_numpy(folder: Path) -> None:
    """The package needs NumPy, which PyTorch does not bring."""
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
    wheel = ["--python-version=3.12", "--only-binary=:all:", f"--constraint={ROOT}/requirements/base.txt", "numpy"]
    subprocess.run([*install, f"--target={folder}", *wheel], check=True, env=os.environ | {"PYTHONPATH": ""})
    # The scripts in bin name the Python of this machine.
    for unused in [folder / "bin", *folder.glob("**/tests")]:
        shutil.rmtree(unused)


def add_checks(corpus: Path, root: Path, rehearsal_only: bool) -> None:
    index = {
        "cases": contents.case_entries(corpus, root),
        "calls": contents.call_entries(),
        "rehearsal": contents.problem_entries(REHEARSAL, REHEARSED_SEARCH, REHEARSED_SEARCH, root, "rehearsal"),
    }
    if not rehearsal_only:
        index["problems"] = contents.problem_entries(TIMED, SWEPT, TUNED, root, "problems")
    (root / "index.json").write_text(json.dumps(index, indent=1))


def compress(root: Path, archive: Path, preset: int) -> None:
    def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    filters = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": preset}]
    with lzma.open(archive, "w", filters=filters) as file, tarfile.open(fileobj=file, mode="w") as packed:
        for path in sorted(root.iterdir()):
            packed.add(path, path.name, filter=without_owner)


def deliver(files: list[Path], folder: Path) -> float:
    """The folder's size in MiB. What else it holds, such as results, stays and counts."""
    replaced = {folder / file.name for file in files}
    others = [path for path in folder.rglob("*") if path.is_file() and path not in replaced]
    own, other = (sum(path.stat().st_size for path in paths) / 2**20 for paths in (files, others))
    if own + other > MOST_MEBIBYTES:
        sys.exit(
            f"pack.py: error: {folder} must stay within {MOST_MEBIBYTES} MiB, but the pack takes {own:.1f} MiB, "
            f"and other files there {other:.1f} MiB"
        )
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copy(file, folder)
    return own + other


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("corpus", type=Path, help="the PTX corpus, which may be absent")
    parser.add_argument("folder", type=Path, help="gets the pack")
    parser.add_argument("--rehearsal-only", action="store_true", help="for this Python, with small problems")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, archive = Path(scratch, "payload"), Path(scratch, PAYLOAD)
        add_package(options.build, root, for_python_312=not options.rehearsal_only)
        if not options.rehearsal_only:
            add_numpy(root / SPARE_PACKAGES)
        add_checks(options.corpus, root, options.rehearsal_only)
        compress(root, archive, preset=0 if options.rehearsal_only else 9)
        scripts = [path for path in HERE.glob("*.py") if path.name not in PACKING_SCRIPTS]
        print(f"Packed {options.folder} ({deliver([archive, *scripts], options.folder):.1f} MiB)")


if __name__ == "__main__":
    main()
