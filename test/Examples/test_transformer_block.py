import pytest
from environment import SOURCE_DIR
from harness import check, optimize

BLOCK = SOURCE_DIR / "examples" / "transformer_block.mlir"


def test_flops():
    tokens, width, stored = 2 * 64, 256, 64 * 32 * 32
    weights = 3 * width * width + width * width + stored + 4 * width * width
    attention = 2 * tokens * 64 * 2 * width
    assert f"raddle.flops = {2 * tokens * weights + attention} :" in optimize(BLOCK, "--raddle-count-flops")


@pytest.mark.parametrize("rewrite", ["--raddle-split-reductions", "--raddle-flatten-fp8-batch"])
def test_the_block_gives_this_pass_work(rewrite):
    assert optimize(BLOCK, "--inline", rewrite) != optimize(BLOCK, "--inline")


@pytest.mark.parametrize("attention", ["fused", "decomposed"])
def test_kernels_agree_with_the_reference(attention):
    launches = check(BLOCK, flags=[f"--attention={attention}"]).launches
    assert sum(launch["tensor_flops"] > 0 for launch in launches) == 4 + (1 if attention == "fused" else 2)
