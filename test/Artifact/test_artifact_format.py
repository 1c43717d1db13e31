import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from c_api import Failure
from handmade import Function, add_program, container, kernel, number, program, record, sequence, text

X = np.array([[1, 2], [3, 4]], np.int8)


def test_version_1_loads(load):
    loaded = load((Path(__file__).parent / "Inputs/version1.rdl").read_bytes())
    assert (loaded.run(X) == X + 3).all()


def test_absent_fields_have_their_defaults(load):
    # One constant, 0, and a function that has only a name and that constant.
    function = record(text("empty"), sequence([record()]))
    loaded = load(container(b"\1" + text("sm_80") + b"\4" + sequence([function]) + b"\0"))
    assert loaded.result_shapes() == []


def test_every_cut_is_refused(load):
    whole = add_program()
    for size in range(1, len(whole)):
        with pytest.raises(Failure, match=r"program\.rdl: the artifact is cut off"):
            load(whole[:size])


def test_every_changed_byte_is_refused(load):
    whole = add_program()
    for at in range(len(whole)):
        cause = "checksum does not match" if at >= 24 else "not a Raddle artifact|corrupt|cut off|newer"
        with pytest.raises(Failure, match=cause):
            load(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not a Raddle artifact"),
        (b"func.func @main()", "not a Raddle artifact"),
        (add_program() + b"\0", "corrupt: it has"),
        (container(record(), version=2), "newer Raddle: it has format version 2, and this one reads up to 1"),
        (container(b"\x40\0\0"), "newer Raddle: it uses an unknown field, number 64"),
        (container(b"\4\1\2\1" + record(number(99)) + b"\0\0"), "newer Raddle: it uses an unknown type or operation"),
        (container(b"\2\0\1\0\0"), "field 1 is out of order"),
        (container(b"\1" + number(2**40)), "runs past the end of the program"),
        (container(b"\4" + number(2**60)), "runs past the end of the program"),
        (container(b"\1" + b"\xff" * 10), "more than 64 bits"),
        (container(b"\3\1" + record(text("w"), number(2**63)) + b"\0"), "a weight runs past the end"),
        (container(record(), [b"stray"]), "bytes that belong to nothing"),
        (program([], [kernel("k", threads=2**32)]), "does not fit a 32-bit field"),
        (program([], [kernel("k", threads=1025)]), "kernel 'k' has blocks of 1025 threads"),
        (program([], [kernel("k", ptx="")]), "kernel 'k' lacks its name or its PTX"),
        (program([Function("f"), Function("f")]), "two functions are named @f"),
        (program([Function()], target="gfx90a"), "unknown target, 'gfx90a'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file(load, data, cause):
    with pytest.raises(Failure, match=re.escape(cause)):
        load(data)


def add_map(f, sizes=(1, 1), strides=(1,), box=(4, 1), **options):
    f.tensor_map(f.buffer("status"), "f32", sizes, strides, box, **options)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda f: f.expr("add", 0, 2), "expression 2 uses expression 2, which does not come before it"),
        (lambda f: f.expr("not", -1), "refers to expression -1"),
        (lambda f: f.expr("size", 0, 0), "refers to argument 0, but has 0 arguments"),
        (lambda f: (f.tensor("argument", "f32", []), f.expr("size", 0, 0)), "refers to dimension 0"),
        (lambda f: f.expr("aligned", 0, 16), "refers to buffer 0"),
        (lambda f: f.expr("aligned", f.buffer("status"), 0), "tests for an alignment of 0"),
        (lambda f: f.expr("aligned", f.buffer("status"), 512), "tests for an alignment of 512"),
        (lambda f: f.expr("aligned", f.buffer("workspace", 2), 16), "does not come before it"),
        (lambda f: f.tensor("result", "f32", [f.expr("aligned", f.buffer("status"), 4)]), "depends on an address"),
        (lambda f: f.tensor("argument", "f32", [f.expr("add", 1, 1)]), "neither a constant nor its own size"),
        (lambda f: f.tensor("argument", "f32", [f.constant(-4)]), "a tensor of size -4"),
        (lambda f: f.tensor("argument", "f32", [], alignment=24), "expects an alignment of 24"),
        (lambda f: f.buffer("result", 0), "refers to result 0"),
        (lambda f: f.buffer("weight", 0), "refers to weight 0"),
        (lambda f: f.check(7, ""), "refers to expression 7"),
        (lambda f: f.check(1, "", 8), "refers to expression 8"),
        (lambda f: f.launch(1, [1]), "refers to kernel 1, but has 1 kernel"),
        (lambda f: f.launch(0, [9]), "refers to expression 9"),
        (lambda f: f.launch(0, [1], guard=10), "refers to expression 10"),
        (lambda f: f.launch(0, [1], [("buffer", 3)]), "refers to buffer 3"),
        (lambda f: f.launch(0, [1], [("i64", 11)]), "refers to expression 11"),
        (lambda f: f.launch(0, [1], [("map", 0)]), "refers to tensor map 0"),
        (lambda f: f.launch(0, [1], cluster=0), "launches clusters of 0 blocks"),
        (lambda f: f.launch(0, [1], cluster=17), "launches clusters of 17 blocks"),
        (lambda f: f.tensor_map(0, "f32", [1], [], [4]), "refers to buffer 0"),
        (lambda f: add_map(f, offset=14), "refers to expression 14"),
        (lambda f: add_map(f, sizes=[1, 15]), "refers to expression 15"),
        (lambda f: add_map(f, strides=[16]), "refers to expression 16"),
        (lambda f: add_map(f, sizes=[], strides=[], box=[]), "has 0 sizes, 0 strides and a box of 0 sides"),
        (lambda f: add_map(f, sizes=[1] * 6, strides=[1] * 5, box=[4] * 6), "has 6 sizes"),
        (lambda f: add_map(f, box=[4]), "has 2 sizes, 1 stride and a box of 1 side"),
        (lambda f: add_map(f, box=[4, 257]), "box has a side of 257"),
        (lambda f: add_map(f, box=[6, 1]), "rows of 24 bytes and a swizzle of 0"),
        (lambda f: add_map(f, box=[16, 1], swizzle=32), "rows of 64 bytes and a swizzle of 32"),
        (lambda f: add_map(f, swizzle=48), "rows of 16 bytes and a swizzle of 48"),
        (lambda f: setattr(f, "workspace_bytes", 12), "refers to expression 12"),
        (lambda f: setattr(f, "counter_bytes", 13), "refers to expression 13"),
    ],
)
def test_bad_plan(load, spoil, cause):
    function = Function()
    spoil(function)
    with pytest.raises(Failure, match=f"the plan of @main is invalid: .*{cause}"):
        load(program([function], [kernel("k")]))


def test_compiler_writes_weights_once_and_aligned():
    weight = np.arange(100, 164, dtype=np.float32).tobytes()
    graph = f"""
    func.func @main(%x: tensor<64xf32>) -> tensor<64xf32> {{
      %w = arith.constant dense_resource<w> : tensor<64xf32>
      %y = arith.addf %x, %w : tensor<64xf32>
      return %y : tensor<64xf32>
    }}
    {{-# dialect_resources: {{ builtin: {{ w: "0x04000000{weight.hex()}" }} }} #-}}
    """
    data = subprocess.run(["raddle-compile", "-o", "-"], input=graph.encode(), capture_output=True, check=True).stdout
    assert data == container(data[32 : 32 + int.from_bytes(data[24:32], "little")], [weight])
    assert weight.hex().encode() not in data.lower()
