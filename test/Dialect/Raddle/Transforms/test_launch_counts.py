"""What the graph passes cost or save once a graph is compiled. Full sizes are compiled, and small ones also run."""

import re

import pytest
from harness import check, optimize, random, tensor

STYLES = ["mean_and_var", "keepdim", "two_pass", "mean_of_squares", "half", "half_with_weights"]


def amax_of_layer_norm(shape, style, keepdim=False):
    """Over the last two dimensions, with layer norm over the last."""
    element = "f16" if style.startswith("half") else "f32"
    given, full, weights = tensor(shape, element), tensor(shape, "f32"), tensor(shape[-1:], element)
    column = tensor([*shape[:-1], 1], "f32")
    rows = column if style == "keepdim" else tensor(shape[:-1], "f32")
    result = tensor([*shape[:-2], *[1, 1] * keepdim], element)
    last = len(shape) - 1
    lines = []

    def emit(text):
        lines.append(f"%{len(lines)} = {text}")
        return f"%{len(lines) - 1}"

    def reduce(kind, value, attributes=""):
        attributes += ", keepdim" * (style == "keepdim")
        return emit(f"raddle.reduce {kind} {value} {{dims = array<i64: {last}>{attributes}}} : ({full}) -> {rows}")

    def spread(value):
        if rows != column:
            value = emit(f"raddle.reshape {value} : ({rows}) -> {column}")
        return emit(f"raddle.broadcast {value} : ({column}) -> {full}")

    def arith(op, left, right, kind=full):
        return emit(f"arith.{op} {left}, {right} : {kind}")

    x = emit(f"arith.extf %x : {given} to {full}") if given != full else "%x"
    mean = reduce("mean", x)
    centred = arith("subf", x, spread(mean))
    if style == "two_pass":
        variance = reduce("mean", arith("mulf", centred, centred))
    elif style == "mean_of_squares":
        variance = arith("subf", reduce("mean", arith("mulf", x, x)), arith("mulf", mean, mean, rows), rows)
    else:
        variance = reduce("var", x, ", correction = 0")
    variance = arith("addf", variance, emit(f"arith.constant dense<1.0e-5> : {rows}"), rows)
    y = arith("mulf", centred, spread(emit(f"math.rsqrt {variance} : {rows}")))
    if given != full:
        y = emit(f"arith.truncf {y} : {full} to {given}")
    if style == "half_with_weights":
        for op, operand in [("mulf", "%weight"), ("addf", "%bias")]:
            y = arith(op, y, emit(f"raddle.broadcast {operand} : ({weights}) -> {given}"), given)
    y = emit(f"math.absf {y} : {given}")
    attributes = f"dims = array<i64: {last - 1}, {last}>" + ", keepdim" * keepdim
    y = emit(f"raddle.reduce max {y} {{{attributes}}} : ({given}) -> {result}")
    body = "\n".join([*lines, f"return {y} : {result}"])
    # Without a promised alignment, the plan would hold a second, guarded form of a launch.
    arguments = {"x": given, "weight": weights, "bias": weights}
    arguments = ", ".join(f"%{name}: {kind} {{raddle.align = 16}}" for name, kind in arguments.items())
    return f"func.func @main({arguments}) -> {result} {{\n{body}\n}}"


def launches_of(graph):
    return len(re.findall(r"\bplan\.launch\b", optimize(graph, "--raddle-lower-to-nvvm")))


@pytest.mark.parametrize("shape", [(4096, 4096), (4, 2048, 4096)], ids=str)
@pytest.mark.parametrize("style", STYLES)
def test_amax_of_layer_norm_is_two_launches(style, shape):
    assert launches_of(amax_of_layer_norm(shape, style)) == 2


@pytest.mark.parametrize(("style", "shape"), [("mean_and_var", (80, 256)), ("half_with_weights", (2, 70, 264))])
def test_the_two_launches_run(style, shape):
    norm, rest = check(amax_of_layer_norm(shape, style)).launches
    assert rest["unique_global_bytes"] * 50 < norm["unique_global_bytes"], "only the first launch reads x"


@pytest.mark.parametrize("style", STYLES)
def test_keepdim_leaves_the_graph_as_it_is(style):
    graph = amax_of_layer_norm((4096, 4096), style, keepdim=True)
    assert optimize(graph, "--raddle-split-reductions") == optimize(graph)
    canonical = optimize(graph, "--canonicalize")
    assert optimize(canonical, "--raddle-split-reductions", "--canonicalize") == canonical
    assert "keepdim} : (tensor<4096x4096x" in canonical


@pytest.mark.parametrize("length", [20011, "?"])
@pytest.mark.parametrize("kind", ["sum", "mean", "var", "max", "argmax"])
@pytest.mark.parametrize("dim", [0, 1], ids=["outer", "inner"])
def test_each_level_is_one_launch(kind, dim, length):
    x = tensor([2, length] if dim else [length, 2], "f32")
    result = tensor([2], "i64" if kind == "argmax" else "f32")
    graph = f"""
        func.func @main(%x: {x}) -> {result} {{
          %0 = raddle.reduce {kind} %x {{dims = array<i64: {dim}>}} : ({x}) -> {result}
          return %0 : {result}
        }}"""
    assert len(check(graph, random((2, 20011) if dim else (20011, 2))).launches) == 2


@pytest.mark.parametrize("rows", [[30], [2, 15], ["?", 3, "?"]], ids=str)
def test_flattening_costs_no_launch(rows):
    x, scale, y = tensor([*rows, 64], "f8E4M3FN"), tensor(rows, "f32"), tensor([*rows, 16], "bf16")
    w, w_scale = tensor([16, 64], "f8E4M3FN"), tensor([16], "f32")
    graph = f"""
        func.func @main(%x: {x}, %w: {w}, %xs: {scale}, %ws: {w_scale}) -> {y} {{
          %0 = raddle.fp8_rowwise_mm %x, %w, %xs, %ws : ({x}, {w}, {scale}, {w_scale}) -> {y}
          return %0 : {y}
        }}"""
    sizes = [5 if size == "?" else size for size in rows]
    inputs = [random((*sizes, 64), "f8E4M3FN"), random((16, 64), "f8E4M3FN"), random(sizes), random((16,))]
    assert len(check(graph, *inputs, passes=["--raddle-flatten-fp8-batch"]).launches) == 1
