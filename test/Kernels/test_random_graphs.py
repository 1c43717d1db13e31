"""Seeded random graphs, compiled and compared with the reference. RADDLE_RANDOM_GRAPHS=FIRST:LAST tries more."""

import math
import os
import random

import numpy as np
import pytest
from graphs import ALL_TARGETS, Graph
from harness import DTYPES, check

SIZES = [1, 1, 2, 3, 4, 5, 8, 8, 12, 16, 16, 17, 24, 32, 33, 40, 64, 72, 130]
MOST_ELEMENTS = 60000


class RandomGraph(Graph):
    """Its numbers are small integers, so that no order of summing rounds and no tie is close."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        sizes = sorted(set(SIZES) - {1})
        super().__init__(self.random.sample(sizes, self.random.choice([0, 0, 2, 6])))
        self.element = self.random.choice(["f16", "bf16", "f32"])
        self.values = [self.fresh(self.shape(self.random.randint(1, 4)))]
        steps = [self.view] * 4 + [self.combine] * 3 + [self.reduction] * 2 + [self.product] * 2 + [self.centre]
        for _ in range(self.random.randint(2, 10)):
            x = self.random.choice(self.values[-3:])
            self.values.append(self.random.choice(steps)(x))
        self.results = [self.values[-1], *self.random.sample(self.values, self.random.randint(0, 2))]
        if self.results[0].shape and self.random.random() < 0.4:
            self.results[0] = self.inexact(self.results[0])

    def shape(self, rank, most=MOST_ELEMENTS):
        while math.prod(shape := self.random.choices(SIZES, k=rank)) > most:
            pass
        return shape

    def fresh(self, shape):
        """An argument, which may lie in memory in another order."""
        if len(shape) < 2 or self.random.random() < 0.6:
            return self.argument(shape, self.element)
        order = self.random.sample(range(len(shape)), len(shape))
        return self.transpose(self.argument([shape[order.index(d)] for d in range(len(shape))], self.element), *order)

    def grown(self, x):
        return self.shape(1, max(1, MOST_ELEMENTS // math.prod(x.shape)))[0]

    def view(self, x):
        rank, pick = len(x.shape), self.random
        match pick.choice(["reshape", "reshape", "transpose", "transpose", "slice", "pad", "broadcast"]):
            case "transpose" if rank > 1:
                return self.transpose(x, *pick.sample(range(rank), rank))
            case "slice" if rank:
                offsets = [pick.choice([0, 0, size // 2, pick.randrange(size)]) for size in x.shape]
                steps = [pick.choice([1, 1, 1, 2]) for _ in x.shape]
                room = [-(-(size - offset) // step) for size, offset, step in zip(x.shape, offsets, steps, strict=True)]
                return self.slice(x, offsets, [pick.choice([most, -(-most // 2)]) for most in room], steps)
            case "pad" if rank and math.prod(x.shape) < MOST_ELEMENTS / 8:
                shape = [pick.choice([size, size + 1, -(-size // 4) * 4]) for size in x.shape]
                return self.op("pad", [x], shape, attributes=f"fill = 1.0 : {self.element}")
            case "broadcast" if rank < 5:
                at = pick.randint(0, rank)
                x, size = self.reshape(x, [*x.shape[:at], 1, *x.shape[at:]]), self.grown(x)
                return self.broadcast(x, [*x.shape[:at], size, *x.shape[at + 1 :]])
        left, shape = math.prod(x.shape), []
        for _ in range(pick.randint(0, 3)):
            shape.append(pick.choice([size for size in SIZES if left % size == 0]))
            left //= shape[-1]
        return self.reshape(x, pick.sample([*shape, left], len(shape) + 1))

    def combine(self, x):
        alike = [y for y in self.values if math.prod(y.shape) == math.prod(x.shape)]
        y = self.random.choice([*alike, None, None])
        if y is None:
            y = self.broadcast(self.fresh([self.random.choice([1, size]) for size in x.shape]), x.shape)
        elif y.shape != x.shape:
            y = self.reshape(y, x.shape)
        return self.map(self.random.choice(["arith.addf", "arith.subf", "arith.maximumf"]), x, y)

    def dims(self, x):
        return self.random.sample(range(len(x.shape)), self.random.randint(min(1, len(x.shape)), len(x.shape)))

    def reduction(self, x, dims=None, keepdim=None):
        kind = self.random.choice(["sum", "sum", "max", "min", "argmax", "argmin"])
        keepdim = self.random.random() < 0.5 if keepdim is None else keepdim
        y = self.reduce(kind, x, self.dims(x) if dims is None else dims, keepdim)
        if "arg" in kind:
            y = self.cast("sitofp", self.cast("trunci", y, "i8"), self.element)
        return self.clamp(y) if kind == "sum" else y

    def clamp(self, x):
        return self.map("arith.maximumf", self.map("arith.minimumf", x, self.splat(9, x)), self.splat(-9, x))

    def splat(self, number, like):
        return self.broadcast(self.line(f"arith.constant dense<{number}.0> : RESULT", [], like.element), like.shape)

    def centre(self, x):
        return self.map("arith.subf", x, self.broadcast(self.reduction(x, keepdim=True), x.shape))

    def product(self, x):
        if not x.shape:
            return self.view(x)
        batch = x.shape[:-2] if len(x.shape) > 2 and self.random.random() < 0.5 else []
        rows = math.prod(x.shape[:-1])
        cols = self.shape(1, max(1, MOST_ELEMENTS // max(rows, math.prod(batch) * x.shape[-1])))[0]
        if len(x.shape) == 2 and self.random.random() < 0.4:
            return self.clamp(self.matmul(self.fresh([min(cols, 17), x.shape[0]]), x))
        products = [
            self.matmul(x, self.fresh([*batch, x.shape[-1], cols])) for _ in range(self.random.choice([1, 1, 2]))
        ]
        return self.clamp(self.map("arith.addf", *products) if len(products) == 2 else products[0])

    def inexact(self, x):
        """An op that rounds, which therefore comes last."""
        if len(x.shape) >= 3 and x.shape[-1] <= 72 and math.prod(x.shape[:-1]) < 2000:
            keys, size = self.shape(2, 2000)
            k, v = (self.fresh([*x.shape[:-2], keys, last]) for last in (x.shape[-1], size))
            return self.sdpa(x, k, v, attributes=self.random.choice(["scale = 0.01", "causal, scale = 0.02"]))
        if self.random.random() < 0.5:
            return self.softmax(x, self.random.randrange(len(x.shape)))
        return self.reduce(self.random.choice(["mean", "var"]), x, self.dims(x), self.random.random() < 0.5)


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("RADDLE_RANDOM_GRAPHS", "0:80").split(":"))))
def test_random_graph(seed):
    g = RandomGraph(seed)
    generator = np.random.default_rng(seed)
    arrays = [generator.integers(-2, 3, x.shape).astype(DTYPES[x.element]) for x in g.arguments]
    flags = g.random.choice([[], [], ["--misalign"]]) + g.random.choice([[], [], ["--attention=decomposed"]])
    print(text := g.text(*g.results), flags)
    check(text, *arrays, target=g.random.choice(ALL_TARGETS), flags=flags)
