import os
import sys

import harness
import pytest
from c_api import Program
from environment import BUILD_DIR, keep_seed, search_path

pytest.register_assert_rewrite("assembly", "product_graphs")

os.environ["PATH"] = search_path(BUILD_DIR)
os.environ["PYTHONPATH"] = str(BUILD_DIR / "python")
sys.path.insert(0, os.environ["PYTHONPATH"])
# The Python package is built only where nanobind was found.
collect_ignore = [] if (BUILD_DIR / "python/raddle").exists() else ["Bench", "Python", "Random"]


def pytest_addoption(parser):
    parser.addoption("--target", help="run the kernels for this target instead of the one that each test names")


def pytest_configure(config):
    harness.FORCED_TARGET = config.getoption("--target")


def pytest_runtest_setup(item):
    if harness.FORCED_TARGET and item.get_closest_marker("own_target"):
        pytest.skip("it describes the kernels of one target")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except harness.ToolError as error:
        if harness.FORCED_TARGET and harness.REFUSED_PIN.search(str(error)):
            pytest.skip("its schedule is for another target")
        raise


@pytest.fixture(params=["sm_89", "sm_90a"])
def each_target(request, monkeypatch):
    """Repeats a test with each default target for the harness."""
    monkeypatch.setattr(harness, "TARGET", request.param)
    return request.param


@pytest.fixture
def load(tmp_path):
    """Loads the bytes of an artifact through the C API."""

    def load_bytes(data, **options):
        path = tmp_path / "program.rdl"
        path.unlink(missing_ok=True)  # An earlier program has it mapped.
        path.write_bytes(data)
        program = Program(path, **options)
        keep_seed("artifact", data)
        return program

    return load_bytes
