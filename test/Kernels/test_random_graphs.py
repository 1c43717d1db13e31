"""Seeded random graphs, compiled and compared with the reference. RADDLE_RANDOM_GRAPHS=FIRST:LAST tries more."""

import math
import os
import random

import numpy as np
import pytest
from graphs import ALL_TARGETS, Graph, array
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
        for _ in range(self.random.randint(2, 10)):
            x = self.random.choice(self.values[-3:])
            self.values.append(self.random.choice(self.steps())(x))
        self.results = [self.values[-1], *self.random.sample(self.values, self.random.randint(0, 2))]
        if self.results[0].shape and self.random.random() < 0.4:
            self.results[0] = self.inexact(self.results[0])

    def steps(self):
        return [self.view] * 4 + [self.combine] * 3 + [self.reduction] * 2 + [self.product] * 2 + [self.centre]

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


class RandomIndexingGraph(RandomGraph):
    """Also joins, gathers, scatters, scans and convolves, on arguments with strides."""

    def steps(self):
        moves = [
            self.join,
            self.surround,
            self.pick,
            self.put,
            self.put_in_view,
            self.running,
            self.convolve,
            self.pool,
        ]
        return super().steps() + moves * 2

    def fresh(self, shape):
        if not shape or self.random.random() < 0.6:
            return super().fresh(shape)
        strides = ["?"] * len(shape)
        strides[self.random.choice([-1, -1, 0])] = self.random.choice([1, 1, "?"])
        return self.argument(shape, self.element, strides)

    def resized(self, x, dims):
        shape = list(x.shape)
        for dim in dims:
            shape[dim] = self.shape(1, max(1, min(40, MOST_ELEMENTS // math.prod(shape))))[0]
        return shape

    def indices(self, table, entries, dims):
        """Arguments of any value, brought into range, or iotas."""
        found = {}
        for dim in dims:
            shape = [size if d in dims or self.random.random() < 0.3 else 1 for d, size in enumerate(entries)]
            if entries[dim] <= table.shape[dim] and self.random.random() < 0.3:
                found[dim] = self.iota(shape, dim)
                continue
            limit = self.line(f"arith.constant dense<{table.shape[dim]}> : RESULT", [], "i64")
            found[dim] = self.map("arith.remsi", self.argument(shape, "i64"), self.broadcast(limit, shape))
        return found

    def join(self, x):
        if not x.shape or math.prod(x.shape) > MOST_ELEMENTS / 3:
            return x
        dim = self.random.randrange(len(x.shape))
        parts = [x, self.fresh(self.resized(x, [dim])), self.combine(x)]
        return self.concat(self.random.sample(parts, self.random.randint(2, 3)), dim)

    def surround(self, x):
        if not x.shape or math.prod(x.shape) > MOST_ELEMENTS / 20:
            return x
        widths = [self.random.choice([(0, 0), (0, 0), (1, 2), (size, 0)]) for size in x.shape]
        return self.pad(x, widths, self.random.choice([0.0, 2.0]))

    def pick(self, x):
        dims = self.dims(x)[:2]
        return self.gather(x, self.indices(x, self.resized(x, dims), dims), "wrap")

    def put(self, x):
        dims = self.dims(x)[: self.random.choice([1, 1, 2])]
        if math.prod(x.shape) > 5000:
            return x
        updates, dest = x, self.fresh(self.resized(x, dims))
        if self.random.random() < 0.5:
            updates, dest = self.random.choice([dest, x]), x
        if math.prod(updates.shape) * math.prod(updates.shape[dim] for dim in dims) > 10 * MOST_ELEMENTS:
            return x
        indices = self.indices(dest, updates.shape, dims)
        if self.random.random() < 0.3:
            return self.clamp(self.scatter(updates, dest, indices, "wrap", "accumulate"))
        return self.scatter(updates, dest, indices, "wrap")

    def put_in_view(self, x):
        """Scatters into a view of `x`, and puts that back."""
        if not x.shape or math.prod(x.shape) > 5000:
            return x
        view, undo = x, []
        for _ in range(self.random.randint(1, 3)):
            before, rank = view, len(view.shape)
            dim, order = self.random.randrange(rank), self.random.sample(range(rank), rank)
            shape = [-(-size // 2) if d == dim else size for d, size in enumerate(view.shape)]
            match self.random.choice(["slice", "transpose", "reshape"]):
                case "slice":
                    view = self.slice(view, [0] * rank, shape)
                    index = {dim: self.iota([size if d == dim else 1 for d, size in enumerate(shape)], dim)}
                    undo.append(lambda y, before=before, index=index: self.scatter(y, before, index))
                case "transpose":
                    view = self.transpose(view, *order)
                    undo.append(lambda y, order=order: self.transpose(y, *map(order.index, range(len(order)))))
                case "reshape":
                    view = self.reshape(view, [math.prod(view.shape[:dim]), math.prod(view.shape[dim:])])
                    undo.append(lambda y, before=before: self.reshape(y, before.shape))
        dims = self.dims(view)[:1]
        updates = self.fresh(self.resized(view, dims))
        y = self.scatter(updates, view, self.indices(view, updates.shape, dims), "wrap")
        self.values.append(y)
        for step in reversed(undo):
            y = step(y)
        return y

    def running(self, x):
        if not x.shape:
            return x
        return self.clamp(self.scan(self.random.choice(["sum", "max"]), x, self.random.randrange(len(x.shape))))

    def sliding(self, sizes, padding):
        """Taps and steps that fit, and the number of positions."""
        taps = [self.random.randint(1, min(3, size + 2 * padding)) for size in sizes]
        steps = [self.random.randint(1, 2) for _ in sizes]
        counts = [(size + 2 * padding - tap) // step + 1 for size, tap, step in zip(sizes, taps, steps, strict=True)]
        return taps, f"steps = {array(steps)}", counts

    def convolve(self, x):
        if len(x.shape) not in (3, 4) or x.shape[1] in self.hidden or math.prod(x.shape) > 8000 * min(x.shape[1], 3):
            return x
        groups = self.random.choice([count for count in (1, 1, 2, x.shape[1]) if x.shape[1] % count == 0])
        padding, channels = self.random.randint(0, 1), groups * self.random.choice([1, 2, 8][: 3 - (groups > 2)])
        taps, steps, counts = self.sliding(x.shape[2:], padding)
        shape = [channels, x.shape[1] // groups, *taps]
        if set(shape) & set(self.hidden):
            return x
        attributes = f"{steps}, padding = {array([padding] * len(taps))}, groups = {groups}"
        return self.clamp(self.op("conv", [x, self.fresh(shape)], [x.shape[0], channels, *counts], None, attributes))

    def pool(self, x):
        rank = len(x.shape)
        if rank < 3:
            return x
        taps, steps, counts = self.sliding(x.shape[2:], 0)
        windows = self.op("window", [x], [*x.shape[:2], *counts, *taps], None, f"shape = {array(taps)}, {steps}")
        return self.reduce("max", windows, list(range(rank, len(windows.shape))))

    def homes(self):
        """Distinct arguments for some of the results to be written into."""
        homes = []
        for x in self.results:
            free = [y for y in self.arguments if (y.shape, y.element) == (x.shape, x.element) and y not in homes]
            homes.append(self.random.choice([*free, *free, None]))
        return homes


SEEDS = range(*map(int, os.environ.get("RADDLE_RANDOM_GRAPHS", "0:80").split(":")))


def check_random(g, seed, text):
    generator = np.random.default_rng(seed)
    limits = [99 if x.element == "i64" else 2 for x in g.arguments]
    arrays = [
        generator.integers(-n, n + 1, x.shape).astype(DTYPES[x.element])
        for x, n in zip(g.arguments, limits, strict=True)
    ]
    flags = g.random.choice([[], [], ["--misalign"]]) + g.random.choice([[], [], ["--attention=decomposed"]])
    print(text, flags)
    check(text, *arrays, target=g.random.choice(ALL_TARGETS), flags=flags)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed):
    g = RandomGraph(seed)
    check_random(g, seed, g.text(*g.results))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_random_indexing_graph(seed):
    g = RandomIndexingGraph(seed)
    check_random(g, seed, g.text(*g.results, in_place=g.homes()))
