import pytest

from saddlecast._io.page import Picture


@pytest.fixture
def _unrendered(monkeypatch):
    """For tests of a report's numbers. Its pictures are made but not rendered, which takes most of a command's time."""
    monkeypatch.setattr(Picture, "source", "data:,")
