"""Convolution and pooling, against PyTorch in f64."""

import re

import numpy as np
import pytest
import torch
from graphs import Graph, array, kernels
from harness import check, optimize, random

NAMES = {"stride": "steps", "dilation": "dilations", "padding": "padding", "output_padding": "output_padding"}


def expect(x, w, transposed=False, **options):
    function = getattr(torch.nn.functional, f"conv{'_transpose' * transposed}{x.ndim - 2}d")
    return function(*(torch.from_numpy(a.astype(np.float64)) for a in (x, w)), **options).numpy()


def conv(g, x, w, shape, element=None, transposed=False, groups=1, **options):
    attributes = [f"{NAMES[name]} = {array(value)}" for name, value in options.items()]
    attributes += [f"groups = {groups}"] + ["transposed"] * transposed
    return g.op("conv", [x, w], shape, element, ", ".join(attributes))


CASES = {
    "3x3": ((2, 16, 9, 7), (24, 16, 3, 3), {"padding": [1, 1]}),
    "1x1 with steps": ((1, 32, 8, 8), (16, 32, 1, 1), {"stride": [2, 2]}),
    "stem": ((1, 3, 17, 16), (8, 3, 7, 7), {"stride": [2, 2], "padding": [3, 3]}),
    "patches": ((2, 3, 16, 24), (20, 3, 8, 8), {"stride": [8, 8]}),
    "1-D": ((1, 16, 50), (9, 16, 3), {"padding": [2], "dilation": [2]}),
    "groups": ((2, 12, 6, 5), (8, 6, 2, 3), {"groups": 2, "padding": [0, 1], "dilation": [2, 1]}),
    "3-D": ((1, 8, 3, 4, 5), (4, 8, 2, 2, 2), {"stride": [1, 2, 1]}),
    "depthwise": ((2, 5, 9, 11), (10, 1, 3, 3), {"groups": 5, "padding": [1, 1], "stride": [2, 1]}),
    "transposed": (
        (1, 8, 4, 5),
        (8, 3, 3, 2),
        {"transposed": True, "groups": 2, "stride": [2, 3], "padding": [1, 2], "output_padding": [1, 0]},
    ),
}


@pytest.mark.parametrize(
    ("case", "element", "dynamic", "target"),
    [
        *[(case, "f16", False, "sm_80") for case in CASES],
        *[(case, "bf16", False, "sm_90a") for case in ("3x3", "1-D", "patches")],
        *[(case, "f32", True, "sm_89") for case in ("stem", "groups", "depthwise", "transposed")],
    ],
)
def test_convolutions(case, element, dynamic, target):
    input_shape, weight_shape, options = CASES[case]
    x, w = random(input_shape, element), random(weight_shape, element)
    expected = expect(x, w, **options)

    def hide(shape):
        return ["?" if dynamic and dim != 1 else size for dim, size in enumerate(shape)]

    g = Graph()
    operands = g.argument(hide(x.shape), element), g.argument(w.shape, element)
    outputs = check(g.text(conv(g, *operands, hide(expected.shape), "f32", **options)), x, w, target=target)
    np.testing.assert_allclose(outputs[0], expected, atol=1e-4)
    assert any(launch["tensor_flops"] for launch in outputs.launches) == (element != "f32" and case != "depthwise")
    if not dynamic:
        assert "slow path" not in outputs.log


