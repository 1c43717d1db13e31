"""Seeded random problems with random schedules for Hopper. RADDLE_RANDOM_GRAPHS=a:b picks other seeds."""

import os
from random import Random

import pytest
from graphs import Graph, pin
from harness import check
from test_block_sparse_kernels import addmm, problem

SEEDS = range(*map(int, os.environ.get("RADDLE_RANDOM_GRAPHS", "0:12").split(":")))


def size(r, most, multiple=1):
    edge = r.choice([8, 64, 128, 256]) + r.choice([-1, 0, 1]) * multiple
    return max(min(r.choice([multiple, edge, r.randint(1, most)]), most) // multiple, 1) * multiple


def matrix(g, r, batch, rows, cols, element, is_transposed):
    """A slice of a larger tensor, whose lines are aligned."""
    shape = [*batch, *([cols, rows] if is_transposed else [rows, cols])]
    offsets = [r.choice([0, 1]) for _ in shape[:-1]] + [r.choice([0, 16])]
    whole = [extent + offset for extent, offset in zip(shape, offsets, strict=True)]
    part = g.slice(g.argument([*whole[:-1], whole[-1] + -whole[-1] % 16], element), offsets, shape)
    return g.transpose(part) if is_transposed else part


def product_schedule(r, element_bytes, cluster):
    consumers = r.choice([1, 2, 3])
    sides = [64 * consumers * r.choice([1, 2] if consumers < 3 else [1]), 16 * r.randint(1, 6)]
    order = r.choice([1, -1])
    depth = r.choice([32, 64, 128]) // element_bytes
    return pin([*sides[::order], depth], [4 * consumers, 1][::order], r.randint(2, 3), tma=True, cluster=cluster)


@pytest.mark.parametrize("seed", SEEDS)
def test_products(seed):
    r, g = Random(seed), Graph()
    element, width = r.choice([("f16", 2), ("bf16", 2), ("f8E4M3FN", 1)])
    batch = r.choice([[], [], [2], [2, 2]])
    m, n, k = (max(size(r, most), 2) for most in (300, 300, 700))
    a = matrix(g, r, batch, m, k, element, width == 2 and r.random() < 0.5)
    b = matrix(g, r, batch, k, n, element, width == 1 or r.random() < 0.5)
    schedule = r.choice(["", *[product_schedule(r, width, r.choice([1, 2]))] * 3])
    y = g.matmul(a, b, "bf16" if width == 1 else r.choice([element, "f32"]), schedule)
    for shape in r.sample([[n], [m, 1], y.shape], r.randint(0, 2)):
        y = g.map("arith.addf", y, g.broadcast(g.argument(shape, y.element), y.shape))
    check(g.text(*r.sample([y, g.transpose(y)], r.randint(1, 2))), target="sm_90a")


@pytest.mark.parametrize("seed", SEEDS)
def test_block_sparse_products(seed):
    r = Random(seed)
    block = r.choice([16, 24, 32, 64, 136]), r.choice([16, 24, 32, 64, 72])
    arrays = problem(block, size(r, 300, 8), [2, *r.choices([0, 1, 3, 7], k=r.randint(0, 4))])
    schedule = r.choice(["", product_schedule(r, 2, 1)])
    check(addmm(*arrays, attributes=schedule, dynamic=not schedule and r.random() < 0.5), *arrays, target="sm_90a")


@pytest.mark.parametrize("seed", SEEDS)
def test_attention(seed):
    r, g = Random(seed), Graph()
    element, key_heads = r.choice(["f16", "bf16"]), r.choice([1, 2])
    queries, keys = max(size(r, 300), 17), max(size(r, 400), 2)
    depth, width = (max(size(r, 128), 2) for _ in "kv")
    q, k, v = (
        matrix(g, r, [1, heads], rows, cols, element, r.random() < 0.2)
        for heads, rows, cols in [
            (key_heads * r.choice([1, 3]), queries, depth),
            *((key_heads, keys, n) for n in (depth, width)),
        ]
    )
    masks = [g.argument(r.choice([[queries, keys], [1, keys]]), r.choice(["i1", element]))] * (r.random() < 0.3)
    band = ["causal", f"offset = {r.randint(-150, 150)}", f"window = {r.randint(1, 200)}", "from_end"][
        : r.randint(0, 4)
    ]
    height = r.choice([64, 128, 192])
    schedule = pin([height, 16 * r.randint(1, 4)], [height // 16], r.randint(2, 3), tma=True)
    y = g.sdpa(q, k, v, *masks, attributes=", ".join(band + [schedule] * (r.random() < 0.7)))
    check(g.text(r.choice([y, g.transpose(y, 0, 2, 1, 3), g.transpose(y)])), target="sm_90a")
