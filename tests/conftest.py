import pytest


@pytest.fixture
def seed():
    """Any seed should do. Give this fixture `params` to try many."""
    return 1
