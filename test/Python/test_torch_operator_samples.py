"""A quick batch of what scripts/check-operators runs."""

import operator_samples
import pytest
import torch

from raddle.torch.lowering import table

OPERATORS = """addmm amax argmax cat clamp constant_pad_nd cumsum div.floor_rounding gather index_put log_softmax matmul
               nn.functional.avg_pool2d nn.functional.conv_transpose2d nn.functional.layer_norm pow roll scatter_add
               nn.functional.scaled_dot_product_attention take unfold var_mean where"""


@pytest.mark.parametrize("name", OPERATORS.split())
def test_samples_match_eager(name):
    counts, faults = operator_samples.check(name, torch.float32, most=8)
    assert not faults
    assert counts["same"]


def test_a_wrong_lowering_is_caught(monkeypatch):
    monkeypatch.setitem(table._table, "aten::floor", table.find(torch.ops.aten.ceil.default))
    counts, _ = operator_samples.check("floor", torch.float32)
    assert counts["wrong"]
