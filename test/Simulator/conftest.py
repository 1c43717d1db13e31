import pytest


@pytest.fixture(autouse=True)
def strict_checks(monkeypatch):
    monkeypatch.setenv("RADDLE_SIM_CHECKS", "strict")
    monkeypatch.delenv("RADDLE_SIM_PROFILE", raising=False)
