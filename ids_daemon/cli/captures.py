"""Reading the captures that a command names: progress, and what to say about their faults."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ids_daemon.capture.decode import Decoder
from ids_daemon.capture.file import CaptureFile
from ids_daemon.capture.links import SUPPORTED_LINKTYPES
from ids_daemon.capture.records import SKIP_REASONS, Batch, Tally
from ids_daemon.capture.rotation import capture_files
from ids_daemon.errors import UserError
from ids_daemon.flows.clock import JUMP
from ids_daemon.text import counted

log = logging.getLogger(__name__)


class Captures:
    """A name is a file, `-`, or a folder or glob, whose files are the parts of one capture."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._files = {name: capture_files(name) for name in self.names}
        self._paths = [Path(file) for name in self.names for file in self._files[name] if file != "-"]
        self._damage: list[str] = []
        self._show_progress: Callable[[int], None] = lambda done: None
        self._bytes_done = 0

    def protect_from(self, *outputs: str | None) -> None:
        """Refuse an output that would replace one of the captures."""
        for output in filter(None, outputs):
            if Path(output).is_file() and any(path.samefile(output) for path in self._paths):
                raise UserError(f"{output} is one of the captures; name another file for the output")

    def read(self, name: str, new_decoder: Callable[[int], Decoder] = Decoder) -> Iterator[Batch]:
        latest = None
        for file in self._files[name]:
            capture, tallies, earlier_end = CaptureFile(file), np.zeros(len(Tally), np.int64), latest
            capture.new_decoder = new_decoder
            for batch in capture:
                tallies += batch.tallies
                if len(times := batch.packets["time"]):
                    if earlier_end and times[0] < earlier_end - JUMP:
                        log.warning("%s overlaps the file before it; name unrelated captures one by one", file)
                    earlier_end, latest = None, times[-1]
                self._show_progress(self._bytes_done + capture.bytes_read)
                yield batch
            self._bytes_done += capture.bytes_read
            self._note_faults(capture, tallies)

    def _note_faults(self, capture: CaptureFile, tallies: np.ndarray) -> None:
        name, packets = capture.name, counted(tallies[Tally.FRAMES], "packet")
        if capture.cut_off:
            log.warning("%s is cut off in the middle of a packet; the %s before the cut were read", name, packets)
        if capture.damage:
            self._damage.append(f"{name} is damaged after {packets}: {capture.damage}; copy or capture it again")
        _warn_of_skipped(capture, tallies)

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

        total = sum(path.stat().st_size for path in self._paths)
        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("Reading", total=total or None)
            self._show_progress = lambda done: bar.update(task, completed=done)
            yield


def _warn_of_skipped(capture: CaptureFile, tallies: np.ndarray) -> None:
    frames, unsupported = tallies[Tally.FRAMES], tallies[Tally.UNSUPPORTED_LINK_TYPE]
    if not frames and not capture.damage:
        log.warning("%s holds no packets, so nothing was examined", capture.name)
    if unsupported:
        links = ", ".join(map(_link_name, sorted(capture.links - SUPPORTED_LINKTYPES))) or "inside PPI"
        _warn_undecoded(capture, unsupported, frames, f"unsupported link type {links}")
    reasons = [reason for reason in SKIP_REASONS if reason != Tally.UNSUPPORTED_LINK_TYPE]
    if 2 * (skipped := tallies[reasons].sum()) > frames - unsupported:
        commonest = max(reasons, key=lambda reason: tallies[reason])
        _warn_undecoded(capture, skipped, frames, commonest.name.lower().replace("_", " ").replace(" ip", " IP"))


def _warn_undecoded(capture: CaptureFile, skipped: int, frames: int, why: str) -> None:
    message = "%s: %s of %s could not be decoded (%s), so no alert does not mean no attack"
    log.warning(message, capture.name, f"{skipped:,}", counted(frames, "packet"), why)


def _link_name(number: int) -> str:
    from scapy import data  # Slow to import.

    names = [name for name, value in vars(data).items() if name.startswith("DLT_") and value == number]
    return " ".join([str(number), *names[:1]])
