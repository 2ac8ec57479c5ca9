import pytest
from matplotlib.figure import Figure


@pytest.fixture
def figure():
    """A figure that pyplot does not know, so that nothing has to close it."""
    return Figure(dpi=50)
