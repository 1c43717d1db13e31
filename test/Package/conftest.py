import subprocess

import pytest
from environment import BUILD_DIR


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    """The installed package, moved to another folder."""
    folder = tmp_path_factory.mktemp("package")
    subprocess.run(["cmake", "--install", BUILD_DIR, "--prefix", folder / "installed"], check=True)
    return (folder / "installed").rename(folder / "moved")
