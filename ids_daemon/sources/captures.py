"""Reading the captures that a command names: progress, and what to say about their faults."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from ids_daemon.addresses import AddressSet
from ids_daemon.config import Config
from ids_daemon.decode.decoder import Decoder
from ids_daemon.decode.links import SUPPORTED_LINKTYPES
from ids_daemon.decode.records import SKIP_REASONS, Batch, FrameCount
from ids_daemon.decode.tunnels import unread_warning
from ids_daemon.errors import UserError
from ids_daemon.parallel import usable_cores
from ids_daemon.progress import progress_bar
from ids_daemon.sources.file import CaptureFile
from ids_daemon.sources.rotation import Capture, Part, Series, series_of
from ids_daemon.text import counted

log = logging.getLogger(__name__)

_WORTH_A_THREAD = 1 << 20
_BATCHES_AHEAD = 4


class Captures:
    """The captures that a command names. Iterating gives one after the other: read each before asking for the next."""

    def __init__(
        self,
        series: Sequence[Series],
        continuous: bool = False,
        warn: Callable[[str], None] = log.warning,
        read_ahead: bool = True,
    ) -> None:
        self.series, self._continuous = series, continuous
        self.damage: list[str] = []
        self.new_decoder: Callable[[], Decoder] = Decoder
        self._warn, self._read_ahead = warn, read_ahead and usable_cores() > 1
        self._show_progress: Callable[[int], None] = lambda done: None
        self._bytes_done = 0

    @classmethod
    def named(
        cls, names: Sequence[str], config: Config, continuous: bool = False, separate: bool = False
    ) -> "Captures":
        """Files, `-`, folders or globs. `continuous` makes one capture of them all, and `separate` one of each file."""
        captures = cls(series_of(names, separate), continuous)
        captures.new_decoder = partial(
            Decoder, home=AddressSet.of(config.detection.home()), names=config.inventory.names
        )
        return captures

    def __iter__(self) -> Iterator[Capture]:
        if self._continuous:
            decoder = self.new_decoder()
            yield Capture(chain.from_iterable(self._chains(lambda: decoder)))
        else:
            yield from map(Capture, self._chains(self.new_decoder))

    @property
    def parts(self) -> list[Part]:
        return [part for series in self.series for part in series.parts]

    def protect_from(self, *outputs: str | None) -> None:
        """Refuse an output that would replace one of the captures."""
        paths = [Path(part.path) for part in self.parts if part.path != "-"]
        for output in filter(None, outputs):
            if Path(output).is_file() and any(path.samefile(output) for path in paths):
                raise UserError(f"{output} is one of the captures; name another file for the output")

    def count_as_read(self, series: Sequence[Series], warnings: Sequence[str], damage: Sequence[str]) -> None:
        """For captures that a job has read."""
        for warning in warnings:
            self._warn(warning)
        self.damage += damage
        self._bytes_done += size_of(series)
        self._show_progress(self._bytes_done)

    def _chains(self, new_decoder: Callable[[], Decoder]) -> Iterator[Iterator[tuple[Part, Iterable[Batch]]]]:
        for series in self.series:
            waiting = list(series.parts)
            while waiting:
                yield self._chain(series, waiting, waiting.pop(0), new_decoder())

    def _chain(
        self, series: Series, waiting: list[Part], part: Part, decoder: Decoder
    ) -> Iterator[tuple[Part, Iterable[Batch]]]:
        """This part, and then those that continue it, which are taken out of `waiting`."""
        while True:
            file = CaptureFile(part.path, decoder)
            yield part, self._read(file)
            if (place := series.successor(waiting, part, file.last_time or part.start)) is None:
                return
            part = waiting.pop(place)

    def _read(self, file: CaptureFile) -> Iterator[Batch]:
        frame_counts, wrappers = np.zeros(len(FrameCount), np.int64), Counter[int]()
        for batch in _ahead(iter(file)) if self._read_ahead and _size(file.name) > _WORTH_A_THREAD else file:
            frame_counts += batch.frame_counts
            wrappers.update(batch.wrappers)
            self._show_progress(self._bytes_done + file.bytes_read)
            yield batch
        self._bytes_done += file.bytes_read
        self._note_faults(file, frame_counts, wrappers)

    def _note_faults(self, capture: CaptureFile, frame_counts: np.ndarray, wrappers: Counter[int]) -> None:
        name, packets = capture.name, counted(frame_counts[FrameCount.FRAMES], "packet")
        if capture.cut_off:
            self._warn(f"{name} is cut off in the middle of a packet; the {packets} before the cut were read")
        if capture.damage:
            self.damage.append(f"{name} is damaged after {packets}: {capture.damage}; copy or capture it again")
        if unread := unread_warning(wrappers, int(frame_counts[FrameCount.FRAMES])):
            self._warn(f"{name}: {unread}")
        else:
            for warning in _skip_warnings(capture, frame_counts):
                self._warn(warning)

    def fail_if_damaged(self) -> None:
        """Call when the results of everything that could be read are written."""
        for message in self.damage[:-1]:
            log.error("%s", message)
        if self.damage:
            raise UserError(self.damage[-1])

    @contextmanager
    def progress(self) -> Iterator[None]:
        with progress_bar("Reading", size_of(self.series)) as self._show_progress:
            yield


def size_of(series: Sequence[Series]) -> int:
    return sum(_size(part.path) for each in series for part in each.parts)


def _size(file: str) -> int:
    return 0 if file == "-" else Path(file).stat().st_size


def _ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Read and decode on a second core."""
    with ThreadPoolExecutor(1, "capture") as reader:
        coming = deque(reader.submit(next, batches, None) for _ in range(_BATCHES_AHEAD))
        while (batch := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, batches, None))
            yield batch


def _skip_warnings(capture: CaptureFile, frame_counts: np.ndarray) -> Iterator[str]:
    frames, unsupported = frame_counts[FrameCount.FRAMES], frame_counts[FrameCount.UNSUPPORTED_LINK_TYPE]
    if not frames and not capture.damage:
        yield f"{capture.name} holds no packets, so nothing was examined"
    if unsupported:
        links = ", ".join(map(_link_name, sorted(capture.links - SUPPORTED_LINKTYPES))) or "inside PPI"
        yield _undecoded(capture, unsupported, frames, f"unsupported link type {links}")
    reasons = [reason for reason in SKIP_REASONS if reason != FrameCount.UNSUPPORTED_LINK_TYPE]
    if 2 * (skipped := frame_counts[reasons].sum()) > frames - unsupported:
        commonest = max(reasons, key=lambda reason: frame_counts[reason])
        yield _undecoded(capture, skipped, frames, commonest.name.lower().replace("_", " ").replace(" ip", " IP"))


def _undecoded(capture: CaptureFile, skipped: int, frames: int, why: str) -> str:
    share = f"{skipped:,} of {counted(frames, 'packet')}"
    return f"{capture.name}: {share} could not be decoded ({why}), so no alert does not mean no attack"


def _link_name(number: int) -> str:
    from scapy import data  # Slow to import.

    names = [name for name, value in vars(data).items() if name.startswith("DLT_") and value == number]
    return " ".join([str(number), *names[:1]])
