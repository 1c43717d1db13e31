"""What may differ between the calls of one compiled function, though Dynamo has no guard for it."""

import math
import warnings
from contextlib import contextmanager

import pytest
import torch
import torch.nn.functional as F
from eager import assert_same, check, compiled, randn
from torch.autograd import forward_ad

from raddle.torch import FallbackWarning, UnsupportedError, _dynamo

pytestmark = pytest.mark.usefixtures("inference")


def update_then_read(total, other):
    total.mul_(3)
    return total - other.flip(0)


#: Two tensors of [4, 3] from one of [8, 6].
PLACEMENTS = {
    "apart": lambda x: (x[:4, :3], x.clone()[4:, :3]),
    "interleaved": lambda x: (x[:4, :3], x[:4, 3:]),
    "overlapping": lambda x: (x[:4, :3], x[2:6, 1:4]),
    "overlapping elsewhere": lambda x: (x[3:7, 2:5], x[:4, :3]),
    "other storage": lambda x: (x[:4, :3], torch.from_numpy(x.numpy())[1:5, :3]),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("first", ["apart", "interleaved", "overlapping"])
def test_overlap_is_judged_at_every_call(first, dynamic, launches):
    function = compiled(update_then_read, strict=False, dynamic=dynamic)
    for name in [first, *PLACEMENTS]:
        ours, theirs = randn(8, 6), randn(8, 6)
        with warnings.catch_warnings(action="ignore", category=FallbackWarning):
            got = function(*PLACEMENTS[name](ours))
        assert_same((got, ours), (update_then_read(*PLACEMENTS[name](theirs)), theirs))
        assert bool(launches()) == (name in ("apart", "interleaved"))


def test_strict_refuses_overlap_before_it_changes_anything():
    function, x = compiled(update_then_read), randn(8, 6)
    with pytest.raises(UnsupportedError, match=r"calls.py:\d+: .* shares elements with another"):
        function(*PLACEMENTS["overlapping"](x))
    assert_same(x, randn(8, 6))


@pytest.mark.filterwarnings("ignore::raddle.torch.FallbackWarning")
def test_overlap_is_seen_across_parts_types_and_changes_of_shape():
    def function(x, bits):
        torch.ops.aten.t_(x).neg_()
        return x.cummax(-1).values + 1, bits + 1

    under_test, ours, theirs = compiled(function, strict=False), randn(3, 3), randn(3, 3)
    under_test(randn(3, 3), torch.zeros(3, 3, dtype=torch.int32))
    assert_same(under_test(ours, ours.view(torch.int32)), function(theirs, theirs.view(torch.int32)))


def test_a_view_is_of_its_own_input_though_the_first_ones_shared_memory():
    function, shared, x, y = compiled(lambda a, b: (a[1:], b + 1)), randn(2, 5), randn(5), randn(5, seed=1)
    function(*shared)
    view, _ = function(x, y)
    assert view.data_ptr() == x[1:].data_ptr()


def test_a_diagonal_is_filled_wherever_its_tensor_starts():
    def function(x):
        x.view(6, 2).fill_diagonal_(1.0, wrap=True)
        x.view(3, 4).fill_diagonal_(2.0)
        return (x[:8] * 2).view(2, 2, 2).fill_diagonal_(3.0)

    memory = randn(30)
    check(function, *((memory[start : start + 12],) for start in (0, 9, 4)))


def test_tangents_are_kept_or_refused(launches):
    def function(x):
        return x.sin() * 2

    x, direction = randn(6), randn(6, seed=1)
    for strict in (False, True):
        under_test = compiled(function, strict=strict)
        under_test(x)
        launches()
        with forward_ad.dual_level():
            assert_same(under_test(x), function(x))
            assert launches()
            with pytest.raises(UnsupportedError) if strict else pytest.warns(FallbackWarning, match="tangents"):
                result = under_test(forward_ad.make_dual(x, direction))
                assert_same(forward_ad.unpack_dual(result).tangent, 2 * x.cos() * direction)


def test_convolutions_follow_their_own_tf32_switch(launches, request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high")
    convolve = compiled(lambda x, weight: F.conv1d(x, weight))
    for allowed in (True, False, True):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed):
            convolve(randn(1, 16, 20), randn(16, 16, 3))
        assert any(launch["tensor_flops"] for launch in launches()) == allowed


def test_arithmetic_on_floats_that_change_is_compiled_once():
    def function(x, a, b, n):
        step = x * (a - b) + (2 * a + 1) / (b * b) - x / (3 - a), x * (a * n), x * (1 - b) ** 0.5, x / math.sqrt(a * a)
        return step, x > a - 1, x.long() <= b, x.add(a, alpha=3), torch.rsub(x, a, alpha=2), x.half() * -b

    with torch._dynamo.config.patch(recompile_limit=2):
        check(function, *((randn(5), a, a / 3, n) for n, a in enumerate([0.9, 0.7, 2.5, -1.25], 2)))


def test_a_float_may_be_a_result():
    check(lambda x, a: (x * a, 1 - a), *((randn(5), a) for a in (0.9, 0.7, 2.5)))


def scale_by_length(x, word):
    return x * len(word)


def test_the_recompile_limit_is_not_passed_in_silence(launches):
    x = randn(3)
    with torch._dynamo.config.patch(recompile_limit=2):
        strict = compiled(scale_by_length, fullgraph=False)
        strict(x, "aa"), strict(x, "bbb")
        for _ in range(2):
            with pytest.raises(UnsupportedError, match=r"calls.py:\d+: .*recompile_limit, which is 2"):
                strict(x, "cccc")
        assert_same(strict(x, "aa"), x * 2)
        assert len(launches()) == 3

        lenient = compiled(scale_by_length, fullgraph=False, strict=False)
        lenient(x, "aa"), lenient(x, "bbb")
        with pytest.warns(FallbackWarning, match="recompile_limit"):
            assert_same(lenient(x, "cccc"), x * 4)


def test_other_back_ends_keep_dynamos_limit():
    compiled(torch.sin)(randn(3))
    graphs = []
    other = torch.compile(scale_by_length, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    for length in range(2, 12):
        other(randn(3), "a" * length)
    assert len(graphs) == 8


def test_work_goes_to_the_stream_that_the_function_chooses(monkeypatch):
    side, steps = torch.Stream("cpu"), []

    @contextmanager
    def entering(index):
        steps.append("enter")
        yield
        steps.append("leave")

    @torch.library.custom_op("test::note", mutates_args=())
    def note(x: torch.Tensor, name: str) -> torch.Tensor:
        steps.append(name)
        return x + 1

    def function(x):
        with side:
            x = note(x, "side")
        return note(x, "main")

    note.register_fake(lambda x, name: torch.empty_like(x))
    monkeypatch.setattr(_dynamo, "get_external_object_by_index", entering)
    with pytest.warns(FallbackWarning, match="it uses streams"):
        assert compiled(function, strict=False)(torch.zeros(())) == 2
    assert steps[-4:] == ["enter", "side", "leave", "main"]
