"""What each release stored must open in every later one. A release adds a folder to Inputs, and none ever changes.

every-op.rdl is every-op.mlir compiled for sm_90a without ptxas. results.npz has the reference's results for the
arguments in arguments.npz.
"""

import re
from pathlib import Path

import numpy as np
import pytest
from environment import SOURCE_DIR
from harness import output_of

RELEASES = sorted((Path(__file__).parent / "Inputs").glob("[0-9]*"))
FUNCTIONS = ["attention", "products", "reductions", "views", "fused"]


def unpack(archive, function, folder):
    with np.load(archive) as arrays:
        names = [name for name in arrays if name.startswith(function)]
        for name in names:
            np.save(folder / f"{archive.stem}-{name}.npy", arrays[name])
    return [folder / f"{archive.stem}-{name}.npy" for name in names]


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
class TestRelease:
    @pytest.mark.parametrize("function", FUNCTIONS)
    @pytest.mark.parametrize("stored", ["every-op.mlir", "every-op.rdl"])
    def test_results(self, release, stored, function, tmp_path):
        arguments = unpack(release / "arguments.npz", function, tmp_path)
        expected = [np.load(path) for path in unpack(release / "results.npz", function, tmp_path)]
        results = [tmp_path / f"{number}.npy" for number in range(len(expected))]
        files = [*(f"--input={path}" for path in arguments), *(f"--output={path}" for path in results)]
        # The check reads the graph that an artifact holds.
        output_of(
            "raddle-run",
            release / stored,
            f"--function={function}",
            "--target=sm_90a",
            "--device=sim",
            "--check",
            "--tolerance=1.2e-2",
            *files,
        )
        assert expected
        for path, right in zip(results, expected, strict=True):
            np.testing.assert_allclose(np.load(path), right, atol=1.2e-2 * np.abs(right).max(), strict=True)

    def test_the_tuning_file_still_finds_its_kernel(self, release):
        passes = ["--raddle-fuse", f"--raddle-apply-tuning=target=sm_90a file={release / 'tuning.json'}"]
        assert "schedule<tile = [16, 64, 16], warps = [1, 4], stages = 7, tma = true, cluster = 2>" in output_of(
            "raddle-opt", release / "every-op.mlir", *passes
        )


@pytest.mark.parametrize("stored", sorted(RELEASES[0].parent.glob("*/*.mlirbc")), ids=lambda path: path.parent.name)
def test_bytecode_holds_the_same_graph_as_its_text(stored, tmp_path):
    output_of("raddle-opt", stored, "--emit-bytecode", "-o", tmp_path / "again.mlirbc")
    text = output_of("raddle-opt", stored.with_suffix(".mlir"))
    assert output_of("raddle-opt", stored) == output_of("raddle-opt", tmp_path / "again.mlirbc") == text


def test_the_newest_graph_has_every_op():
    ops = set(
        re.findall(r"^### `(raddle\.\w+)`", (SOURCE_DIR / "docs/reference/raddle-dialect.md").read_text(), re.MULTILINE)
    )
    stored = "".join(path.read_text() for release in RELEASES for path in release.glob("*.mlir"))
    assert len(ops) > 20 and not ops - set(re.findall(r"raddle\.\w+", stored))
