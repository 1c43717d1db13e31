"""Compares compiled functions with eager PyTorch."""

import torch
from torch.utils._pytree import tree_leaves


def randn(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(hash((seed, *shape)) % 2**31)).to(dtype)


def randint(low, high, *shape, dtype=torch.int64, seed=0):
    generator = torch.Generator().manual_seed(hash((seed, *shape)) % 2**31)
    return torch.randint(low, high, shape, generator=generator).to(dtype)


def compiled(function, *, dynamic=None, fullgraph=True, **options):
    torch.compiler.reset()
    options = {"strict": True} | options
    return torch.no_grad()(
        torch.compile(function, backend="raddle", options=options, dynamic=dynamic, fullgraph=fullgraph)
    )


def twin(value):
    """A copy with the same strides and storage offset."""
    if not isinstance(value, torch.Tensor):
        return value
    return value.new_empty(0).set_(value.untyped_storage().clone(), value.storage_offset(), value.shape, value.stride())


def layout(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1 and tensor.numel()]


def assert_same(got, right, **tolerances):
    for number, (a, b) in enumerate(zip(tree_leaves(got), tree_leaves(right), strict=True)):
        allowed = tolerances if getattr(b, "itemsize", 1) > 1 else {}
        torch.testing.assert_close(a, b, equal_nan=True, msg=lambda text, n=number: f"result {n}: {text}", **allowed)


def check(function, *calls, dynamic=None, options=None, strides=True, **tolerances):
    """Each call is a tuple of arguments. Compares the results, their strides, and the arguments afterwards."""
    under_test = compiled(function, dynamic=dynamic, **(options or {}))
    for arguments in calls:
        ours, theirs = ([twin(value) for value in arguments] for _ in range(2))
        with torch.no_grad():
            got, right = under_test(*ours), function(*theirs)
        assert_same((got, ours), (right, theirs), **tolerances)
        if strides:
            layouts = [[layout(x) for x in tree_leaves(side) if isinstance(x, torch.Tensor)] for side in (got, right)]
            assert layouts[0] == layouts[1]
