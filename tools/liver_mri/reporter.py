"""The input errors and the progress of a command. Informational messages go to the `liver_mri` logger."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field

from liver_mri_core.errors import InputError
from liver_mri_core.thread_pool import CONCURRENT_STUDY_COUNT, open_thread_pool

logger = logging.getLogger(__name__)


@dataclass
class Reporter:
    """Collects error messages and prints nothing. The command line's subclass prints them, and a progress bar."""

    errors: list[str] = field(default_factory=list)

    def report_error(self, message: str) -> None:
        """Record that some input was rejected."""
        self.errors.append(message)

    def track[T](self, items: Collection[T], description: str) -> Iterable[T]:
        """Return `items` as an iterable that a subclass can count in a progress bar."""
        return items

    @contextmanager
    def track_fraction(self, description: str) -> Iterator[Callable[[float], None]]:
        """Yield a function that takes the completed fraction, 0 to 1, of a long step. A subclass can show it."""
        yield lambda _: None

    def map_collecting_errors[T, R](
        self, items: Mapping[str, T], description: str, function: Callable[[T], R]
    ) -> dict[str, R]:
        """Return name -> `function(item)`. An item that raises `InputError` is reported by name and omitted."""
        results = {}
        for name in self.track(items, description):
            try:
                results[name] = function(items[name])
            except InputError as error:
                self.report_error(f"{name}: {error}")
        return results

    def map_concurrently[T, R](
        self, items: Mapping[str, T], description: str, function: Callable[[T], R]
    ) -> dict[str, R]:
        """Like `map_collecting_errors`, on threads. Results and errors are still in the order of `items`."""

        def call_function(item: T) -> R | InputError:
            try:
                return function(item)
            except InputError as error:
                return InputError(str(error))  # the original's traceback would keep the study's images in memory

        def get_result(future: Future[R | InputError]) -> R:
            if isinstance(result := future.result(), InputError):
                raise result
            return result

        with open_thread_pool(CONCURRENT_STUDY_COUNT) as pool:
            futures = {name: pool.submit(call_function, item) for name, item in items.items()}
            try:
                return self.map_collecting_errors(futures, description, get_result)
            except KeyboardInterrupt:
                logger.info("Stopping after the studies that are in progress.")
                raise
