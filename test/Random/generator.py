"""Random valid graphs, and smaller ones that are like them.

A graph follows from a recipe: a tape of choices for the graph as a whole, one for each step, and one for the results.
"""

import copy
from random import Random

import numpy as np
from Random import attention, movement, pointwise, products, reductions, sorting
from Random.choices import Choices
from Random.draft import Draft

STEPS = pointwise.STEPS + movement.STEPS + reductions.STEPS + products.STEPS + attention.STEPS + sorting.STEPS
#: Half of the graphs start with one of these, which then chooses its own sizes.
ROOTS = reductions.STEPS[:13] + products.STEPS * 2 + attention.STEPS * 2 + sorting.STEPS[2:]


def _step(g):
    return g.pick(STEPS if g.values or not g.chance(50) else ROOTS)(g)


class Case:
    """A graph with its arguments, the bounds of its results, and its FLOPs. `steps` may say what it is made of."""

    @np.errstate(all="ignore")
    def __init__(self, seed=None, recipe=None, steps=None, draft=Draft):
        choices = Choices(None if recipe else Random(seed))
        first, *tapes, last = copy.deepcopy(recipe) or [[], []]
        choices.load(first)
        g = draft(choices)
        self.attention = g.pick(["fused"] * 5 + ["decomposed"])
        self.split_threshold = g.pick([16384, 512, 32])
        steps = steps or [_step] * g.pick([1, 1, 2, 2, 2, 3, 3, 4, 5, 7])
        for tape in tapes:
            choices.load(tape)
            g.attempt(_step)
        while not recipe and len(tapes) < len(steps):
            choices.load([])
            if g.attempt(steps[len(tapes)]):
                tapes.append(choices.tape)
        choices.load(last)
        self.recipe = [first, *tapes, last]

        used = {operand for x in g.tensors for operand in x.operands}
        self.results = [x for x in dict.fromkeys(g.values) if x not in used]
        self.results += [x for x in g.values + g.arguments[:1] if g.chance(8)]
        #: The argument that each result is written into, or None.
        self.homes = []
        for x in self.results:
            free = [y for y in g.arguments if (y.type, y.shape) == (x.type, x.shape) and y not in self.homes]
            self.homes.append(g.pick([None, *(y for y in free if 0 not in (y.layout.strides or []))]))
        self.promises = [not home and g.chance(g.promised_share) for home in self.homes]
        self.arguments, self.flops = g.arguments, sum(x.flops for x in g.tensors)
        self.has_empty_tensor = any(0 in x.shape for x in g.tensors + g.arguments)
        factors = [y.bounds.low for x in g.tensors if x.flops for y in x.operands if hasattr(y, "bounds")]
        self.multiplies_by_one = any((factor == 1).all() for factor in factors)
        self.text = "".join(g.functions) + g.text(*self.results, in_place=self.homes, aligned=self.promises)


def _simpler(recipe):
    """Without a step, then with a lower choice."""
    for step in reversed(range(1, len(recipe) - 1)):
        yield recipe[:step] + recipe[step + 1 :]
    for step, tape in enumerate(recipe):
        for at, choice in enumerate(tape):
            for lower in sorted({0, choice // 2} - {choice}):
                yield [*recipe[:step], [*tape[:at], lower, *tape[at + 1 :]], *recipe[step + 1 :]]


def _size(case):
    return case.text.count("\n"), sum(x.layout.array.size for x in case.arguments), len(case.text)


def shrink(case, fails, tries=200):
    """The smallest graph found for which `fails` still holds, calling that at most `tries` times."""
    seen = {case.text}
    while True:
        for recipe in _simpler(case.recipe):
            smaller = Case(recipe=recipe)
            if smaller.results and smaller.text not in seen and _size(smaller) < _size(case):
                if len(seen) > tries:
                    return case
                seen.add(smaller.text)
                if fails(smaller):
                    case = smaller
                    break
        else:
            return case
