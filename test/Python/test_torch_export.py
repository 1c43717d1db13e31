import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from eager import assert_same, randn
from harness import run
from torch import nn
from torch.export import Dim

import raddle
from bench.problems.pretrained import MODELS
from raddle.torch import Trace, UnsupportedError, export, export_functions, to_mlir

pytestmark = pytest.mark.usefixtures("inference")

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.qkv, self.head = nn.Embedding(500, 32), nn.Linear(32, 96), nn.Linear(32, 500, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("keys", torch.zeros(2, 64, 16))
        self.register_buffer("values", torch.zeros(2, 64, 16))

    def forward(self, ids, positions):
        q, k, v = self.qkv(self.embedding(ids)).unflatten(1, (3, 2, 16)).permute(1, 2, 0, 3)
        self.keys[:, positions], self.values[:, positions] = k, v
        y = F.scaled_dot_product_attention(q, self.keys, self.values, torch.arange(64) <= positions[:, None])
        return self.head(y.transpose(0, 1).flatten(1)[-1])


def test_an_exported_file_runs_without_python(tmp_path):
    model, path = nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.LayerNorm(24)).eval(), tmp_path / "model.rdl"
    export(model, (randn(4, 16),), ({0: Dim("batch", max=100)},), target="sm_80").save(path)
    np.save(tmp_path / "x.npy", randn(37, 16))
    command = ["raddle-run", path, "--check", "--device=sim"]
    subprocess.run([*command, f"--input={tmp_path}/x.npy", f"--output={tmp_path}/y.npy"], check=True)
    assert_same(torch.from_numpy(np.load(tmp_path / "y.npy")), model(randn(37, 16)), **CLOSE)

    program = raddle.load(path, device="sim")
    assert_same(program(randn(1, 16)), model(randn(1, 16)), **CLOSE)
    with pytest.raises(raddle.Error, match="at most 100, but it is 101"):
        program(randn(101, 16))


def test_relations_between_sizes_are_checked():
    def function(x, y):
        return x.view(-1, 2).sum(1), y[1:] * y.shape[0]

    n = Dim("n")
    program = export(function, (randn(8), randn(5)), ({0: 2 * n}, {0: n + 1}))
    assert_same(program(randn(14), randn(8)), function(randn(14), randn(8)))
    for sizes in ((14, 9), (15, 8)):
        with pytest.raises(raddle.Error, match=r"test_torch_export\.py:.*(needs a size|counts must agree)"):
            program(*map(randn, sizes))


@pytest.mark.parametrize(
    ("holds", "good", "bad"),
    [
        (lambda m, n: m % 2 == 0, (6, 9), (5, 3)),
        (lambda m, n: m > n, (7, 6), (6, 6)),
        (lambda m, n: m != 5, (6, 3), (5, 3)),
        (lambda m, n: (m == 4) | (n > m), (2, 3), (3, 3)),
    ],
)
def test_a_call_checks_which_way_a_branch_on_sizes_goes(holds, good, bad):
    def function(x, y):
        return x + 1 if holds(x.shape[0], y.shape[0]) else x - 1

    program = export(function, (randn(4), randn(3)), [{0: Dim.DYNAMIC}] * 2)
    assert_same(program(*map(randn, good)), randn(good[0]) + 1)
    with pytest.raises(raddle.Error, match=f"test_torch_export.py:{function.__code__.co_firstlineno + 1}:"):
        program(*map(randn, bad))


