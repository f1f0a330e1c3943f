"""Reading the captures that a command names: progress, and what to say about their faults."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ids_daemon.capture.decode import Decoder
from ids_daemon.capture.file import CaptureFile
from ids_daemon.capture.links import SUPPORTED_LINKTYPES
from ids_daemon.capture.records import SKIP_REASONS, Batch, Tally
from ids_daemon.capture.rotation import capture_files
from ids_daemon.cli.progress import progress_bar
from ids_daemon.errors import UserError
from ids_daemon.flows.clock import JUMP
from ids_daemon.text import counted

log = logging.getLogger(__name__)

_WORTH_A_THREAD = 1 << 20
_BATCHES_AHEAD = 4


class Captures:
    """A name is a file, `-`, or a folder or glob, whose files are the parts of one capture."""

    def __init__(
        self, names: Sequence[str], warn: Callable[[str], None] = log.warning, read_ahead: bool = True
    ) -> None:
        self.names = list(names)
        self._warn, self._read_ahead = warn, read_ahead and usable_cores() > 1
        self._files = {name: capture_files(name) for name in self.names}
        self._paths = [Path(file) for name in self.names for file in self._files[name] if file != "-"]
        self.damage: list[str] = []
        self._show_progress: Callable[[int], None] = lambda done: None
        self._bytes_done = 0

    def protect_from(self, *outputs: str | None) -> None:
        """Refuse an output that would replace one of the captures."""
        for output in filter(None, outputs):
            if Path(output).is_file() and any(path.samefile(output) for path in self._paths):
                raise UserError(f"{output} is one of the captures; name another file for the output")

    def size_of(self, name: str) -> int:
        return sum(map(_size, self._files[name]))

    def count_as_read(self, names: Sequence[str], warnings: Sequence[str], damage: Sequence[str]) -> None:
        """For captures that a job has read."""
        for warning in warnings:
            self._warn(warning)
        self.damage += damage
        self._bytes_done += sum(map(self.size_of, names))
        self._show_progress(self._bytes_done)

    def read(self, name: str, new_decoder: Callable[[int], Decoder] = Decoder) -> Iterator[Batch]:
        latest = None
        for file in self._files[name]:
            capture, tallies, earlier_end = CaptureFile(file), np.zeros(len(Tally), np.int64), latest
            capture.new_decoder = new_decoder
            for batch in _ahead(iter(capture)) if self._read_ahead and _size(file) > _WORTH_A_THREAD else capture:
                tallies += batch.tallies
                if len(times := batch.packets["time"]):
                    if earlier_end and times[0] < earlier_end - JUMP:
                        self._warn(f"{file} overlaps the file before it; name unrelated captures one by one")
                    earlier_end, latest = None, times[-1]
                self._show_progress(self._bytes_done + capture.bytes_read)
                yield batch
            self._bytes_done += capture.bytes_read
            self._note_faults(capture, tallies)

    def _note_faults(self, capture: CaptureFile, tallies: np.ndarray) -> None:
        name, packets = capture.name, counted(tallies[Tally.FRAMES], "packet")
        if capture.cut_off:
            self._warn(f"{name} is cut off in the middle of a packet; the {packets} before the cut were read")
        if capture.damage:
            self.damage.append(f"{name} is damaged after {packets}: {capture.damage}; copy or capture it again")
        for warning in _skip_warnings(capture, tallies):
            self._warn(warning)

    def fail_if_damaged(self) -> None:
        """Call when the results of everything that could be read are written."""
        for message in self.damage[:-1]:
            log.error("%s", message)
        if self.damage:
            raise UserError(self.damage[-1])

    @contextmanager
    def progress(self) -> Iterator[None]:
        with progress_bar("Reading", sum(map(self.size_of, self.names))) as self._show_progress:
            yield


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _size(file: str) -> int:
    return 0 if file == "-" else Path(file).stat().st_size


def _ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Read and decode on a second core."""
    with ThreadPoolExecutor(1, "capture") as reader:
        coming = deque(reader.submit(next, batches, None) for _ in range(_BATCHES_AHEAD))
        while (batch := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, batches, None))
            yield batch


def _skip_warnings(capture: CaptureFile, tallies: np.ndarray) -> Iterator[str]:
    frames, unsupported = tallies[Tally.FRAMES], tallies[Tally.UNSUPPORTED_LINK_TYPE]
    if not frames and not capture.damage:
        yield f"{capture.name} holds no packets, so nothing was examined"
    if unsupported:
        links = ", ".join(map(_link_name, sorted(capture.links - SUPPORTED_LINKTYPES))) or "inside PPI"
        yield _undecoded(capture, unsupported, frames, f"unsupported link type {links}")
    reasons = [reason for reason in SKIP_REASONS if reason != Tally.UNSUPPORTED_LINK_TYPE]
    if 2 * (skipped := tallies[reasons].sum()) > frames - unsupported:
        commonest = max(reasons, key=lambda reason: tallies[reason])
        yield _undecoded(capture, skipped, frames, commonest.name.lower().replace("_", " ").replace(" ip", " IP"))


def _undecoded(capture: CaptureFile, skipped: int, frames: int, why: str) -> str:
    share = f"{skipped:,} of {counted(frames, 'packet')}"
    return f"{capture.name}: {share} could not be decoded ({why}), so no alert does not mean no attack"


def _link_name(number: int) -> str:
    from scapy import data  # Slow to import.

    names = [name for name, value in vars(data).items() if name.startswith("DLT_") and value == number]
    return " ".join([str(number), *names[:1]])
