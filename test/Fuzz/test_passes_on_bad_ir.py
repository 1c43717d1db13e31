"""Damages the IR of the lit tests, and of the stages after it, and runs passes on it in any order.

A pass may succeed or give a diagnostic. TEST_IR_SEEDS=FIRST:END chooses other batches.
"""

import functools
import os
import random
import re
import subprocess

import pytest
from environment import SOURCE_DIR

SEEDS = range(*map(int, os.environ.get("TEST_IR_SEEDS", "0:32").split(":")))
BATCH = 100
SPLIT = "\n// -----\n"
STAGES = [
    "--raddle-fuse",
    "--raddle-choose-schedules",
    "--convert-raddle-to-plan",
    "--plan-pack-workspace",
    "--convert-tile-to-nvvm",
]
UPSTREAM = ["--canonicalize", "--cse", "--inline", "--loop-invariant-code-motion", "--symbol-dce"]

NUMBER = r"(?<![\w%#$@.])-?\d+(?![\w.])|(?<=[<x])(?:\d+|\?)(?=x)"
NUMBERS = ["0", "1", "2", "3", "7", "16", "33", "256", "-1", "?", "65537", str(2**31), str(2**63 - 1)]
ELEMENT = r"(?<![a-wyz_%])(?:b?f\d+|f8E\w+|i\d+|index)\b"
ELEMENTS = ["f16", "bf16", "f32", "f64", "f8E4M3FN", "f8E5M2", "i1", "i4", "i8", "i32", "i64", "ui8", "index"]
TYPE = r"tensor<[^<>]*>|![\w.]+(?:<(?:[^<>]|<[^<>]*>)*>)?"


def opt(text, *flags):
    command = ["raddle-opt", "--split-input-file", "--mlir-disable-threading", *flags]
    return subprocess.run(command, input=text, capture_output=True, text=True, errors="replace")


@functools.cache
def passes():
    names = re.findall(r"^### `(-[\w-]+)`", (SOURCE_DIR / "docs/reference/passes.md").read_text(), re.MULTILINE)
    return [f"-{name}" for name in names] + ["--raddle-lower-to-nvvm", *UPSTREAM]


@functools.cache
def samples(stages, target):
    """Each function of the tests, after so many stages."""
    if stages:
        flag = STAGES[stages - 1] + (f"=target={target}" if stages <= 3 else "")
        text = opt(SPLIT.join(samples(stages - 1, target)), flag, "--mlir-print-local-scope").stdout
        return [part for part in text.split(SPLIT.strip()) if 50 < len(part) < 40000]
    files = sorted(path for path in (SOURCE_DIR / "test").rglob("*.mlir") if "invalid" not in path.name)
    text = opt(SPLIT.join(path.read_text() for path in files), "--mlir-print-local-scope").stdout
    return re.findall(r"^  (?:func\.func|plan\.func|gpu\.module) [^\n]*\{\n.*?^  \}\n", text, re.MULTILINE | re.DOTALL)


def damage(text, rng):
    def replace(pattern, choose, everywhere=False):
        found = list(re.finditer(pattern, text))
        if not found:
            return text
        one = rng.choice(found)
        new = choose(one[0], [match[0] for match in found if match.start() < one.start()] or [one[0]])
        return re.sub(
            pattern, lambda m: new if m[0] == one[0] and (everywhere or m.start() == one.start()) else m[0], text
        )

    def earlier(_, others):
        return rng.choice(others[-20:])

    def reshaped(old, _):
        shape = "".join(f"{rng.choice([*NUMBERS[:8], '?'])}x" for _ in range(rng.randrange(4)))
        return re.sub(r"(?<=<)(?:[\d?]+x)*", rng.choice([shape, shape, "*x"]), old, count=1)

    # What changes everywhere stays consistent, and so gets past the verifier more often.
    everywhere = rng.random() < 0.6
    return rng.choice(
        [
            lambda: replace(NUMBER, lambda *_: rng.choice(NUMBERS), everywhere),
            lambda: replace(NUMBER, lambda *_: rng.choice(NUMBERS)),
            lambda: replace(ELEMENT, lambda *_: rng.choice(ELEMENTS), everywhere),
            lambda: replace(TYPE, reshaped, everywhere),
            lambda: replace(TYPE, earlier, everywhere),
            lambda: replace(r"%\w+(?![\w:]| =)", earlier),
            lambda: replace(r"\b[a-z]+\.[a-z_0-9]+ ", earlier),
            lambda: replace(r" (?:attributes )?\{[^{}\n]*\}", lambda old, others: rng.choice(["", *others[-2:]])),
            lambda: replace(r"(?m)^ +[a-z][^{}\n]*\n", lambda old, _: rng.choice(["", 2 * old])),
        ]
    )()


def batch(seed):
    """Modules and flags. Half of the pass orders go on as the pipeline would."""
    rng = random.Random(seed)
    stages, target = rng.choice([0, 0, 0, 0, 1, 2, 3, 3]), rng.choice(["sm_80", "sm_90a"])
    flags = rng.choices(passes(), k=rng.randrange(1, 5))
    if seed % 2:
        flags = flags[: rng.randrange(2)] + STAGES[stages:]
    modules = []
    for text in rng.choices(samples(stages, target), k=BATCH):
        for _ in range(rng.choice([0, 1, 1, 1, 1, 2, 2, 3])):
            text = damage(text, rng)
        # That would have the whole batch refused unread.
        modules.append(text.replace("array<index", "array<i64"))
    return modules, flags


BRANCHING = """
func.func @main(%x: tensor<4xf32>) {
  BODY
  cf.br ^end(%y : tensor<4xf32>)
^end(%z: tensor<4xf32>):
  return
}
"""
NEGATION = "%y = arith.negf %x : tensor<4xf32>"
KERNEL = """%y = raddle.kernel pointwise {
  %n = arith.negf %x : tensor<4xf32>
  raddle.yield %n : tensor<4xf32>
} : tensor<4xf32>"""


def test_a_branch_is_not_a_return():
    text = SPLIT.join(BRANCHING.replace("BODY", body) for body in (NEGATION, KERNEL))
    assert [flag for flag in passes() if opt(text, flag).returncode not in (0, 1)] == []
    assert "must have a single block" in opt(text, "--raddle-fuse").stderr


def test_an_array_of_index():
    assert "<stdin>:1:24: an array cannot hold 'index'" in opt("module attributes {a = array<index: 1>} {}").stderr


def test_a_linalg_operand_without_a_rank():
    text = "%y = linalg.batch_matmul ins(%a, %a : tensor<*xf32>, !t) outs(%a : !t) -> !t"
    assert "an operand of a linalg op must have a rank" in opt(text).stderr


def test_a_linalg_op_with_bad_dimensions():
    text = "%y = linalg.broadcast ins(%a : !t) outs(%b : !u) dimensions = [?]"
    assert "expected a list of dimensions" in opt(text).stderr


def test_a_resource_without_its_alignment():
    text = '{-# dialect_resources: { builtin: { ramp: "0x000000000000803F" } } #-}'
    assert "a resource must start with its alignment" in opt(text).stderr


@pytest.mark.parametrize("seed", SEEDS)
def test_no_pass_aborts(seed):
    modules, flags = batch(seed)
    if opt(SPLIT.join(modules), *flags).returncode in (0, 1):
        return
    for text in modules:
        done = opt(text, *flags)
        assert done.returncode in (0, 1), f"raddle-opt {' '.join(flags)}\n{text}\n{done.stderr[:3000]}"
    pytest.fail("the batch aborts, but none of its modules does alone")
