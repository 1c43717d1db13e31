"""Random programs of views, updates, reductions and ops that fall back, on inputs of random layouts."""

import os
import random

import pytest
import torch
from eager import check, randint

SEEDS = int(os.environ.get("RADDLE_TEST_SEEDS", "6"))

EXPRESSIONS = [
    "{x}.transpose(0, -1)",
    "{x}[..., 1:]",
    "{x}[::2]",
    "{x}[None].expand(2, *{x}.shape) + 0",
    "{x}.flatten()",
    "{x}.contiguous()",
    "{x}.clone()",
    "{x}.flip(-1)",
    "{x}.roll(2, 0)",
    "{x}.cumsum(-1) % 7",
    "{x}.sort(-1).values",
    "{x} * 1",
    "{x} - {y}.sum() % 5",
    "{x} + {x}.sum(-1, keepdim=True) % 5",
    "{x}[..., :1] + {y}.flatten()[:3].sum()",
    "torch.cat([{x}, -{x}], -1)",
    "torch.nn.functional.pad({x}, (1, 2), value=3)",
    "{x}[torch.tensor([-1, 0, 0])]",
    "({x} % 3) @ ({x} % 2).transpose(0, -1).flatten()[: {x}.shape[-1], None] % 11",
]
UPDATES = [
    "{x}.add_({y}.sum() % 5)",
    "{x}[0] = 2",
    "{x}.transpose(0, -1).mul_(-1)",
    "{x}[..., 1::2] *= -1",
    "{x}.copy_({x}.flip(0))",
    "{x}[torch.tensor([-1])] = {x}[:1] + 1",
    "{x}[{x} > 2] = 1",
]


def random_input(generator, seed):
    shape = [generator.randint(3, 9) for _ in range(generator.randint(1, 3))]
    x = randint(-9, 9, *shape, dtype=torch.float32, seed=seed)
    return generator.choice([x, x.transpose(0, -1), x[1:], x[..., 1:]])


def random_program(generator, arguments):
    """Its values are small whole numbers, so that every order of summation gives the same."""
    names, lines = ["a", "b"], []
    scope = {"torch": torch, **{name: x.clone() for name, x in zip(names, arguments, strict=True)}}
    while len(lines) < 10:
        name, is_update = f"v{len(lines)}", generator.random() < 0.3
        operands = {"x": generator.choice(names[-4:] + names[:2]), "y": generator.choice(names)}
        line = generator.choice(UPDATES) if is_update else f"{name} = {generator.choice(EXPRESSIONS)}"
        try:
            exec(line.format(**operands), scope)
        except (IndexError, RuntimeError):
            continue
        lines.append(line.format(**operands))
        names += [] if is_update else [name]
    return "\n    ".join(["def program(a, b):", *lines, f"return {', '.join(names[-4:])}"])


@pytest.mark.filterwarnings("error::raddle.torch.FallbackWarning", "ignore:.*aten.sort")
@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_program(seed):
    generator, scope = random.Random(seed), {"torch": torch}
    arguments = [random_input(generator, number) for number in range(2)]
    print(source := random_program(generator, arguments))
    exec(source, scope)
    check(scope["program"], arguments, dynamic=seed % 3 == 0, options={"strict": False}, rtol=0, atol=0)
