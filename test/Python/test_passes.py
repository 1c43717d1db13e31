import logging

import pytest

import raddle

GRAPH = """func.func @main(%x: tensor<2x8x16xf16>) -> tensor<2x8x16xf16> {
  %y = raddle.sdpa %x, %x, %x : (tensor<2x8x16xf16>, tensor<2x8x16xf16>, tensor<2x8x16xf16>) -> tensor<2x8x16xf16>
  return %y : tensor<2x8x16xf16>
}"""


def test_text_bytecode_and_files_give_the_same(tmp_path):
    text = raddle.run_passes(GRAPH, "raddle-decompose-sdpa")
    assert "raddle.bmm" in text and "raddle.sdpa" not in text
    (path := tmp_path / "graph.mlirbc").write_bytes(bytecode := raddle.run_passes(GRAPH, "", bytecode=True))
    assert bytecode.startswith(b"ML\xefR")
    for source in (bytecode, path, str(path)):
        assert raddle.run_passes(source, "builtin.module(func.func(raddle-decompose-sdpa))") == text


def test_upstream_passes_run_too():
    text = raddle.run_passes(GRAPH, "convert-raddle-to-linalg,func.func(linalg-generalize-named-ops)")
    assert "linalg.generic" in text and "linalg.batch_matmul" not in text


def test_lowered_ir_compiles():
    program = raddle.compile(raddle.run_passes(GRAPH, "raddle-lower-to-nvvm{target=sm_80}"))
    assert ".target sm_80" in program.kernels[0].ptx


def test_errors_name_their_cause(tmp_path):
    with pytest.raises(raddle.CompileError, match="no-such-pass"):
        raddle.run_passes(GRAPH, "no-such-pass")
    (path := tmp_path / "host.mlir").write_text('\n"host.op"() : () -> ()')
    with pytest.raises(raddle.CompileError, match=r"host\.mlir:2:"):
        raddle.run_passes(path, "cse")
    assert "host.op" in raddle.run_passes(path, "cse", allow_unregistered=True)


def test_remarks_reach_the_logger(caplog):
    graph = """func.func @main(%x: tensor<1000000xf32>) -> tensor<1xf32> {
      %y = raddle.reduce sum %x {dims = array<i64: 0>, keepdim} : (tensor<1000000xf32>) -> tensor<1xf32>
      return %y : tensor<1xf32>
    }"""
    with caplog.at_level(logging.INFO, "raddle"):
        raddle.run_passes(graph, "raddle-split-reductions")
    assert "because it has keepdim" in caplog.text
