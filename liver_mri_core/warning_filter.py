"""Suppressing the warnings of libraries."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_FILTER_LOCK = threading.RLock()


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Ignore all warnings. The filters are global, so without the lock one thread would restore another's."""
    with _FILTER_LOCK, warnings.catch_warnings(action="ignore"):
        yield
