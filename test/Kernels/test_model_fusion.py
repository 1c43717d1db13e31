"""What whole transformer layers fuse into."""

import re

import pytest
from graphs import Graph, Value, kernels
from harness import check, optimize


def rotary_tables(g, tokens, size):
    frequencies = g.broadcast(g.argument([size // 2]), [tokens, size // 2])
    angles = g.map("arith.mulf", g.iota([tokens, size // 2], 0, "f32"), frequencies)
    angles = g.concat([angles, angles], 1)
    return [g.cast("truncf", g.map(f"math.{name}", angles), "f16") for name in ("cos", "sin")]


def rotate(g, x, tables):
    half = [*x.shape[:-1], x.shape[-1] // 2]
    turned = g.concat([g.map("arith.negf", g.slice(x, [0, 0, half[-1]], half)), g.slice(x, [0, 0, 0], half)], 2)
    terms = [g.map("arith.mulf", y, g.broadcast(table, x.shape)) for y, table in zip((x, turned), tables, strict=True)]
    return g.map("arith.addf", *terms)


def attention_layers(layers, tokens, heads, kv_heads, size):
    g = Graph()
    width = heads * size
    x, tables = g.argument([tokens, width], "f16"), rotary_tables(g, tokens, size)
    for _ in range(layers):
        q, k, v = (g.matmul(x, g.argument([width, count * size], "f16")) for count in (heads, kv_heads, kv_heads))
        q, k, v = (g.transpose(g.reshape(y, [tokens, y.shape[1] // size, size]), 1, 0, 2) for y in (q, k, v))
        attended = g.sdpa(rotate(g, q, tables), rotate(g, k, tables), v, attributes="causal")
        x = g.map("arith.addf", x, g.reshape(g.transpose(attended, 1, 0, 2), x.shape))
    return g.text(x)


def fused(text, target):
    """The text of each kernel."""
    return optimize(text, f"--raddle-fuse=target={target}").split("raddle.kernel ")[1:]


@pytest.mark.usefixtures("each_target")
@pytest.mark.parametrize("tokens", [3, 70])
def test_three_projections_of_a_few_tokens_share_a_launch(tokens):
    outputs = check(attention_layers(1, tokens, heads=2, kv_heads=2, size=32))
    assert kernels(outputs).count("matmul") == 1


def test_queries_and_keys_of_different_shapes_rotate_in_one_launch():
    outputs = check(attention_layers(1, 259, heads=2, kv_heads=1, size=64), target="sm_90a")
    assert kernels(outputs) == ["matmul", "matmul", "pointwise", "attention"]


@pytest.mark.parametrize(("target", "rotated_in_attention"), [("sm_89", True), ("sm_90a", False)])
def test_large_rotary_tables_are_computed_once(target, rotated_in_attention):
    bodies = fused(attention_layers(3, 2048, heads=32, kv_heads=8, size=128), target)
    assert len(bodies) == 1 + 3 * 4
    assert [("math.cos" in body, "math.sin" in body) for body in bodies if "math." in body] == [(True, True)]
    assert all(("raddle.concat" in body) == rotated_in_attention for body in bodies if "raddle.sdpa" in body)


def test_more_layers_add_launches_but_no_kernels():
    plans = [optimize(attention_layers(layers, 2048, 32, 8, 128), "--raddle-lower-to-nvvm") for layers in (3, 9)]
    few, many = (set(re.findall(r"gpu\.module @(\w+)", plan)) for plan in plans)
    assert len(few) == len(many)
    assert plans[1].count("plan.launch") > 2 * plans[0].count("plan.launch")


@pytest.mark.usefixtures("each_target")
def test_a_norm_takes_the_residual_before_it_and_the_quantiser_after_it():
    g = Graph()
    shape = [2, 5, 64]
    x = g.map("arith.addf", g.argument(shape), g.argument(shape))
    squares = g.reduce("mean", g.map("arith.mulf", x, x), [2], keepdim=True)
    normed = g.map("arith.mulf", x, g.broadcast(g.map("math.rsqrt", squares), shape))
    q, scale = Value("%q", shape, "f8E4M3FN"), Value("%s", shape[:2], "f32")
    g.lines.append(f"%q, %s = raddle.quantize_fp8_rowwise {normed.name} : ({normed.type}) -> ({q.type}, {scale.type})")
    gate, up = (
        g.op("fp8_rowwise_mm", [q, g.argument([32, 64], q.element), scale, g.argument([32])], [2, 5, 32], "bf16")
        for _ in range(2)
    )
    assert kernels(check(g.text(x, g.map("arith.mulf", gate, up)))) == ["reduction", "matmul"]
