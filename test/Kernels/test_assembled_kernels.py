"""What ptxas makes of the kernels at the sizes of real models, which are too large to simulate in a test."""

import itertools
import re

import pytest
from assembly import assemble
from graphs import TARGETS, Graph
from harness import optimize

from bench.problems import quantized, serving
from bench.problems.catalogue import OPS, runs_on
from bench.problems.kernels import Attention, Fp8Product, Product, SparseLinear

SLOW_PATHS = ("ragged", " f32", "block-sparse 8")


def expected_instructions(name):
    if name.startswith(("matmul", "row-wise", "attention", "block-sparse")):
        return [] if any(word in name for word in SLOW_PATHS) else [r"mma\.sync", "ldmatrix", r"cp\.async\.cg"]
    reduces = name not in ("add", "transpose")
    # Four f16 rows are all the running variances that a thread holds.
    width = r"v2" if name.startswith("var outer") else r"(v4\.b32|v2\.b64)"
    return [rf"ld\.global\.nc\.{width}", *[r"shfl\.sync"] * reduces]


@pytest.mark.parametrize(("name", "target"), [(n, t) for n in OPS for t in TARGETS if runs_on(OPS[n], t)])
def test_kernels_use_the_fast_instructions_and_do_not_spill(name, target, tmp_path):
    assemble(OPS[name].mlir(), target, expected_instructions(name), tmp_path)


@pytest.mark.parametrize("target", ["sm_90a", "sm_100", "sm_120f"])
def test_a_long_softmax_meets_in_a_cluster(target, tmp_path):
    assemble(OPS["softmax of a vocabulary"].mlir(), target, [r"ld\.global\.v4", r"st\.async"], tmp_path)


FASTEST = {
    target: [mma, r"cp\.async\.bulk\.tensor"]
    for target, mma in {"sm_90a": r"wgmma\.mma_async", "sm_100f": r"tcgen05\.mma", "sm_120f": r"mma\.sync"}.items()
}
WITHOUT_TMA = ("ragged", "matmul tf32", "matmul fp8", " f32", "decoding", "128 fp8", "128 tf32", "block-sparse 8")
PRODUCT_OPS = [name for name in OPS if name.startswith(("matmul", "row-wise", "attention", "block-sparse"))]


@pytest.mark.parametrize(("name", "target"), [*((n, "sm_90a") for n in OPS), *((n, "sm_100f") for n in PRODUCT_OPS)])
def test_kernels_use_tma_and_asynchronous_products_and_do_not_spill(name, target, tmp_path):
    uses_tma = name in PRODUCT_OPS and not any(word in name for word in WITHOUT_TMA)
    assemble(OPS[name].mlir(), target, FASTEST[target] * uses_tma, tmp_path)


SIZES = [1, 16, 40, 64, 96, 200, 512, 1152, 3072, 8192]
PRODUCTS = list(itertools.product(SIZES, [48, 384, 768, 3072, 14336], [32, 4096]))
FAMILIES = {
    "bf16": [Product(*shape, bias_silu=True) for shape in PRODUCTS],
    "tf32": [Product(*shape, element="f32") for shape in PRODUCTS[-20:]],
    "odd": [Product(m, 50257, 768) for m in SIZES],
    "fp8": [Fp8Product(*shape) for shape in PRODUCTS],
    "fast fp8": [Fp8Product(*shape, fast=True) for shape in PRODUCTS[-20:]],
    "block-sparse": [SparseLinear(m, 3072, block, 0.9) for m in SIZES for block in (16, 32, 48, 64, 128)],
    **{
        f"attention {size}": [Attention(1, 32, 32, n, n, size, causal) for n in (256, 512, 4096) for causal in (0, 1)]
        for size in (32, 64, 80, 96, 128, 192, 256)
    },
}


def by_schedule(graphs, target):
    module = "".join(graph.replace("@main", f"@f{number}") for number, graph in enumerate(graphs))
    passes = [f"--raddle-{name}=target={target}" for name in ("fuse", "choose-schedules")]
    return dict(zip(re.findall(r"schedule<(.*?)>", optimize(module, *passes)), graphs, strict=True))


@pytest.mark.parametrize("target", FASTEST)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_schedule_with_tma_that_is_chosen(family, target, tmp_path):
    for schedule, graph in by_schedule([problem.mlir() for problem in FAMILIES[family]], target).items():
        # On sm_120f, attention and few rows do without.
        if target != "sm_120f" or "tma" in schedule:
            assemble(graph, target, FASTEST[target], tmp_path)


@pytest.mark.parametrize("target", ["sm_100f", "sm_120f"])
@pytest.mark.parametrize(
    ("codes", "scales", "depth"), [("f8E4M3FN", "i8", 32), ("i8", "i8", 64), ("i8", "f8E4M3FN", 128)]
)
def test_every_block_scaled_schedule_that_is_chosen(codes, scales, depth, target, tmp_path):
    def graph_of(m, n):
        g = Graph()
        operands = [g.argument([rows, 4096], codes) for rows in (m, n)]
        operands += [g.argument([-(-rows // 128), depth, 32, 16], scales) for rows in (m, n)]
        return g.text(g.op("mx_mm", operands, [m, n], "bf16"))

    for graph in by_schedule([graph_of(m, n) for m, n, _ in PRODUCTS[::2]], target).values():
        assemble(graph, target, [*FASTEST[target], "block_scale"], tmp_path)


LAYERS = {problem.name: problem for problem in [*serving.OPERATORS, *quantized.OPERATORS]}


@pytest.mark.parametrize("name", LAYERS)
def test_serving_and_quantised_layers_do_not_spill_on_blackwell(name, tmp_path):
    pytest.importorskip("raddle.torch")
    graph = LAYERS[name].mlir()
    for target in "sm_100f", "sm_120f":
        assemble(graph, target, [], tmp_path)


@pytest.mark.parametrize("target", ["sm_100f", "sm_120f"])
@pytest.mark.parametrize("kind", [Product, Fp8Product])
def test_every_alternative_of_a_dynamic_gemm(kind, target, tmp_path):
    assemble(kind(99991, 3072, 8192).mlir().replace("99991", "?"), target, FASTEST[target], tmp_path)
