import pytest
from sim_driver import DriverError, run


@pytest.fixture(autouse=True)
def strict_checks(monkeypatch):
    monkeypatch.setenv("RADDLE_SIM_CHECKS", "strict")
    monkeypatch.delenv("RADDLE_SIM_PROFILE", raising=False)


@pytest.fixture
def fault(capfd):
    """Runs a kernel and returns its report without the prefix, or an empty string."""

    def report(body, *buffers, **options):
        try:
            run(body, *buffers, **options)
        except DriverError:
            [line] = capfd.readouterr().err.splitlines()
            return line.removeprefix("raddle-sim: error: ")
        assert capfd.readouterr().err == ""
        return ""

    return report
