import pytest
from Conversion.LinalgToRaddle.forms import Loops


@pytest.fixture(scope="module")
def loops():
    with Loops() as started:
        yield started
