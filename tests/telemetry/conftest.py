import logging

import pytest


@pytest.fixture
def own_logging():
    """Undoes `configure_logging` after the test."""
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    yield
    root.handlers[:] = handlers
    root.setLevel(level)
    logging.captureWarnings(False)
