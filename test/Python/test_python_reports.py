import json
import os
import subprocess

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import raddle

GRAPH = """func.func @main(%a: tensor<?x64xf16>, %b: tensor<64x?xf16>) -> tensor<?x?xf16> {
  %r = raddle.matmul %a, %b : (tensor<?x64xf16>, tensor<64x?xf16>) -> tensor<?x?xf16>
  return %r : tensor<?x?xf16>
}
"""


@pytest.fixture(autouse=True)
def without_ptxas(monkeypatch):
    monkeypatch.setenv("RADDLE_PTXAS", "")


def test_it_is_the_tools_report(tmp_path):
    path = tmp_path / os.fsdecode(b"gr\xffph.mlir")
    path.write_text(GRAPH)
    report = raddle.report(path, "sm_80", shapes=[(100, None), (64, 8)])
    assert report.data["total"]["flops"] == 2 * 100 * 64 * 8
    assert str(report) == report.text
    flags = [f"--report={tmp_path}/tool.{extension}" for extension in ("txt", "json", "html")]
    subprocess.run(["raddle-compile", path, "--target=sm_80", "--shape=100x64", "--shape=64x8", *flags], check=True)
    for extension in ("txt", "json", "html"):
        report.save(tmp_path / f"python.{extension}")
        assert (tmp_path / f"python.{extension}").read_bytes() == (tmp_path / f"tool.{extension}").read_bytes()
    with pytest.raises(ValueError, match=r"must end in \.txt"):
        report.save(tmp_path / "report.pdf")


def test_shapes():
    assert [a["assumed"] for a in raddle.report(GRAPH, "sm_80", shapes={1: (64, 8)}).data["arguments"]] == [[0], []]
    for shapes, error, message in [
        ([(4, 65)], raddle.Error, "argument 0 of @main must be"),
        ({2: (4, 64)}, raddle.Error, "@main has 2 arguments"),
        ((4, 64), ValueError, "a sequence of sizes for each argument"),
        ([(-4, 64)], ValueError, "a sequence of sizes for each argument"),
    ]:
        with pytest.raises(error, match=message):
            raddle.report(GRAPH, "sm_80", shapes=shapes)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.ModuleDict({"<b>ü": nn.Linear(32, 32)}) for _ in range(2)])

    def forward(self, x):
        for block in self.blocks:
            x = block["<b>ü"](x)
            x = x.relu()
        return x


def check(data, model, x):
    with FlopCounterMode(display=False) as counter:
        model(x)
    assert data["total"]["flops"] == counter.get_total_flops() == 2 * 2 * 20 * 32 * 32
    assert not any(argument["assumed"] for argument in data["arguments"])
    first = Model.forward.__code__.co_firstlineno
    assert [kernel["source"] for kernel in data["kernels"]] == [
        {"file": "test_python_reports.py", "line": first + 2, "name": f"blocks.{number}.<b>ü"} for number in range(2)
    ]
    for kernel in data["kernels"]:
        assert {data["ops"][op]["source"]["line"] for op in kernel["ops"]} == {first + 2, first + 3}


@pytest.mark.parametrize("dynamic", [False, True])
def test_export(dynamic):
    model, x = Model(), torch.randn(20, 32)
    report = raddle.torch.report(model, (x,), [{0: torch.export.Dim.DYNAMIC}] if dynamic else None, "sm_80")
    check(report.data, model, x)
    assert report.data["arguments"][0]["dynamic"] == [0] * dynamic
    assert ("&lt;b&gt;ü" in report.html, "<b>ü" in report.html) == (True, False)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_option_of_torch_compile(dynamic, tmp_path):
    torch.compiler.reset()
    model, x, folder = Model(), torch.randn(20, 32), tmp_path / "reports"
    options = {"report_dir": folder, "target": "sm_80", "strict": True}
    with torch.no_grad():
        torch.testing.assert_close(
            torch.compile(model, backend="raddle", dynamic=dynamic, options=options)(x), model(x)
        )
    assert sorted(path.suffix for path in folder.iterdir()) == [".html", ".json", ".txt"]
    [path] = folder.glob("part*.json")
    check(json.loads(path.read_text()), model, x)
