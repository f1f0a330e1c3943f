"""Reading the captures that a command names: progress, and what to say about their faults."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ids_daemon.capture.file import CaptureFile
from ids_daemon.capture.records import SKIP_REASONS, Batch, Tally
from ids_daemon.errors import UserError
from ids_daemon.text import counted

log = logging.getLogger(__name__)


class Captures:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        for name in self.names:  # Before hours are spent on the ones that exist.
            if name != "-" and not Path(name).exists():
                raise UserError(f"cannot read {name}: there is no such file; check the path")
        self._damage: list[str] = []
        self._show_progress: Callable[[int], None] = lambda done: None
        self._bytes_done = 0

    def read(self, name: str) -> Iterator[Batch]:
        capture, tallies = CaptureFile(name), np.zeros(len(Tally), np.int64)
        for batch in capture:
            tallies += batch.tallies
            self._show_progress(self._bytes_done + capture.bytes_read)
            yield batch
        self._bytes_done += capture.bytes_read
        packets = counted(tallies[Tally.FRAMES], "packet")
        if capture.cut_off:
            log.warning("%s is cut off in the middle of a packet; the %s before the cut were read", name, packets)
        if capture.damage:
            self._damage.append(f"{name} is damaged after {packets}: {capture.damage}; copy or capture it again")
        _warn_if_mostly_skipped(capture, tallies)

    def fail_if_damaged(self) -> None:
        """Call when the results of everything that could be read are written."""
        for message in self._damage[:-1]:
            log.error("%s", message)
        if self._damage:
            raise UserError(self._damage[-1])

    @contextmanager
    def progress(self) -> Iterator[None]:
        """Show a bar while reading, if standard error is a terminal."""
        if not sys.stderr.isatty():
            yield
            return
        from rich.console import Console
        from rich.progress import Progress

        total = sum(Path(name).stat().st_size for name in self.names if name != "-")
        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("Reading", total=total or None)
            self._show_progress = lambda done: bar.update(task, completed=done)
            yield


def _warn_if_mostly_skipped(capture: CaptureFile, tallies: np.ndarray) -> None:
    skipped, frames = sum(tallies[reason] for reason in SKIP_REASONS), tallies[Tally.FRAMES]
    if not frames and not capture.damage:
        log.warning("%s holds no packets, so nothing was examined", capture.name)
    elif 2 * skipped > frames:
        reason = max(SKIP_REASONS, key=lambda reason: tallies[reason])
        words = reason.name.lower().replace("_", " ").replace(" ip", " IP")
        if reason == Tally.UNSUPPORTED_LINK_TYPE:
            words += " " + ", ".join(map(str, sorted(capture.links)))
        message = "%s: %s of %s could not be decoded (%s), so no alert does not mean no attack"
        log.warning(message, capture.name, f"{skipped:,}", counted(frames, "packet"), words)
