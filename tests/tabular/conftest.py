import pytest

from fastmlp.tabular import portfolio


@pytest.fixture
def brief(monkeypatch):
    """Short training, for the tests that are not about accuracy."""
    passes = portfolio.Recipe.passes
    monkeypatch.setattr(portfolio.Recipe, "passes", lambda *args: min(passes(*args), 6))
