"""What `torch.compile` promises beyond the values of single ops."""

import importlib
import inspect
import json
import math
import warnings

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from eager import assert_same, check, compiled, randn
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed

import raddle
from raddle import _compiler, _needs_torch
from raddle.torch import FallbackWarning


def line_of(function, offset):
    return inspect.getsourcelines(function)[1] + offset


@pytest.fixture
def texts(monkeypatch):
    """The functions that the compiler is given."""
    given, build = [], _compiler.build
    monkeypatch.setattr(
        _compiler, "build", lambda text, *args, **kwargs: given.append(text) or build(text, *args, **kwargs)
    )
    return given


def test_dynamic_sizes_compile_once(texts):
    layer = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 96))

    def function(x):
        q, k, v = layer(x).unflatten(2, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return y[:, :, 1:] / x.shape[1] ** 0.5, y[:, :, ::2].shape[2]

    check(function, *((randn(*sizes, 32),) for sizes in [(4, 7), (5, 40), (2, 19)]), dynamic=True, rtol=1e-4, atol=1e-5)
    assert len(texts) == 1


def test_a_result_may_view_a_tensor_whose_size_is_derived():
    def function(x):
        return (torch.cat([x, x[:1]]) + 1).flatten(), (x[2:] * 3).t()

    check(function, *((randn(rows, 4),) for rows in (6, 9, 12)))


def test_numbers_are_passed_by_value(texts):
    def function(x, shift, factor):
        return x * factor + shift // 3, torch.arange(4) + shift

    calls = [(randn(4), *numbers) for numbers in [(5, 0.1), (-7, -3.5e20), (2**40, 1e-30), (-(2**35), 7.25)]]
    check(function, *calls, dynamic=True)
    assert len(texts) == 1


def test_every_int64_is_passed_by_value(texts):
    x = torch.tensor([1, -2, 3])
    check(lambda x, n: torch.where(x > 0, x, n), *((x, n) for n in (5, -1, 2**63 - 1, -(2**63))), dynamic=True)
    assert len(texts) == 1


@pytest.mark.filterwarnings("ignore::raddle.torch.FallbackWarning")
def test_numbers_from_sizes_are_exact():
    def function(x):
        n = x.shape[0]
        rounded = [x + to_int(n / divisor) for to_int in (math.ceil, math.floor) for divisor in (2, -2)]
        return rounded, torch.full((2,), n * 33554434 / 2, dtype=torch.int64)

    check(function, (randn(3),), (randn(4),), dynamic=True, options={"strict": False})
    check(lambda x: torch.constant_pad_nd(x, (1, 1), x.shape[0]), (randn(3),), (randn(4),), dynamic=True)


def test_constants_of_types_that_kernels_lack_fall_back():
    def function(x):
        return torch.ones(3, dtype=torch.complex64) * x, torch.ones(3, dtype=torch.uint32).float() + x

    with pytest.warns(FallbackWarning, match="kernels have no"):
        check(function, (randn(3),), options={"strict": False})


def test_an_input_is_read_before_its_data_is_replaced():
    def function(x, y):
        old = x * 2
        x.data = y
        return old

    with pytest.warns(FallbackWarning, match="it replaces the memory of an input"):
        check(function, (randn(3), randn(3, seed=1)), options={"strict": False})


def test_strided_inputs_are_read_where_they_lie(launches):
    x = randn(12, 20)
    for view in (x.T, x[1::2, 3:15], x[0].expand(5, 20), x[:, ::3].T):
        check(lambda y: y * 2, (view,))
        assert len(launches()) == 1
    check(lambda y: y.sum(1), (x[:, :8],), (x[:7, :3],), (randn(9, 33)[:, 2:7],), dynamic=True)


def test_results_alias_as_in_eager():
    def function(x):
        y = x.T + 1
        return y, y[1:], y.T.reshape(-1), x[:, 2], x * 1, x.clone(), x.clone()

    def sharing(tensors):
        storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
        return [
            (storages.index(storage), t.storage_offset(), t.stride())
            for storage, t in zip(storages, tensors, strict=True)
        ]

    x = randn(4, 6)
    assert_same(compiled(function)(x), function(x))
    assert sharing([x, *compiled(function)(x)]) == sharing([x, *function(x)])


def test_a_value_that_is_copied_into_an_input_stays_apart():
    def function(x, y):
        doubled = y * 2
        x.copy_(doubled)
        return doubled

    x = torch.zeros(8)
    doubled = compiled(function)(x, torch.ones(8))
    x += 1
    assert (doubled.tolist(), x.tolist()) == ([2] * 8, [3] * 8)


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.filterwarnings("ignore::raddle.torch.FallbackWarning")
def test_a_cache_is_written_where_it_lies(launches, strict):
    def function(first, second, position, new):
        first.index_copy_(1, position, new)
        second[:, 5:6] = new
        position += 1
        result = first[:, :8].sum(1) + second[:, :8].sum(1)
        return result if strict else result.cummax(-1).values + 1

    caches = randn(2, 4096, 16), randn(2, 4096, 16, seed=1)
    check(function, (*caches, torch.tensor([3]), randn(2, 1, 16)), options={"strict": strict})
    assert sum(launch["unique_global_bytes"] for launch in launches()) < caches[0].nbytes / 20


def test_updates_through_views_and_of_strided_inputs():
    def function(x, y):
        x.T[1:].mul_(2)
        y.add_(x[:, :3])
        x.copy_(x.flip(1))
        return x[0]

    check(function, (randn(6, 5).T, randn(5, 9)[:, ::3]))


@pytest.mark.filterwarnings("ignore::raddle.torch.FallbackWarning")
def test_as_strided_sees_the_memory_of_an_updated_input():
    def function(x):
        x[1:] = 7
        seen = x.as_strided((3, 4), (9, 1), 10) * 2
        x[0] = 5
        return seen

    check(function, (randn(5, 9)[:, 1::3],), options={"strict": False})


@pytest.mark.filterwarnings("ignore::raddle.torch.FallbackWarning")
def test_a_later_part_reads_an_updated_cache_where_it_lies(launches):
    def function(cache, slots, new):
        cache.view(-1, 16)[slots] = new
        return cache[:, :4].cummax(-1).values + cache[:, 4:8]

    cache = randn(2, 4096, 16)
    check(function, (cache, torch.tensor([2, 4101]), randn(2, 16)), options={"strict": False})
    assert sum(launch["unique_global_bytes"] for launch in launches()) < cache.nbytes / 20


def test_updates_of_inputs_that_share_memory():
    def function(a, b):
        a.add_(b)
        b.mul_(3)

    ours, theirs = randn(5, 2, 4), randn(5, 2, 4)
    compiled(function)(*ours.unbind(1))
    function(*theirs.unbind(1))
    assert_same(ours, theirs)


def test_a_bad_index_names_the_line():
    def function(table, ids):
        return F.embedding(ids, table)

    look_up, table = compiled(function), randn(5, 8)
    with pytest.raises(raddle.Error, match=f"test_torch_backend.py:{line_of(function, 1)}:.*range"):
        look_up(table, torch.tensor([1, 5]))
    assert_same(look_up(table, torch.tensor([1, 4])), table[[1, 4]])


def unsupported(x):
    for _ in range(2):
        x = (x.T * 2).cummax(-1).values + 1
    return x


def test_a_missing_op_runs_in_pytorch_with_one_warning(launches):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", FallbackWarning)
        check(unsupported, (randn(4, 6),), (randn(5, 7),), options={"strict": False})
    [warning] = [warning for warning in caught if warning.category is FallbackWarning]
    assert (warning.filename, warning.lineno) == (__file__, line_of(unsupported, 2))
    assert "aten.cummax runs in PyTorch" in str(warning.message)
    assert len(launches()) == 2 * 3


def test_strict_makes_that_an_error():
    with pytest.raises(
        BackendCompilerFailed, match=f"backend.py:{line_of(unsupported, 2)}: Raddle cannot compile aten.cummax"
    ):
        compiled(unsupported)(randn(4, 6))


def test_sizes_from_the_data_and_other_types_fall_back():
    def function(x):
        chosen = x[x > 0] * 2
        return chosen + chosen.shape[0], (x.double() + 1e-12).erf().float() * x, x * x.argmax().item()

    with pytest.warns(FallbackWarning) as caught:
        check(function, (randn(20),), (randn(20, seed=1),), options={"strict": False})
    assert any("kernels have no torch.float64" in str(warning.message) for warning in caught)


def test_what_the_compiler_refuses_falls_back_too():
    def function(x, scale):
        return raddle.ops.fp8_rowwise_mm(x, x, scale, scale)

    arguments = randn(16, 32, dtype=torch.float8_e4m3fn), randn(16)
    with pytest.warns(FallbackWarning, match="needs fp8 tensor cores"):
        check(function, arguments, options={"strict": False, "target": "sm_80"})
    with pytest.raises(BackendCompilerFailed, match=f"backend.py:{line_of(function, 1)}:.*needs fp8 tensor cores"):
        check(function, arguments, options={"target": "sm_80"})


def test_a_report_of_pytorchs_own_layers_names_them_and_the_call(tmp_path):
    compiled(nn.Sequential(nn.Linear(8, 16), nn.Tanh()), report_dir=tmp_path)(randn(3, 8))
    ops = json.loads(next(tmp_path.glob("*.json")).read_text())["ops"]
    assert {op["source"]["name"] for op in ops} == {"0", "1"}
    assert all(op["source"]["file"].endswith("test_torch_backend.py") for op in ops)


def test_an_untested_pytorch_gets_a_warning(monkeypatch):
    monkeypatch.setattr(torch, "__version__", f"{_needs_torch.NEWEST}.9+cu130")
    with warnings.catch_warnings(action="error"):
        importlib.reload(_needs_torch)
    monkeypatch.setattr(torch, "__version__", "2.100.0a0")
    with pytest.warns(UserWarning, match=r"is tested with PyTorch .* but this is 2\.100"):
        importlib.reload(_needs_torch)


def test_gradients_fall_back():
    def function(x):
        return (x * x).sum()

    x = randn(5).requires_grad_()
    torch.compiler.reset()
    with pytest.warns(FallbackWarning, match=f"backend.py:{line_of(function, 1)}: .*it needs gradients"):
        torch.compile(function, backend="raddle")(x).backward()
    assert_same(x.grad, 2 * x)
    torch.compiler.reset()
    with pytest.raises(BackendCompilerFailed, match="it needs gradients"):
        torch.compile(function, backend="raddle", options={"strict": True})(x)


def test_inference_mode_and_autocast():
    layer = nn.Linear(16, 16)

    def function(x):
        return F.scaled_dot_product_attention(layer(x), x, x).softmax(-1)

    with torch.inference_mode(), torch.autocast("cpu"):
        check(function, (randn(1, 2, 5, 16),), rtol=2e-2, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"), [({"fast": True}, "no option 'fast'"), ({"target": "sm_70"}, "unknown target 'sm_70'")]
)
def test_bad_options(options, message):
    with pytest.raises(BackendCompilerFailed, match=message):
        compiled(torch.sin, **options)(randn(3))


def block(x, qkv, projection, up, down, reduce):
    q, k, v = torch.einsum("td,hnwd->nhtw", F.rms_norm(x, [32]), qkv)[:, None]
    x = x + reduce(F.scaled_dot_product_attention(q, k, v, is_causal=True)[0].transpose(0, 1).flatten(1) @ projection)
    return x + reduce(F.gelu(F.linear(F.rms_norm(x, [32]), up)) @ down)


def run_rank(rank, folder):
    def all_reduce(x):
        dist.all_reduce(x)
        return x

    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    x, weights = randn(7, 32), [randn(4, 3, 8, 32) / 4, randn(32, 32) / 4, randn(64, 32) / 4, randn(64, 32, seed=1) / 4]
    got = compiled(block)(x, *(weight.chunk(2)[rank] for weight in weights), all_reduce)
    assert_same(got, block(x, *weights, lambda whole: whole), rtol=1e-4, atol=1e-4)
    dist.destroy_process_group()


def test_a_tensor_parallel_block(launches, monkeypatch, tmp_path):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(run_rank, (tmp_path,), nprocs=2)
    assert sum(launch["kernel"].startswith("attention") for launch in launches()) == 2


UPDATES = {
    "slices": "cache[:1, :, :, start : start + 2] = new",
    "layer": "cache[1, 0].index_copy_(1, positions, new)",
    "subscripts": "cache[1, 1, :, positions] = new",
    "keys and values": "cache[0, 0, :, positions], cache[0, 1, :, start : start + 2] = new, -new",
    "pages": "cache.view(-1, 16)[positions] = new[0]",
    "transposed": "cache.transpose(2, 3)[0, 0, positions] = new.transpose(0, 1)",
    "sum": "cache[1, :, :, start : start + 2] += new",
}


@pytest.mark.parametrize("update", UPDATES)
def test_a_cache_is_written_through_views_without_a_copy(launches, update):
    scope = {}
    exec(f"def step(cache, start, positions, new):\n {UPDATES[update]}\n return cache[..., :8, :].sum(3)", scope)
    cache = randn(2, 2, 3, 2048, 16)
    calls = [(cache, start, torch.tensor([6, start - 1]), randn(3, 2, 16)) for start in (3, 5)]
    check(scope["step"], *calls)
    assert sum(launch["unique_global_bytes"] for launch in launches()) < cache.nbytes / 10


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_only_a_result_in_f32_pays_for_the_exact_exponential(texts, dtype):
    check(lambda x: (F.silu(x), x.log_softmax(0)), (randn(40, dtype=dtype),))
    exponentials = [line for line in texts[0].splitlines() if "math.exp" in line]
    assert ["afn" in line for line in exponentials] == [dtype != torch.float32] * 2
