import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    """It is drawn at the end, which fails if a name such as "$\\bad$" was taken for a formula."""
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()
