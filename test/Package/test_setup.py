"""scripts/setup in a checkout of its own, whose one requirement is a wheel on the disk."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from environment import SOURCE_DIR


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    for folder in ("scripts", "requirements"):
        os.mkdir(folder)
    shutil.copy(SOURCE_DIR / "scripts/setup", "scripts")
    with zipfile.ZipFile("needed-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("needed.py", "")
        wheel.writestr("needed-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: needed\nVersion: 1\n")
        wheel.writestr("needed-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("needed-1.dist-info/RECORD", "")
    for group, text in {"base": "./needed-1-py3-none-any.whl", "ptxas": "", "constraints": ""}.items():
        Path(f"requirements/{group}.txt").write_text(text)


def set_up(*groups):
    return subprocess.run(["scripts/setup", "--python-only", *groups], capture_output=True, text=True)


def imports(modules):
    return subprocess.run([".venv/bin/python", "-I", "-c", f"import {modules}"]).returncode == 0


def test_an_environment_without_pip_is_kept_and_used():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    [packages] = Path(".venv").glob("lib/*/site-packages")
    (packages / "mine.py").write_text("")
    Path(".venv/bin/ptxas").write_text("mine")
    assert set_up().returncode == 0
    assert imports("mine, needed")

    assert ".venv/bin/ptxas is in the way" in set_up("ptxas").stderr
    assert Path(".venv/bin/ptxas").read_text() == "mine"


def test_a_broken_environment_is_left_alone():
    os.makedirs(".venv/bin")
    os.symlink("/absent/python", ".venv/bin/python")
    Path(".venv/notes").write_text("mine")
    done = set_up()
    assert done.returncode == 1 and ".venv has no bin/python that runs" in done.stderr
    assert Path(".venv/notes").read_text() == "mine"


def test_a_new_environment_is_made_and_filled_again_after_it_was_emptied():
    assert set_up().returncode == 0
    assert imports("needed")
    assert set_up().stdout == ""
    subprocess.run([".venv/bin/python", "-m", "pip", "uninstall", "--quiet", "--yes", "needed", "pip"], check=True)
    assert set_up().returncode == 0
    assert imports("needed")
