import json

import pytest


@pytest.fixture(autouse=True)
def surroundings(monkeypatch, tmp_path):
    monkeypatch.setenv("RADDLE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("RADDLE_SIM_CHECKS", "strict")


@pytest.fixture
def launches(monkeypatch, tmp_path):
    """Gives the simulator's profiles of the launches since it was last called."""
    path = tmp_path / "launches.jsonl"
    path.touch()
    monkeypatch.setenv("RADDLE_SIM_PROFILE", str(path))

    def take():
        lines = path.read_text().splitlines()
        path.write_text("")
        return [json.loads(line) for line in lines]

    return take


@pytest.fixture
def inference():
    import torch

    torch.manual_seed(0)
    with torch.no_grad():
        yield
