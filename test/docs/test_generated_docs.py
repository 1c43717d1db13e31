import subprocess

from environment import BUILD_DIR, SOURCE_DIR


def test_the_committed_reference_is_current(tmp_path):
    subprocess.run(["cmake", f"-DOUTPUT={tmp_path}", "-P", BUILD_DIR / "docs/GenerateDocs.cmake"], check=True)
    generated, committed = (
        {path.name: path.read_text() for path in folder.iterdir()}
        for folder in (tmp_path, SOURCE_DIR / "docs/reference")
    )
    assert "raddle.sdpa" in generated["raddle-dialect.md"]
    assert committed == generated, "docs/reference is stale: run `cmake --build build --target raddle-docs`"
