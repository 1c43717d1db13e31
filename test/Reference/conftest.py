import numpy as np
import pytest
from cases import Cases

SIZES = {"static": (False, False), "dynamic": (True, True), "to-static": (True, False), "to-dynamic": (False, True)}


@pytest.fixture(params=SIZES)
def cases(request):
    """Each way in which the operands' and the results' sizes can be static."""
    return Cases(*SIZES[request.param])


@pytest.fixture(autouse=True)
def _expect_special_values():
    with np.errstate(all="ignore"):
        yield
