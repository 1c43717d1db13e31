"""Which problems each stage takes, in a full run and in a rehearsal, and what their speed is held to."""

from dataclasses import dataclass, replace

from bench.driver import TIMED_TARGETS
from bench.gpu.results import COPY, FASTEST
from bench.problems.catalogue import MODELS, PROBLEMS, Timed
from bench.problems.kernels import Attention, Fp8Product, Kernel, Product, Rows, SparseLinear
from bench.problems.networks import Model, Operator
from bench.problems.quantized import WEIGHT_ONLY


@dataclass(frozen=True)
class Selection:
    speed: list[Timed]
    #: These also run with each schedule that tuning would try first.
    schedules: list[Kernel]
    tuning: list[Kernel]
    end_to_end: list[Model]
    #: The targets of `schedules`.
    swept_targets: list[str]


_SWEPT_SHAPES = [(4096, 4096, 4096), (2048, 14336, 4096), (16, 14336, 4096)]
FULL = Selection(
    speed=[problem for problem in PROBLEMS if isinstance(problem, Timed)],
    schedules=[
        *(kind(*shape) for kind in (Product, Fp8Product) for shape in _SWEPT_SHAPES),
        *(Attention(4, 2048 // d, 2048 // d, 4096, 4096, d, causal) for d in (64, 128) for causal in (False, True)),
        *(Attention(1, 32, 8, tokens, 32768, 128) for tokens in (1, 16)),
        *(SparseLinear(2048, 4096, block, 0.9) for block in (16, 64)),
        Rows("softmax", 16384, 4096),
        Rows("layer_norm", 4096, 16384),
        Rows("softmax", 512, 131072),
        Rows("sum", 8192, 8192, dim=0),
    ],
    tuning=[Product(1024, 768, 768)],
    end_to_end=[model for model in MODELS if not model.fp8],
    swept_targets=TIMED_TARGETS,
)

_SOFTMAX = Rows("softmax", 8, 256)
_LLAMA = Model("llama", 1, 128, 256, heads=2, key_heads=1, vocabulary=64, context=32, decodes=True)
REHEARSAL = Selection(
    speed=[
        Product(130, 72, 136, bias_silu=True),
        Product(64, 64, 64, "tn", "f32"),
        Fp8Product(16, 64, 256),
        Attention(1, 4, 2, 130, 130, 64, causal=True),
        Attention(1, 2, 1, 256, 256, 64, causal=True, window=100),
        Attention(1, 4, 2, 4, 300, 64),
        SparseLinear(64, 128, 32, 0.5),
        *(replace(_SOFTMAX, op=op) for op in ("softmax", "layer_norm", "sum", "argmax")),
        Model("gpt2", 1, 128, 256, heads=2, key_heads=2, vocabulary=101, context=32, fp8=True),
        _LLAMA,
        *(replace(problem, scale=4) for problem in PROBLEMS if isinstance(problem, Operator)),
    ],
    schedules=[_SOFTMAX],
    tuning=[_SOFTMAX],
    end_to_end=[_LLAMA],
    swept_targets=TIMED_TARGETS[:1],
)

BY_NAME = {problem.name: problem for problem in FULL.speed + REHEARSAL.speed}


@dataclass(frozen=True)
class Goal:
    family: str
    #: Raddle's speed over that of `against`, which is a peer's name, FASTEST or COPY.
    factor: float
    against: str


def goal_of(problem: Timed) -> Goal:
    match problem:
        case Product(bias_silu=True):
            return Goal("fused epilogues", 1.15, "torch.compile")
        case Product():
            return Goal("products", 1, "cuBLAS")
        case Fp8Product():
            return Goal("fp8 products", 1, "_scaled_mm")
        case Attention() if problem.queries <= 16:
            return Goal("decoding", 0.7, COPY)
        case Attention():
            return Goal("attention", 1, FASTEST)
        case SparseLinear():
            return Goal("block-sparse", 1.5, "bsr_dense_addmm")
        case Rows(op="transpose"):
            return Goal("transposes", 1, FASTEST)
        case Rows():
            return Goal("reductions", 0.9, COPY)
        case Model():
            return Goal("whole models", 1.2, "torch.compile")
        case Operator(family="paged decoding" | "fp8 caches" | "MLA"):
            return Goal(problem.family, 0.85, COPY)
        case Operator(family="int4") if problem.arguments[0].shape[0] <= 16:
            return Goal("int4 decoding", 0.75, COPY)
        case Operator() if problem.family in WEIGHT_ONLY:
            return Goal("quantised weights", 1, FASTEST)
        case Operator():
            return Goal(problem.family, 1, FASTEST)
