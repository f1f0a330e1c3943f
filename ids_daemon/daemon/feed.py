"""The capture thread, and the bounded queue from it to the engine."""

import queue
import threading
import time
from collections.abc import Iterable, Iterator

from ids_daemon.decode.records import Batch

MAX_BATCHES = 32


class Feed:
    """When the queue is full the capture thread waits, so the rings fill, and the kernel counts what it drops."""

    def __init__(self, source: Iterable[Batch]) -> None:
        self._queue: queue.Queue[tuple[Batch, float] | BaseException | None] = queue.Queue(MAX_BATCHES)
        self._thread = threading.Thread(target=self._fill, args=[source], name="capture", daemon=True)

    @property
    def backlog(self) -> int:
        return self._queue.qsize()

    @property
    def overloaded(self) -> bool:
        return 2 * self.backlog > MAX_BATCHES

    def __iter__(self) -> Iterator[tuple[Batch, float]]:
        """Each batch, and the monotonic time when it was read. If capture fails, its error is raised here."""
        self._thread.start()
        while (item := self._queue.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item

    def _fill(self, source: Iterable[Batch]) -> None:
        try:
            for batch in source:
                self._queue.put((batch, time.monotonic()))
        except BaseException as error:
            self._queue.put(error)
        else:
            self._queue.put(None)
