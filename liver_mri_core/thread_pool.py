"""Thread pools for per-study work. NumPy, SimpleITK, torch and zlib release the interpreter lock."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

CONCURRENT_STUDY_COUNT = 2  # each holds all of a study's images, and starts threads of its own


@contextmanager
def open_thread_pool(max_thread_count: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool with at most one thread per CPU. On exit, such as by Ctrl-C, queued calls are cancelled."""
    pool = ThreadPoolExecutor(min(os.process_cpu_count() or 1, max_thread_count))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
