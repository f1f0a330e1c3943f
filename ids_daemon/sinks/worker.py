"""A thread and a bounded queue for each sink, so that a slow or dead one stalls nothing else."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any

from ids_daemon.errors import is_out_of_memory
from ids_daemon.store.notice import Notice

log = logging.getLogger(__name__)

MAX_WAITING = 10_000
MAX_WAITING_BULK = 64
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.5, 60.0


class SinkError(Exception):
    """Sending failed and may work later. The message holds no secret."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class RejectedError(SinkError):
    """The receiver refuses these items, and may take others. Only a change to its setup or ours can help."""


class Sink:
    batch = 1
    """How many items `send` takes at once."""

    def send(self, items: list[Any]) -> None:
        """Deliver all of them, or raise."""
        raise NotImplementedError

    def close(self) -> None:
        """Let go of files and connections."""


def reason(error: BaseException) -> str:
    """Why a sink failed. An unforeseen error is named only by its type, as its text could quote a secret."""
    if is_out_of_memory(error):
        return "out of memory"
    if isinstance(error, OSError):
        return error.strerror or str(error)
    return str(error) if isinstance(error, SinkError) else f"{type(error).__name__}, a fault in ids-daemon"


class Worker:
    """Bulk items, such as flow events, have their own queue, so that they never push out or hold up an alert."""

    def __init__(self, name: str, sink: Sink, on_done: Callable[[str, list[Any]], None] = lambda *_: None) -> None:
        """`on_done` is told of the items that have left the queue, whether delivered or given up."""
        self.name = name
        self.delivered = self.failures = self.lost = 0
        self._failed, self._reason = False, ""
        self._sink = self._next_sink = sink
        self._on_done = on_done
        self._items: deque[Any] = deque()
        self._bulk: deque[Any] = deque()
        self._refused: deque[Any] = deque()
        self._resent: deque[Any] = deque()
        """Refused items that a reload has given another try. They wait behind the other items."""
        self._sending = 0
        self._stopping = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> int:
        return len(self._items) + len(self._bulk) + self.refused + self._sending

    @property
    def refused(self) -> int:
        return len(self._refused) + len(self._resent)

    @property
    def failing(self) -> bool:
        return self._failed or self.refused > 0

    def put(self, item: Any) -> None:
        """When the queue is full, its oldest item is given up. Alerts that page are the last to go."""
        with self._changed:
            self._items.append(item)
            if len(self._items) + self.refused > MAX_WAITING:
                self.lost += 1
                self._on_done(self.name, [self._give_up_one()])
            self._changed.notify()

    def offer(self, item: Any) -> bool:
        """Queue a bulk item, if there is room."""
        with self._changed:
            if len(self._bulk) >= MAX_WAITING_BULK:
                return False
            self._bulk.append(item)
            self._changed.notify()
        return True

    def replace(self, sink: Sink) -> None:
        """Waiting items go to the new sink at once, without their retry delay."""
        with self._changed:
            self._next_sink = sink
            self._changed.notify()

    def stop(self) -> None:
        """The thread ends when nothing waits, or at the next failure."""
        with self._changed:
            self._stopping = True
            self._changed.notify()

    def join(self, deadline: float) -> None:
        self._thread.join(deadline - time.monotonic())

    def _give_up_one(self) -> Any:
        queues = [queue for queue in (self._refused, self._resent, self._items) if queue]
        for queue in queues:
            for place, item in enumerate(queue):
                if not (isinstance(item, Notice) and item.pages):
                    del queue[place]
                    return item
        return queues[0].popleft()

    def _run(self) -> None:
        while (items := self._take()) and self._send_with_retries(items):
            self._sending = 0
        self._sink.close()

    def _take(self) -> list[Any]:
        self._change_sink()
        with self._changed:
            while not (self._items or self._resent or self._bulk or self._stopping):
                self._changed.wait_for(
                    lambda: self._items or self._bulk or self._stopping or self._next_sink is not self._sink
                )
                self._change_sink()
            alerts = self._items or self._resent
            queue, most = (alerts, self._sink.batch) if alerts else (self._bulk, 1)
            items = list(islice(queue, most))
            self._sending = len(items)
            for _ in items:
                queue.popleft()
            return items

    def _change_sink(self) -> None:
        if self._next_sink is not self._sink:
            self._sink.close()
            with self._changed:
                self._sink = self._next_sink
                self._resent += self._refused
                self._refused.clear()

    def _send_with_retries(self, items: list[Any]) -> bool:
        pause = FIRST_RETRY_SECONDS
        while True:
            self._change_sink()
            try:
                self._sink.send(items)
            except RejectedError as error:
                self._note_failure(error, "the alert is kept, and sent again after a reload")
                with self._changed:
                    self._refused += items
                    self._sending = 0
                return True
            except Exception as error:  # Whatever went wrong, the thread must live to try again.
                self._note_failure(error, "detection goes on, and what waits is tried again")
                with self._changed:
                    if self._stopping:
                        return False
                    seconds = max(pause, getattr(error, "retry_after", 0))
                    self._changed.wait_for(lambda: self._stopping or self._next_sink is not self._sink, seconds)
                pause = min(2 * pause, LONGEST_RETRY_SECONDS)
            else:
                if self._failed:
                    log.info("%s works again", self.name)
                self.delivered, self._failed = self.delivered + len(items), False
                self._on_done(self.name, items)
                return True

    def _note_failure(self, error: Exception, outlook: str) -> None:
        if not self._failed or reason(error) != self._reason:  # Repeats show only in the metrics.
            self._reason = reason(error)
            log.warning("%s fails: %s; %s", self.name, self._reason, outlook)
        self.failures, self._failed = self.failures + 1, True
