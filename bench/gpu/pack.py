"""Packs the scripts, and one archive with the Python package, the cases and the problems."""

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

from bench.gpu import contents
from bench.gpu.check import PAYLOAD, SPARE_PACKAGES
from bench.gpu.contents import ROOT
from bench.gpu.selection import FULL, REHEARSAL

MOST_MEBIBYTES = 44


def add_package(build: Path, root: Path, for_python_312: bool) -> None:
    """The files of the wheel without its tools, so that the pack checks what users install."""
    package = root / "raddle"
    shutil.copytree(ROOT / "python/raddle", package, ignore=shutil.ignore_patterns("__pycache__"))
    for metadata in build.glob("python/raddle-*.dist-info"):
        shutil.copytree(metadata, root / metadata.name)
    for component, prefix in [("Wheel", package), ("GpuCheck", root), *[("GpuCheckPython", root)] * for_python_312]:
        command = ["cmake", "--install", str(build), "--strip", "--component", component, "--prefix", str(prefix)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    shutil.rmtree(package / "bin")
    (package / "lib/libraddle_opt.so").unlink()
    if for_python_312:
        subprocess.run([build.absolute() / "python3.12", "-B", "-c", "import _native"], cwd=package, check=True)


def add_spare_packages(folder: Path) -> None:
    """The package needs these two, which PyTorch does not bring."""
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
    wheel = ["--python-version=3.12", "--only-binary=:all:", f"--constraint={ROOT}/requirements/base.txt"]
    subprocess.run(
        [*install, f"--target={folder}", *wheel, "numpy", "ml_dtypes"], check=True, env=os.environ | {"PYTHONPATH": ""}
    )
    # The scripts in bin name the Python of this machine.
    for unused in [folder / "bin", *folder.glob("**/tests")]:
        shutil.rmtree(unused)


def add_checks(options: argparse.Namespace, root: Path) -> None:
    corpus = contents.corpus_entries(options.corpus, root) if options.corpus else []
    stress = contents.stress_entries(options.cases, root) if options.cases else []
    models = contents.model_entries()
    index = {
        "cases": contents.case_entries(root) + corpus,
        "calls": contents.call_entries(),
        "rehearsal": [*contents.problem_entries(REHEARSAL, root, "rehearsal"), models[0], models[-1], *stress[:1]],
    }
    if not options.simulate:
        index["full"] = [*contents.problem_entries(FULL, root, "problems"), *models, *stress]
    (root / "index.json").write_text(json.dumps(index, indent=1))


def add_scripts(folder: Path) -> None:
    """They stay outside the payload, so that they can be corrected on the machine with the GPU."""
    left_out = shutil.ignore_patterns("__pycache__", "offline", "*.txt", "*.mlir")
    shutil.copytree(ROOT / "bench", folder / "bench", ignore=left_out)
    (folder / "bench/gpu/check.py").rename(folder / "check.py")


def compress(root: Path, archive: Path, preset: int) -> None:
    def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    filters = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": preset}]
    with lzma.open(archive, "w", filters=filters) as file, tarfile.open(fileobj=file, mode="w") as packed:
        for path in sorted(root.iterdir()):
            packed.add(path, path.name, filter=without_owner)


def deliver(pack: Path, folder: Path) -> float:
    """Copies the pack into the folder, and gives that folder's size in MiB. What else it holds stays, and counts."""
    files = [path for path in pack.rglob("*") if path.is_file()]
    others = [path for path in folder.rglob("*") if path.is_file() and not (pack / path.relative_to(folder)).exists()]
    own, other = (sum(path.stat().st_size for path in paths) / 2**20 for paths in (files, others))
    if own + other > MOST_MEBIBYTES:
        sys.exit(
            f"scripts/gpu-check: error: {folder} must stay within {MOST_MEBIBYTES} MiB, "
            f"but the pack takes {own:.1f} MiB, and other files there {other:.1f} MiB"
        )
    shutil.copytree(pack, folder, dirs_exist_ok=True)
    return own + other


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("folder", type=Path, help="gets the pack")
    parser.add_argument("--simulate", action="store_true", help="for this Python, with small problems")
    parser.add_argument("--corpus", type=Path)
    parser.add_argument("--cases", type=Path)
    options = parser.parse_args()
    for option, content in (("corpus", "a corpus of PTX"), ("cases", "stress cases")):
        if not getattr(options, option):
            print(f"skipped {content}: no --{option} was given")
    with tempfile.TemporaryDirectory() as scratch:
        root, pack = Path(scratch, "payload"), Path(scratch, "pack")
        add_package(options.build, root, for_python_312=not options.simulate)
        if not options.simulate:
            add_spare_packages(root / SPARE_PACKAGES)
        add_checks(options, root)
        add_scripts(pack)
        compress(root, pack / PAYLOAD, preset=0 if options.simulate else 9)
        print(f"Packed {options.folder} ({deliver(pack, options.folder):.1f} MiB)")


if __name__ == "__main__":
    main()
