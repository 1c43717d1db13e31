"""Runs PyTorch's samples of its own operators, the `OpInfo`s, through the back end and compares with eager PyTorch."""

import argparse
import sys
import warnings
from collections import Counter
from random import Random

import torch
import torch.nn.functional as F
from eager import compiled, twin
from torch._dynamo.exc import BackendCompilerFailed, TorchDynamoException
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import raddle.torch
from raddle.torch import lowering
from raddle.torch._capture import decompositions

OPERATORS = {op.full_name: op for op in op_db}
DTYPES = ["float32", "bfloat16", "float16", "int64", "uint8", "bool", "float64", "complex64"]
#: Of a result's largest value, as for `raddle-run --check`.
SHARES = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.2e-2}
SAMPLES_IN_A_GRAPH = 8
#: Some operators that the back end does not claim have thousands of samples.
MOST_TRIED_IN_VAIN = 24


class Claims(TorchDispatchMode):
    """Whether the back end may have a rule for each op of an eager call, which is far cheaper than compiling it."""

    has_rules = True

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        has_rule = lowering.find(op) or op in decompositions() or op._schema.is_mutable or op.is_view
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        self.has_rules &= "scaled_dot_product" in op.name() or (bool(has_rule) and not is_random)
        return op(*args, **(kwargs or {}))


def function_of(op):
    """The database wraps attention in a seeding of the generator, which Dynamo cannot trace."""
    return F.scaled_dot_product_attention if op.name.endswith("scaled_dot_product_attention") else op.op


def call_each(function, samples):
    return [function(first, *args, **kwargs) for first, args, kwargs in samples]


def is_claimed(op, sample):
    tensors = [x for x in tree_leaves(sample) if isinstance(x, torch.Tensor)]
    if any(x.layout != torch.strided for x in tensors):
        return False
    # These give undefined values, or need a GPU.
    if "empty" in op.name or op.name.startswith(("resize", "jiterator")):
        return False
    with Claims() as claims:
        call_each(function_of(op), tree_map(twin, [sample]))
    return claims.has_rules


def in_f64(value):
    if isinstance(value, torch.Tensor):
        return value.double() if value.is_floating_point() else twin(value)
    return torch.float64 if isinstance(value, torch.dtype) and value.is_floating_point else value


def difference(op, sample, results):
    """None if the results are eager's within rounding, or no further from those in f64 than twice eager's error."""
    expected = tree_leaves(call_each(function_of(op), tree_map(twin, [sample])))
    for number, (got, right) in enumerate(zip(tree_leaves(results), expected, strict=True)):
        try:
            torch.testing.assert_close(got, right, equal_nan=True)
        except AssertionError as error:
            if getattr(right, "dtype", None) not in SHARES or (got.dtype, got.shape) != (right.dtype, right.shape):
                return f"result {number}: {error}"
            exact = tree_leaves(call_each(function_of(op), tree_map(in_f64, [sample])))[number].double()
            sizes = [x.abs().nan_to_num(0, 0).max() for x in (exact, right - exact)]
            allowed = max(SHARES[right.dtype] * sizes[0], 2 * sizes[1])
            if not (((got - exact).abs() <= allowed) | torch.isclose(got, right, 0, 0, equal_nan=True)).all():
                return f"result {number}: {error}"
    return None


def outcomes(op, samples, **options):
    """For each sample "same", "declined" by the back end, "untraced" by PyTorch, or what is wrong."""
    try:
        results = compiled(call_each, dynamic=False, **options)(function_of(op), tree_map(twin, samples))
    except Exception as error:
        if len(samples) > 1:
            return [outcome for sample in samples for outcome in outcomes(op, [sample], **options)]
        cause = error.inner_exception if isinstance(error, BackendCompilerFailed) else error
        if isinstance(cause, raddle.torch.UnsupportedError):
            return ["declined"]
        return ["untraced" if isinstance(cause, TorchDynamoException) else f"{type(cause).__name__}: {cause}"]
    return [difference(op, sample, result) or "same" for sample, result in zip(samples, results, strict=True)]


def check(name, dtype, most=None, **options):
    """Counts the outcomes of up to `most` samples. Also gives a line for each that is wrong."""
    op, counts, faults = OPERATORS[name], Counter(), []
    if dtype not in op.supported_dtypes("cpu"):
        return counts, faults
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        samples = [(sample.input, sample.args, sample.kwargs) for sample in op.sample_inputs("cpu", dtype)]
        Random(f"{name} {dtype}").shuffle(samples)
        samples = [sample for sample in samples[:most] if is_claimed(op, sample)]
        for first in range(0, len(samples), SAMPLES_IN_A_GRAPH):
            if first >= MOST_TRIED_IN_VAIN and not (counts["same"] or counts["wrong"]):
                counts["left out"] = len(samples) - first
                break
            batch = samples[first : first + SAMPLES_IN_A_GRAPH]
            for sample, outcome in zip(batch, outcomes(op, batch, **options), strict=True):
                is_known = outcome in ("same", "declined", "untraced")
                counts[outcome if is_known else "wrong"] += 1
                if not is_known:
                    shown = tree_map(lambda x: (x.dtype, *x.shape) if isinstance(x, torch.Tensor) else x, sample)
                    faults.append(f"{name}{shown}: {' '.join(outcome.split())[:400]}")
    return counts, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="OPERATOR", help="such as nn.functional.conv2d; the default is all")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--samples", type=int, metavar="N", help="the most for each operator and type")
    parser.add_argument("--target")
    flags, total = parser.parse_args(), Counter()
    if unknown := set(flags.names) - OPERATORS.keys():
        parser.error(f"PyTorch has no samples of {', '.join(sorted(unknown))}")
    for name in flags.names or OPERATORS:
        for dtype in flags.dtypes:
            counts, faults = check(name, getattr(torch, dtype), flags.samples, target=flags.target)
            total += counts
            if counts:
                print(f"{name} {dtype}: {dict(counts)}", *faults, sep="\n  ", flush=True)
    print(f"in all: {dict(total)}")
    # A back end that PyTorch cannot find leaves every sample untraced.
    return int(total["wrong"] > 0 or total["same"] == 0)


if __name__ == "__main__":
    sys.exit(main())
