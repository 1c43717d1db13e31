import re
import runpy

import pytest
from environment import SOURCE_DIR


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/pytorch.md"])
def test_the_examples_run(page, launches, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "examples.py"
    script.write_text("\n".join(re.findall(r"^```python\n(.*?)^```", (SOURCE_DIR / page).read_text(), re.M | re.S)))
    runpy.run_path(str(script))
    assert launches()
