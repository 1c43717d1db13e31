"""The rule for results of an unknown graph, through raddle-replay on a program that returns its argument."""

import subprocess

import numpy as np
import pytest
from handmade import add_program

WIDTHS = {"f32": 4, "f16": 2, "bf16": 2, "f8E4M3FN": 1, "i64": 8}
INF, NAN = np.inf, np.nan


@pytest.fixture
def compare(tmp_path):
    def run(element, got, expected, *flags):
        (tmp_path / "copy.rdl").write_bytes(add_program(element, WIDTHS[element], addends=(0, 0), bad=0))
        for name, values in (("got", got), ("expected", expected)):
            np.save(tmp_path / name, np.reshape(values, (-1, 2)))
        command = ["raddle-replay", "--device=sim", *flags, "copy.rdl", "got.npy", "expected.npy"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.stdout.endswith("check: failed\n" if done.returncode else "check: passed\n"), done.stderr
        return done.returncode == 0, done.stdout

    return run


@pytest.mark.parametrize(("element", "share"), [("f32", 2e-5), ("f16", 2e-3), ("bf16", 1.2e-2)])
def test_share_of_the_largest_finite_value(compare, element, share):
    expected = [-64.0, 0, INF, NAN]
    assert compare(element, [-64, 64 * share * 0.95, INF, NAN], expected)[0]
    assert not compare(element, [-64, 64 * share * 1.05, INF, NAN], expected)[0]


@pytest.mark.parametrize(("got", "expected"), [(NAN, 1), (1, NAN), (INF, 1), (1, INF), (-INF, INF), (NAN, INF)])
def test_special_values_must_match_at_any_tolerance(compare, got, expected):
    assert not compare("f32", [got, 1.0], [expected, 1.0], "--tolerance=1000")[0]


def test_report(compare):
    _, report = compare("f32", [1, 2, 3.5, 4, 5, 9], [1.0, 2, 3, 4, 5, 6], "--tolerance=0.01")
    assert "2 of 6 elements are wrong; the worst is at [2, 1]: got 9, expected 6 (allowed 0.06)" in report


def test_integers_are_exact(compare):
    assert compare("i64", [2**62 + 1, -5], [2**62 + 1, -5])[0]
    assert not compare("i64", [2**62 + 1, -5], [2**62, -5], "--tolerance=1")[0]


def test_shapes_must_match(compare):
    assert "got tensor<1x2xf32>, expected tensor<2x2xf32>" in compare("f32", [1.0, 1], [1.0, 1, 1, 1])[1]


def test_empty(compare):
    assert compare("f32", [], [])[0]


def test_few_fp8_values_may_be_one_step_apart(compare):
    expected = [256.0] * 32
    assert compare("f8E4M3FN", [288, 240, *expected[2:]], expected)[0]
    assert not compare("f8E4M3FN", [288, 240, 288, *expected[3:]], expected)[0]
    assert not compare("f8E4M3FN", [320, *expected[1:]], expected)[0]
    assert not compare("f8E4M3FN", [288, *expected[1:]], expected, "--tolerance=0")[0]
    assert not compare("f8E4M3FN", [NAN, 448], [448.0, 448])[0]


@pytest.mark.parametrize("masked", [1, 32, 60])
@pytest.mark.parametrize(("element", "huge"), [("f32", -3.4e38), ("f32", 1e6), ("f16", -65504), ("bf16", -1e4)])
def test_huge_elements_vouch_for_no_others(compare, element, huge, masked):
    expected = np.random.default_rng(0).uniform(0.5, 2, 64)
    expected[-masked:] = huge
    wrong = expected.copy()
    wrong[0] += 0.25
    assert compare(element, expected * (1 + 1e-6), expected)[0]
    assert not compare(element, wrong, expected)[0]


def test_a_fill_does_not_vouch_for_zeros(compare):
    assert not compare("f32", [1.0, 0, -1e9, -1e9], [0, 0, -1e9, -1e9])[0]


def test_an_element_that_cancels_may_err_as_its_neighbours_do(compare):
    expected = np.random.default_rng(0).normal(size=4096)
    assert abs(expected).min() < 1e-3 and compare("f32", expected + 2e-5, expected)[0]
