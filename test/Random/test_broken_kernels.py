"""The checks can fail: in each schedule a barrier, a mask and a bound are broken, and the checks must notice."""

import itertools
import re

import pytest
from Random import attention, movement, products, reductions
from Random.checks import check_program, lower
from Random.generator import Case
from Random.server import STAGES, Fault

#: The steps and the target that lead to a schedule, its family, and what tells it from the family's others.
SCHEDULES = {
    "pointwise": ([reductions.scan, movement.pad], "sm_90a", "pointwise", ""),
    "scan": ([reductions.scan] * 2, "sm_90a", "scan", ""),
    "reduction": ([reductions.softmax], "sm_89", "reduction", r"tile\.reduce .* scratch"),
    "shared reduction": ([reductions.reduce], "sm_89", "reduction", r"tile\.arrive"),
    "reduction in a cluster": ([reductions.softmax], "sm_90a", "reduction", r"tile\.cluster_gather"),
    "reduction with stages": ([reductions.softmax], "sm_80", "reduction", r"(?s)tile\.copy_async.* scratch"),
    "product by FMA": ([products.matmul], "sm_80", "matmul", r"tile\.fma"),
    "product by mma": ([products.matmul], "sm_80", "matmul", r"(?s)tile\.copy_async.*tile\.mma"),
    "shared product": ([products.matmul], "sm_89", "matmul", r"tile\.arrive"),
    "product by wgmma": ([products.matmul], "sm_90a", "matmul", r"(?s)tile\.copy_async.*tile\.wgmma"),
    "product with TMA": ([products.matmul], "sm_90a", "matmul", r"tile\.tma_store "),
    "product in a cluster": ([products.matmul], "sm_90a", "matmul", r"tile\.tma_load .*blocks = 2"),
    "product in tensor memory": ([products.matmul], "sm_100f", "matmul", r"tile\.tmem_mma .*pair"),
    "block-sparse product": ([products.block_sparse], "sm_89", "block_sparse", r"tile\.mma"),
    "block-sparse product with TMA": ([products.block_sparse], "sm_90a", "block_sparse", r"tile\.tma_load"),
    "attention": ([attention.sdpa], "sm_89", "attention", r"tile\.mma"),
    "decoding": ([attention.sdpa], "sm_89", "attention", r"tile\.arrive"),
    "decoding in a cluster": ([attention.sdpa], "sm_90a", "attention", r"tile\.cluster_barrier"),
    "attention with TMA": ([attention.sdpa], "sm_90a", "attention", r"tile\.tma_load"),
    "attention in tensor memory": ([attention.sdpa], "sm_100f", "attention", r"tile\.tmem_mma"),
}

#: Patterns in the tile dialect, each with what replaces it.
BREAKS = {
    "barrier": [
        (r"(?m)^ *(gpu\.barrier|tile\.(mbarrier_wait|cluster_barrier) ?.*)$", ""),
        # Kernels without shared memory have only the one between launches.
        (r"tile\.await_launches", ""),
    ],
    "mask": [
        (r"(arith\.cmpi [su]l)t(, .* : tensor)", r"\1e\2"),
        # What masks the accesses of TMA is the size in its map.
        (r"(%\w+ = plan\.tensor_map \S+ sizes\[)(%\w+)", r"%wider = arith.addi \2, \2 : index\n\1%wider"),
    ],
    "bound": [
        (r"(?m)^(.*scf\.for %\w+ = %\w+ to )(%\w+)( step (%\w+))", r"%early = arith.subi \2, \4 : index\n\1%early\3"),
        (
            r"(plan\.launch @\w+ (?:if %\w+ )?blocks )(%\w+)",
            r"%less = arith.constant -1 : index\n%fewer = arith.addi \2, %less : index\n\1%fewer",
        ),
    ],
}


def mutants(lowered, tiles, kernel, kind):
    """Each is NVVM with one thing broken, in `kernel` or else in the plan."""
    plan = (0, tiles.index("gpu.module"))
    for pattern, replacement in BREAKS[kind]:
        for found in re.compile(pattern).finditer(tiles, *(plan if "plan" in pattern else kernel.span())):
            yield lowered(tiles[: found.start()] + found.expand(replacement) + tiles[found.end() :])
    # The barriers of a reduction come with its lowering.
    nvvm = lowered(tiles)
    for found in re.finditer(r"nvvm\.barrier0", nvvm) if kind == "barrier" else []:
        yield nvvm[: found.start()] + nvvm[found.end() :]


def examples(server, steps, target, family, sign):
    """Random graphs with the schedule, their kernels in the tile dialect, and where that one is."""
    for seed in range(2000):
        case = Case(seed, steps=steps)
        if "?" in case.text or not all(x.layout.is_promised and x.layout.array.size for x in case.arguments):
            continue
        tiles = (lower(server, case, target, STAGES[:3]) or [""])[-1]
        kernels = list(re.finditer(r"(?s)gpu\.module @([a-z_]+)_\d+.*?gpu\.return", tiles))
        if len(kernels) == len(steps) and kernels[-1][1] == family and re.search(sign, kernels[-1][0]):
            yield case, tiles, kernels[-1]


def is_caught(server, case, target, nvvm):
    server.lower(nvvm, target, stages=[])
    program = server.emit()
    try:
        check_program(program, case)
    except Fault:
        return True
    return False


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_what_is_broken_is_caught(server, schedule):
    """Not every mask or barrier matters at every size, so a few of them are tried, in a few graphs."""
    target, missed = SCHEDULES[schedule][1], set(BREAKS)

    def lowered(tiles):
        return server.lower(tiles, target, stages=STAGES[3:])[0]

    for case, tiles, kernel in itertools.islice(examples(server, *SCHEDULES[schedule]), 6):
        assert not is_caught(server, case, target, lowered(tiles))
        for kind in sorted(missed):
            if any(is_caught(server, case, target, broken) for broken in mutants(lowered, tiles, kernel, kind)):
                missed.remove(kind)
        if not missed:
            break
    assert not missed