@pytest.mark.parametrize(
    ("holds", "bad"),
    [
        (lambda n: n > 1, 1),
        (lambda n: n != 1, 1),
        (lambda n: n, 0),
        (lambda n: not n == 0, 0),  # noqa: SIM201
        (lambda n: (n,) != (1,), 1),
        (lambda n: 3 * n >= 4, 1),
        (lambda n: n > 1.5, 1),
        (lambda n: n > 0.0, 0),
        (lambda n: max(n, 1) == n, 0),
        (lambda n: n / 4 > 0.3, 1),
        (lambda n: n * 0.5 > 0.1, 0),
        (lambda n: n // 2, 1),
        (lambda n: int(min(n, 2)) == 2, 1),
    ],
)
def test_a_call_checks_a_branch_that_tracing_takes_for_granted(holds, bad):
    program = export(lambda x: x + 1 if holds(x.shape[0]) else x - 1, (randn(4),), ({0: Dim("n")},))
    for good in (1 - bad, 2) if holds(1 - bad) else (2,):
        assert_same(program(randn(good)), randn(good) + 1)
    with pytest.raises(raddle.Error, match=r"test_torch_export\.py:.*needs a size"):
        program(randn(bad))


def bumped(copy, original):
    copy += 1
    return original * 2


@pytest.mark.parametrize(
    ("function", "refused"),
    [
        (lambda x: x / x[:2].shape[0], {1}),
        (lambda x: x + (x.shape[0] - 2) % 3, {1}),
        (lambda x: x + x.squeeze().ndim, {1}),
        (lambda x: x + x.mT.transpose(0, 1).is_contiguous(), set()),
        (lambda x: x + x.transpose(0, 1).is_contiguous(), {1}),
        (lambda x: x + x.is_same_size(torch.empty(3, 2, 5)), {3}),
        (lambda x: x + torch.is_same_size(x, torch.empty(1, 2, 5)), {1}),
        # A copy that size 1 spares matters only if the original or the copy changes, and the other is read.
        (lambda x: bumped((y := x * 2).transpose(0, 1).contiguous(), y), {1}),
        (lambda x: bumped(y := x * 2, y.transpose(0, 1).reshape(-1, 5)), {1}),
        (lambda x: bumped((y := x * 2).mT.flatten(1), y), set()),
        (lambda x: (x * 2).transpose(0, 1).flatten().relu_(), set()),
        # Here PyTorch compares sizes only for its strides.
        (lambda x: x[::2].transpose(0, 1).clone() + x[1:].sum(), set()),
        (lambda x: F.pad(x, (1, 1), mode="circular"), set()),
    ],
)
def test_a_call_is_refused_just_where_the_trace_does_not_hold(function, refused):
    program = export(function, (randn(6, 2, 5),), ({0: Dim.DYNAMIC},))
    for size in (1, 2, 3):
        x = randn(size, 2, 5)
        if size in refused:
            with pytest.raises(raddle.Error, match="needs a size"):
                program(x)
        else:
            assert_same(program(x), function(x), **CLOSE)


def test_a_branch_typed_at_a_prompt_is_checked():
    program = export(eval("lambda x: x + 1 if x.shape[0] > 1 else x - 1"), (randn(4),), ({0: Dim("n")},))
    with pytest.raises(raddle.Error, match="needs a size"):
        program(randn(1))


@pytest.mark.parametrize("second", [Dim("n"), Dim.STATIC])
def test_a_compared_size_may_turn_out_to_be_another(second):
    def function(x, y):
        return x + y if x.shape[0] > 0 and y.shape[0] > 0 else x

    program = export(function, (randn(4), randn(4)), ({0: Dim.AUTO if second is Dim.STATIC else second}, {0: second}))
    assert_same(program(randn(4), randn(4)), 2 * randn(4))


@pytest.mark.parametrize("size", [0, 1, 3])
@pytest.mark.parametrize("pick", [min, max])
def test_a_size_below_two_is_clamped_as_in_python(pick, size):
    def function(x):
        return x + __builtins__[pick.__name__](x.shape[0], 2)

    assert_same(export(function, (randn(4),), ({0: Dim("n")},))(randn(size)), function(randn(size)))


class Running(torch.nn.Module):
    def __init__(self, reads):
        super().__init__()
        self.reads, self.sums = reads, [torch.ones(4)]

    def forward(self, x):
        self.sums = [x + self.sums[0] if self.reads else x + 1]
        return self.sums[0]


def test_a_plain_attribute_cannot_carry_state_by_assignment():
    with pytest.raises(raddle.torch.UnsupportedError, match=r"reads 0\.sums and assigns to it"):
        export(torch.nn.Sequential(Running(reads=True)), (randn(4),))
    model = Running(reads=True)
    with pytest.raises(raddle.torch.UnsupportedError, match="reads sums and assigns to it"):
        export(model.forward, (randn(4),))
    assert_same(model.sums, [torch.ones(4)])
    assert_same(export(Running(reads=False), (randn(4),))(randn(4)), randn(4) + 1)


def test_a_list_of_parameters_is_no_state():
    model, x = nn.GRU(4, 4), randn(2, 1, 4)
    assert_same(export(model, (x,))(x), model(x), **CLOSE)


def test_a_call_checks_where_a_slice_ends_but_not_what_only_chose_strides():
    def function(x, y):
        return x[:, ::2] * 2, x[:, : y.shape[0]] * 2

    program = export(function, (randn(3, 4), randn(6)), ({0: Dim.AUTO, 1: Dim.AUTO}, {0: Dim.AUTO}))
    for shape in ((1, 2), (2, 3)):
        assert_same(program(randn(*shape), randn(5)), function(randn(*shape), randn(5)))
    with pytest.raises(raddle.Error, match=r"test_torch_export\.py:.*needs a size"):
        program(randn(3, 7), randn(5))


@pytest.mark.parametrize("dims", [(), (0,), ((-2, 1),)])
def test_a_dynamic_size_that_squeeze_would_drop_is_refused(dims):
    program = export(lambda x: x.squeeze(*dims).sum(0), (randn(4, 3),), ({0: Dim("n")},))
    for rows in (0, 2):
        assert_same(program(randn(rows, 3)), randn(rows, 3).sum(0))
    with pytest.raises(raddle.Error, match=r"test_torch_export\.py:.*needs a size"):
        program(randn(1, 3))


def test_a_minimum_of_two_is_checked():
    program = export(lambda x: x + 1 if x.shape[0] > 1 else x - 1, (randn(4),), ({0: Dim("n", min=2)},))
    with pytest.raises(raddle.Error, match="at least 2, but it is 1"):
        program(randn(1))


def test_an_example_may_be_passed_twice_or_be_a_weight():
    layer, x = nn.MultiheadAttention(8, 2, batch_first=True).eval(), randn(2, 5, 8)
    shapes = torch.export.ShapesCollection()
    shapes[x] = {0: Dim("batch"), 1: Dim("tokens")}
    program = export(layer, (x, x, x), shapes)
    for sizes in ((1, 1), (3, 4)):
        arguments = [randn(*sizes, 8, seed=seed) for seed in range(3)]
        assert_same(program(*arguments), layer(*arguments), **CLOSE)

    weight = randn(4)
    assert_same(export(lambda y: y - 2 * weight, (weight,))(torch.ones(4)), 1 - 2 * weight)


def test_changes_that_a_program_cannot_make_are_refused():
    with pytest.raises(UnsupportedError, match="a change to the shape of an input"):
        export(lambda x: x.t_() + 1, (randn(2, 3),))

    cache = torch.zeros(2, 4)
    row, args = cache[0], (randn(4),)
    with pytest.raises(UnsupportedError, match="shares memory with another tensor that changes"):
        export_functions({"write": Trace(lambda x: cache.add_(x) * 2, args), "read": Trace(lambda x: row + x, args)})


def test_prefill_and_decode_share_weights_and_a_cache(tmp_path):
    model, tokens = Decoder(), Dim("tokens", max=64)
    prompt, first = (torch.tensor([7, 99, 3, 250, 11]), torch.arange(5)), (torch.tensor([1]), torch.tensor([0]))
    traces = {
        "prefill": Trace(model, (torch.arange(3), torch.arange(3)), ({0: tokens}, {0: tokens})),
        "decode": Trace(model, first),
    }
    export_functions(traces, target="sm_90a").save(tmp_path / "decoder.rdl")
    assert not model.keys.any()
    assert (tmp_path / "decoder.rdl").read_bytes().count(model.head.weight.numpy().tobytes()) == 1

    program, cache = raddle.load(tmp_path / "decoder.rdl", device="sim"), torch.zeros(2, 2, 64, 16).unbind()
    name, step = "prefill", prompt
    for position in range(5, 8):
        logits, *written = program[name](*step, *cache)
        assert all(a is b for a, b in zip(written, cache, strict=True))
        assert_same((logits, cache), (model(*step), (model.keys, model.values)), **CLOSE)
        name, step = "decode", (logits.argmax()[None], torch.tensor([position]))


def test_a_cache_that_a_function_closes_over_is_the_callers():
    from transformers import StaticCache

    model, _ = MODELS["llama"].make()
    cache = StaticCache(config=model.config, max_cache_len=16)
    cache.early_initialization(1, 2, 16, torch.float32, torch.device("cpu"))

    def step(ids):
        return model(input_ids=ids, past_key_values=cache).logits

    program = export(step, (torch.tensor([[5]]),))
    state = program.initial_state(like=torch.empty(0))
    for token in (5, 17, 90):
        assert_same(program(torch.tensor([[token]]), *state)[0], step(torch.tensor([[token]])), **CLOSE)


def test_an_artifact_holds_the_first_value_of_what_changes(tmp_path):
    values = [randn(64, 65).t(), torch.full((1 << 20,), -0.0), torch.full((3,), 7.0).bfloat16(), torch.zeros(0, 2)]
    values += [torch.tensor(5), torch.tensor([True, False]), torch.ones(9, dtype=torch.bool), torch.tensor([0.0, -0.0])]

    def update(x):
        for value in values:
            value.copy_(value * x.to(value.dtype))
        return x * 2

    trace = Trace(update, (randn(),))
    export_functions({"first": trace, "second": trace}).save(tmp_path / "state.rdl")
    data = (tmp_path / "state.rdl").read_bytes()
    assert len(data) < 1 << 20 and data.count(values[0].contiguous().numpy().tobytes()) == 1
    state = raddle.load(tmp_path / "state.rdl", device="sim")["second"].initial_state(like=values[0])
    assert_same(state, values, rtol=0, atol=0)
    assert state[1].signbit().all() and state[-1].signbit().tolist() == [False, True]


def test_bytes_are_unsigned():
    image = torch.arange(256).to(torch.uint8)
    for function in (
        lambda x: x / 255,
        lambda x: ((x + 200) // 7).int() + (x > 127) + x.max().long() + x.sum() + (x >> 1) + x.flip(0).argmax(),
        lambda x: torch.arange(256.0)[x.long()] + x.clamp(100, 200) + x % 9,
    ):
        assert_same(export(function, (image,))(image), function(image))

    def halve(x, out):
        out.copy_(x // 2 + 100)

    assert_same(export(halve, (image, image))(image, torch.empty_like(image)), image // 2 + 100)
    with pytest.raises(UnsupportedError, match=r"uint8 result.*copy the bytes into an argument"):
        export(lambda x: x // 2, (image,))
    with pytest.raises(raddle.Error, match="read as signed"):
        export(lambda x: x / 255, (image.to(torch.int8),))(image)


def test_mlir_holds_the_weights_and_the_flops():
    model, x = nn.Sequential(nn.Conv2d(4, 8, 3, groups=2), nn.ReLU(), nn.Linear(5, 3)), randn(2, 4, 7, 7)
    text = to_mlir(model, (x,))
    assert_same(torch.from_numpy(run(text, x.numpy())[0]), model(x), **CLOSE)
    with torch.utils.flop_counter.FlopCounterMode(display=False) as counter:
        model(x)
    assert raddle.count_flops(text).total == counter.get_total_flops()
    bare = to_mlir(model.to("meta"), (x.to("meta"),), weights=False)
    assert "dense_resource" not in bare and raddle.count_flops(bare).total == counter.get_total_flops()


def test_a_report_needs_no_weights_but_a_program_does():
    model, x = nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Linear(5, 3)), randn(2, 8, 7, 7)
    real = str(raddle.torch.report(model, (x,), target="sm_80"))
    model, x = model.to("meta"), x.to("meta")
    assert str(raddle.torch.report(model, (x,), target="sm_80")) == real
    with pytest.raises(UnsupportedError, match=r"0\.weight is on the meta device"):
        export(model, (x,))


def test_a_weight_may_be_a_tensor_subclass():
    class Scaled(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        def __new__(cls, codes, scale):
            self = torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=scale.dtype, device=scale.device)
            self.codes, self.scale = codes, scale
            return self

        def __repr__(self):
            return "Scaled"

        def __tensor_flatten__(self):
            return ["codes", "scale"], None

        @staticmethod
        def __tensor_unflatten__(parts, *_):
            return Scaled(**parts)

        @classmethod
        def __torch_dispatch__(cls, op, types, args, kwargs):
            if op is torch.ops.aten.detach.default:
                return Scaled(args[0].codes, args[0].scale)
            return op(*(x.codes * x.scale if isinstance(x, Scaled) else x for x in args), **kwargs or {})

    layer, x = nn.Linear(16, 8), randn(3, 16)
    layer.weight = nn.Parameter(Scaled((randn(8, 16) * 20).to(torch.int8), randn(8, 1) / 20), requires_grad=False)
    assert_same(export(layer, (x,))(x), layer(x), **CLOSE)


def test_a_missing_op_is_an_error_at_the_users_line():
    class Sorter(nn.Module):
        def forward(self, x):
            return x.cummax(-1).values

    line = Sorter.forward.__code__.co_firstlineno + 1
    with pytest.raises(UnsupportedError, match=f"export.py:{line}: Raddle cannot compile aten.cummax"):
        export(Sorter(), (randn(5),))


def test_arguments_and_results_have_the_names_of_the_model():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4))

        def forward(self, x, pair, count, *rest, scale, shift):
            self.total += x
            return {"total": x * scale + shift * count, "none": None, "parts": (pair[0] - pair[1], rest[0] + 1)}

    x, a, b, c, scale, shift = (randn(4, seed=seed) for seed in range(6))
    program = export(Model(), (x, [a, b], 3, c), kwargs={"shift": shift, "scale": scale})
    function = program["main"]
    assert [each.name for each in function.arguments] == ["x", "pair.0", "pair.1", "rest.0", "shift", "scale", "total"]
    assert [each.name for each in function.results] == ["total_", "parts.0", "parts.1", "total"]
    got = program(x, a, b, c, total=torch.ones(4), scale=scale, shift=shift)
    assert_same(got, (x * scale + shift * 3, a - b, c + 1, x + 1))
    with pytest.raises(
        raddle.Error, match=r"still needs the arguments \['scale', 'total'\], but the call names \['sum'"
    ):
        program(x, a, b, c, shift, sum=x, scale=scale)
    assert [each.name for each in export(torch.nn.ReLU(), (x,))["main"].results] == ["result"]