@pytest.mark.usefixtures("each_target")
def test_a_residual_block_stays_channels_last_with_one_launch_for_each_convolution():
    g = Graph()
    shape = [2, 64, 6, 6]
    x = g.argument(shape, "f16", strides=[2304, 1, 384, 64])

    def layer(x, taps):
        w = g.argument([64, 64, taps, taps], "f16", strides=[taps * taps * 64, 1, taps * 64, 64])
        y = conv(g, x, w, shape, padding=[taps // 2] * 2)
        y = g.map("arith.addf", y, g.broadcast(g.argument([64, 1, 1], "f16"), shape))
        return g.map("arith.maximumf", y, g.constant(0.0, y))

    first = layer(x, 1)
    text = g.text(g.map("arith.addf", layer(layer(first, 3), 3), first))
    outputs = check(text)
    assert kernels(outputs) == ["matmul"] * 3
    assert "slow path" not in outputs.log
    assert len(re.findall(r"raddle\.yield %\w+ :", optimize(text, "--raddle-fuse"))) == 3


@pytest.mark.parametrize(
    ("input_shape", "weight_shape", "options", "flops"),
    [
        ((1, 3, 224, 224), (768, 3, 16, 16), {"stride": [16, 16]}, 231_211_008),
        ((2, 32, 28, 28), (64, 8, 3, 3), {"padding": [1, 1], "groups": 4}, 14_450_688),
        ((1, 16, 8, 8), (16, 32, 4, 4), {"stride": [2, 2], "transposed": True}, 1_048_576),
    ],
)
def test_flops_are_those_that_pytorch_counts(input_shape, weight_shape, options, flops):
    g = Graph()
    result = conv(g, g.argument(input_shape), g.argument(weight_shape), ["?"] * 4, **options)
    assert f"raddle.flops = {flops} " in optimize(g.text(result), "--raddle-count-flops")


@pytest.mark.parametrize("dynamic", [False, True])
def test_pooling_is_one_launch(dynamic):
    x = random((2, 3, 13, 12))
    tensor = torch.from_numpy(x)
    g = Graph(hidden=[13, 15] * dynamic)
    padded = g.pad(g.argument(x.shape), [(0, 0), (0, 0), (1, 1), (1, 1)], fill="0xFF800000")
    attributes = f"shape = {array([3, 2])}, steps = {array([2, 2])}, dilations = {array([1, 2])}"
    pooled = g.reduce("max", g.op("window", [padded], [2, 3, 7, 6, 3, 2], attributes=attributes), [4, 5])
    outputs = check(g.text(pooled), *[np.zeros(size, np.int8) for size in g.hidden], x)
    np.testing.assert_array_equal(outputs[0], torch.nn.functional.max_pool2d(tensor, (3, 2), 2, 1, (1, 2)))
    [launch] = outputs.launches
    assert launch["shared_wavefronts"] == 0  # A thread takes a whole window.


def test_pooling_depthwise_and_shortcuts_keep_the_channels_last():
    g = Graph()
    x = conv(g, g.argument([1, 3, 10, 10], "f16"), g.argument([16, 3, 3, 3], "f16"), [1, 16, 8, 8])
    windows = g.op("window", [x], [1, 16, 7, 7, 2, 2], attributes=f"shape = {array([2, 2])}")
    x = g.reduce("max", windows, [4, 5])
    x = conv(g, x, g.argument([16, 1, 3, 3], "f16"), [1, 16, 7, 7], groups=16, padding=[1, 1])
    main = conv(g, x, g.argument([24, 16, 3, 3], "f16"), [1, 24, 4, 4], padding=[1, 1], stride=[2, 2])
    shortcut = conv(g, x, g.argument([24, 16, 1, 1], "f16"), [1, 24, 4, 4], stride=[2, 2])
    text = g.text(g.map("arith.addf", main, shortcut))
    assert kernels(check(text)) == ["pointwise", "matmul", "reduction", "reduction", "matmul", "matmul"]
    stored = re.findall(r"raddle\.yield %\w+ : tensor<(\w+)xf16>", optimize(text, "--raddle-fuse"))
    assert stored == ["1x8x8x16", "1x7x7x16", "1x7x7x16", "1x4x4x24", "1x24x4x4"]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("taps", "step", "dilation", "padding", "extra"),
    [
        (4, 2, 1, 1, 0),
        (3, 2, 1, 1, 1),
        (1, 3, 1, 0, 2),
        (2, 5, 2, 1, 3),
        (3, 3, 2, 4, 0),
        (5, 2, 2, 0, 1),
        (7, 3, 1, 5, 0),
    ],
)
def test_the_phases_of_a_transposed_convolution(taps, step, dilation, padding, extra, dynamic):
    x, w = random((2, 4, 5, 3), "f16"), random((4, 3, taps, 2), "f16")
    options = {"stride": [step, 2], "dilation": [dilation, 1], "padding": [padding, 0], "output_padding": [extra, 0]}
    expected = expect(x, w, True, groups=2, **options)
    g = Graph()
    operands = g.argument([2, 4, "?" if dynamic else 5, 3], "f16"), g.argument(w.shape, "f16")
    shape = [2, 6, "?" if dynamic else expected.shape[2], 6]
    np.testing.assert_allclose(
        check(g.text(conv(g, *operands, shape, "f32", True, 2, **options)), x, w)[0], expected, atol=1e-4
    )


@pytest.mark.parametrize(("taps", "step", "dilation"), [(3, 2, 1), (7, 3, 1), (2, 3, 2), (1, 3, 2)])
def test_an_infinity_reaches_only_the_taps_of_a_transposed_convolution(taps, step, dilation):
    x, w = random((1, 8, 6, 6), "f16"), random((8, 3, taps, taps), "f16")
    x[0, 1, 2, 3] = np.inf
    g, options = Graph(), {"stride": [step] * 2, "dilation": [dilation] * 2}
    expected = expect(x, w, True, **options)
    assert np.isinf(expected).sum() == 3 * taps**2 and not np.isnan(expected).any()
    y = conv(g, g.argument(x.shape, "f16"), g.argument(w.shape, "f16"), list(expected.shape), "f32", True, **options)
    np.testing.assert_allclose(check(g.text(y), x, w)[0], expected, atol=1e-4)


def test_a_transposed_convolution_multiplies_no_gaps():
    g = Graph()
    operands = g.argument([1, 32, 8, 8], "f16"), g.argument([32, 32, 4, 4], "f16")
    outputs = check(g.text(conv(g, *operands, [1, 32, 32, 32], transposed=True, stride=[4, 4])))
    assert sum(launch["tensor_flops"] for launch in outputs.launches) <= 2 * (2 * 32 * 32 * 16 * 64)
