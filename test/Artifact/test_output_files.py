"""No output takes the place of an input, of another output, of a link or of an open file."""

import os
import subprocess

import numpy as np
import pytest

GRAPH = """func.func @main(%x: tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %y = arith.negf %x : tensor<3xf32>
  %z = arith.mulf %x, %x : tensor<3xf32>
  return %y, %z : tensor<3xf32>, tensor<3xf32>
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RADDLE_PTXAS", "")
    (tmp_path / "sub").mkdir()
    for name in ("a.mlir", "sub/1-graph.mlir"):
        (tmp_path / name).write_text(GRAPH)
    (tmp_path / "t.json").write_text('{"raddle_tuning": 1, "chips": {}}')
    np.save("sub/input0.npy", np.ones(3, np.float32))
    np.savez("x.npz", x=np.ones(3, np.float32))
    for link, target in {
        "source": "a.mlir",
        "here": ".",
        "new": "sub/next",
        "sub/next": "../b.json",
        "loop": "loop",
    }.items():
        os.symlink(target, link)
    return tmp_path


def shell(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True)


def files_in(folder):
    return {path: path.read_bytes() for path in [*folder.glob("*"), *folder.glob("sub/*")] if path.is_file()}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("raddle-compile a.mlir -o sub/../a.mlir", "would overwrite the input a.mlir"),
        ("raddle-compile a.mlir --emit=ptx -o source", "would overwrite the input a.mlir"),
        ("raddle-compile -o a.mlir < a.mlir", "would overwrite the input <stdin>"),
        ("raddle-compile a.mlir --emit=ptx >> a.mlir", "would overwrite the input a.mlir"),
        ("raddle-compile a.mlir --tuning=t.json --report=t.json", "would overwrite the input t.json"),
        ("raddle-compile sub/1-graph.mlir --emit=ptx --dump-dir=sub", "would overwrite the input sub/1-graph.mlir"),
        ("raddle-run sub/1-graph.mlir --device=sim --dump-dir=sub", "would overwrite the input sub/1-graph.mlir"),
        ("raddle-compile a.mlir -o new --report=here/b.json", "two outputs go to here/b.json, which is also new"),
        ("raddle-compile a.mlir -o /dev/stdout --report", "two outputs go to standard output"),
        ("raddle-compile a.mlir -o loop", "loop: cannot write: Too many levels"),
        ("raddle-run a.mlir --output=y.npy --output=source", "would overwrite the input a.mlir"),
        ("raddle-run a.mlir --input=x.npz:x --output=x.npz", "would overwrite the input x.npz"),
        ("raddle-run a.mlir --input=sub/input0.npy --save-inputs=sub", "would overwrite the input sub/input0.npy"),
        ("raddle-run a.mlir --output=y.npz --output=./y.npz", "two outputs go to ./y.npz"),
        ("raddle-run a.mlir --save-inputs=in --output=y.npy --output=in/input0.npy", "two outputs go to in/input0.npy"),
    ],
)
def test_a_clash_is_refused_and_changes_nothing(folder, command, message):
    before, done = files_in(folder), shell(command)
    assert done.returncode == 1 and message in done.stderr
    assert files_in(folder) == before


@pytest.mark.parametrize("outputs", ["y.npz", "/dev/null"])
def test_results_may_share_an_archive_or_a_sink(outputs):
    assert shell(f"raddle-run a.mlir --device=sim --output={outputs} --output={outputs}").returncode == 0


def test_a_chain_of_links_to_a_new_file_stays(folder):
    assert shell("raddle-compile a.mlir --emit=ptx -o new").returncode == 0
    assert ".entry" in (folder / "b.json").read_text() and os.path.islink("new") and os.path.islink("sub/next")


@pytest.mark.parametrize(("name", "redirection"), [("/dev/stdout", "> log"), ("/dev/fd/5", "5> log >&5")])
def test_an_open_file_keeps_its_position(folder, name, redirection):
    shell(f"{{ echo before; raddle-opt a.mlir -o {name}; echo after; }} {redirection}")
    words = (folder / "log").read_text().split()
    assert (words[0], words[-1]) == ("before", "after") and "arith.negf" in words


@pytest.mark.unsanitized
def test_the_bytes_are_on_the_disk_before_the_name_is(folder):
    (folder / "trace.c").write_text("""
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
int fsync(int file) { struct stat s; fstat(file, &s); return puts(S_ISDIR(s.st_mode) ? "folder" : "file") < 0; }
int rename(const char *from, const char *to) { puts("rename"); return renameat(AT_FDCWD, from, AT_FDCWD, to); }
""")
    done = shell("cc -shared -fPIC trace.c -o trace.so && LD_PRELOAD=./trace.so raddle-compile a.mlir -o a.rdl")
    assert done.stdout.split() == ["file", "rename", "folder"], done.stderr
