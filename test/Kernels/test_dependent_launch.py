"""Launches that start before the one ahead of them has finished."""

import re

import pytest
from graphs import ALL_TARGETS, Graph
from harness import check, optimize, ptx_of


def chain():
    """A product, a softmax, a spread reduction and a transpose, in turn through one workspace and its counters."""
    g = Graph()
    x, w = g.argument([48, 64], "f16"), g.argument([64, 64], "f16")
    for _ in range(2):
        x = g.matmul(g.softmax(g.matmul(x, w), 1), w)
    top = g.reduce("max", g.argument([1, 70000], "f16"), [1], keepdim=True)
    return g.text(g.transpose(g.map("arith.addf", x, g.broadcast(top, x.shape))))


@pytest.mark.parametrize("target", ALL_TARGETS)
def test_each_kernel_waits_before_it_touches_memory(target):
    overlaps = not target.startswith("sm_8")
    launches = re.findall(r"plan\.launch.*", optimize(chain(), f"--raddle-lower-to-nvvm=target={target}"))
    assert {"dependent" in launch for launch in launches} == {overlaps}
    ptx = ptx_of(chain(), target)
    # Nothing keeps ptxas from moving such a load above the wait.
    assert (".nc" in ptx) != overlaps
    assert ptx.count("griddepcontrol.wait") == ptx.count("launch_dependents") == overlaps * ptx.count(".entry")


@pytest.mark.parametrize("target", ["sm_90a", "sm_100", "sm_100f", "sm_120f"])
@pytest.mark.parametrize("flags", [[], ["--misalign"]])
def test_a_chain_has_no_race(target, flags):
    assert len(check(chain(), target=target, flags=flags).launches) >= 7
