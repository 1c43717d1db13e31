import re
import subprocess
from pathlib import Path

from environment import BUILD_DIR, SOURCE_DIR
from manual import GENERATED, blocks_of


def test_the_committed_reference_is_current(tmp_path):
    subprocess.run(["cmake", f"-DOUTPUT={tmp_path}", "-P", BUILD_DIR / "docs/GenerateDocs.cmake"], check=True)
    generated = {page.relative_to(tmp_path): page.read_text() for page in tmp_path.rglob("*.md")}
    committed = {page.relative_to(SOURCE_DIR / "docs"): page.read_text() for page in GENERATED}
    assert "raddle.sdpa" in generated[Path("reference/raddle-dialect.md")]
    assert committed == generated, "generated pages are stale: run `cmake --build build --target raddle-docs`"


def module_around(example):
    """An example is one attribute or one op, whose operands are tensors of its signature's types, or else sizes."""
    if example.startswith("#"):
        return f"module attributes {{test.example = {example}}} {{}}"
    example = example.replace("!query", "tensor<2x8x4x64xf16>").replace("!cache", "tensor<2x2x?x64xf16>")
    operands = re.findall(r"%\w+", re.sub(r"^[%\w, ]+ =|sizes\(.*?\)|\{\n.*\n\}", "", example, flags=re.DOTALL))
    types = re.findall(r"tensor<.*?>", example.rpartition("->")[0])
    arguments = dict.fromkeys(operands + re.findall(r"sizes\((%\w+)", example), "index")
    arguments |= zip(operands, types, strict=False)
    return f"func.func @f({', '.join(map(': '.join, arguments.items()))}) {{\n{example}return\n}}"


def test_the_examples_of_the_reference_are_valid():
    blocks = [block for page in GENERATED for block in blocks_of(page)]
    examples = [block.text for block in blocks if block.language == "mlir"]
    assert examples
    text = "\n// -----\n".join(map(module_around, examples))
    subprocess.run(["raddle-opt", "--split-input-file"], input=text, text=True, check=True)
