"""Reading the captures and logs that a command names: progress, and what to say about their faults."""

import io
import logging
import signal
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ids_daemon.addresses import AddressSet
from ids_daemon.config import Config
from ids_daemon.decode.decoder import Decoder
from ids_daemon.decode.flow_records import Records
from ids_daemon.decode.links import SUPPORTED_LINKTYPES
from ids_daemon.decode.names.events import NO_NAMES, Via
from ids_daemon.decode.records import SKIP_REASONS, Batch, FrameCount
from ids_daemon.decode.tunnels import unread_warning
from ids_daemon.errors import UserError
from ids_daemon.files import opened, peeked, shown_name
from ids_daemon.parallel import usable_cores
from ids_daemon.progress import progress_bar
from ids_daemon.sources.file import CaptureFile
from ids_daemon.sources.logs.finding import may_be_capture
from ids_daemon.sources.ordering import in_order
from ids_daemon.sources.rotation import Capture, Holds, Part, Series, is_pipe, series_of
from ids_daemon.text import counted

if TYPE_CHECKING:
    from ids_daemon.sources.logs.file import LogFile
    from ids_daemon.sources.netflow_file import NetflowFile

log = logging.getLogger(__name__)

_WORTH_A_THREAD = 1 << 20
_BATCHES_AHEAD = 2
_MAGIC_BYTES, _FRAMES_AT_ONCE = 4, 4_096

Parts = Iterator[tuple[Sequence[Part], Iterable[Batch]]]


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
        self.with_names = True
        """Whether logs give name events."""
        self._refused: dict[bool, str] = {}
        self._pipes: dict[str, io.BufferedReader] = {}
        self._warn, self._read_ahead = warn, read_ahead and usable_cores() > 1
        self._show_progress: Callable[[int], None] = lambda done: None
        self._bytes_done = 0

    @classmethod
    def named(
        cls,
        names: Sequence[str],
        config: Config,
        continuous: bool = False,
        separate: bool = False,
        netflow: bool = False,
    ) -> "Captures":
        """Files, `-`, folders or globs. `continuous` makes one capture of them all, and `separate` one of each file."""
        captures = cls(series_of(names, separate, netflow), continuous)
        captures.with_names = config.inventory.names
        captures.new_decoder = partial(
            Decoder, home=AddressSet.of(config.detection.home()), names=config.inventory.names
        )
        return captures

    def __iter__(self) -> Iterator[Capture]:
        if self._continuous:
            yield from self._joined()
            return
        for series in map(self._identified, self.series):
            if series.holds == Holds.PACKETS:
                yield from map(Capture, self._chains([series], self.new_decoder))
            else:
                yield from (Capture(self._record_parts([run]), holds_records=True) for run in _runs(series))

    @property
    def parts(self) -> list[Part]:
        return [part for series in self.series for part in series.parts]

    def refuse(self, records: bool, why: str) -> None:
        """Make it an error to come upon flow records, or else upon packets."""
        self._refused[records] = why

    def settle_on_one_kind(self) -> bool:
        """For work that is done with one model. Returns whether the inputs hold flow records, as the first does."""
        first, *others = self.series
        self.series = [self._identified(first), *others]
        records = self.series[0].holds != Holds.PACKETS
        self.refuse(not records, "give either captures or flow logs, as each has its own model")
        return records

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

    def _joined(self) -> Iterator[Capture]:
        """One capture of all the packets, then one of all the flow records."""
        with_records: list[Series] = []

        def with_packets() -> Iterator[Series]:
            for series in map(self._identified, self.series):
                if series.holds == Holds.PACKETS:
                    yield series
                else:
                    with_records.append(series)

        if first := next(others := with_packets(), None):
            decoder = self.new_decoder()
            yield Capture(chain.from_iterable(self._chains(chain([first], others), lambda: decoder)))
        if with_records:
            yield Capture(self._record_parts(with_records), holds_records=True)

    def _identified(self, series: Series) -> Series:
        """A pipe is opened only when its turn comes, because its writer may wait for that."""
        first = series.parts[0]
        if is_pipe(first.path) and first.path not in self._pipes:
            head, self._pipes[first.path] = peeked(opened(first.path), _MAGIC_BYTES)
            series = series if may_be_capture(head) else series._replace(holds=Holds.LOGS)
        if why := self._refused.get(records := series.holds != Holds.PACKETS):
            content = "is not a pcap or pcapng capture" if records else "holds packets"
            raise UserError(f"{shown_name(first.name)} {content}; {why}")
        return series

    def _record_parts(self, series: Sequence[Series]) -> Parts:
        logs, captures = (
            [part for each in series if each.holds == holds for part in each.parts]
            for holds in (Holds.LOGS, Holds.NETFLOW)
        )
        logs, from_logs = self._open_logs(logs) if logs else ([], iter(()))
        chunks = chain(from_logs, self._read_netflow(captures) if captures else ())
        if not self.with_names:
            chunks = chain(records._replace(names=NO_NAMES) for records in chunks)
        yield sorted([*logs, *captures], key=lambda part: part.start), in_order(chunks)

    def _open_logs(self, parts: Sequence[Part]) -> tuple[list[Part], Iterator[Records]]:
        """Returns the parts that events are named after, with their starts, and the records of all."""
        from ids_daemon.sources.logs.file import LogFile, merged  # Polars is slow to import.

        if self._pipes:
            signal.siginterrupt(signal.SIGINT, True)  # Importing polars makes a read that waits ignore Ctrl-C.
        files = [LogFile(part.path, self._pipes.pop(part.path, None)) for part in parts]
        dated = [part._replace(start=file.first_time()) for part, file in zip(parts, files, strict=True)]
        with_flows = [part for part, file in zip(dated, files, strict=True) if file.has_flows]
        chunks = merged([(part.start, file) for part, file in zip(dated, files, strict=True)])
        return with_flows or dated, self._read_records(chunks, files)

    def _read_netflow(self, parts: Sequence[Part]) -> Iterator[Records]:
        from ids_daemon.decode.netflow.parser import NetflowParser
        from ids_daemon.sources.netflow_file import NetflowFile

        parser = NetflowParser()
        for number, part in enumerate(parts, 1):
            file = NetflowFile(part.path, parser, number < len(parts), self._pipes.pop(part.path, None))
            yield from self._read_records(iter(file), [file])

    def _read_records(self, chunks: Iterator[Records], files: Sequence["LogFile | NetflowFile"]) -> Iterator[Records]:
        for records in chunks:
            self._show_progress(self._bytes_done + sum(file.bytes_read for file in files))
            yield records
        for file in files:
            self._bytes_done += file.bytes_read
            self.damage += filter(None, [file.damage])
            for warning in file.warnings:
                self._warn(warning)

    def _chains(self, all_series: Iterable[Series], new_decoder: Callable[[], Decoder]) -> Iterator[Parts]:
        for series in all_series:
            waiting = list(series.parts)
            while waiting:
                yield self._chain(series, waiting, waiting.pop(0), new_decoder())

    def _chain(self, series: Series, waiting: list[Part], part: Part, decoder: Decoder) -> Parts:
        """This part, and then those that continue it, which are taken out of `waiting`."""
        while True:
            file = CaptureFile(part.path, decoder, self._pipes.pop(part.path, None))
            yield [part], self._read(file)
            if (place := series.successor(waiting, part, file.last_time or part.start)) is None:
                return
            part = waiting.pop(place)

    def _read(self, file: CaptureFile) -> Iterator[Batch]:
        frame_counts, wrappers = np.zeros(len(FrameCount), np.int64), Counter[int]()
        for batch in _ahead(iter(file)) if self._read_ahead and _size(file.name) > _WORTH_A_THREAD else file:
            frame_counts += batch.frame_counts
            # ARP is in no flow, but it is examined.
            frame_counts[FrameCount.NOT_IP] -= np.count_nonzero(batch.names.events["via"] == Via.ARP)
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


def _runs(series: Series) -> Iterator[Series]:
    """The inputs among files of flow records. Logs are all one, and captures are one where they continue each other."""
    if series.holds == Holds.LOGS:
        yield series
        return
    waiting = list(series.parts)
    while waiting:
        run = [waiting.pop(0)]
        while waiting and (place := series.successor(waiting, run[-1], _last_time(run[-1]))) is not None:
            run.append(waiting.pop(place))
        yield series._replace(parts=run)


def _last_time(part: Part) -> int:
    last = part.start
    for _, frames in CaptureFile(part.path).frames(_FRAMES_AT_ONCE):
        last = int(frames["time"][-1]) if len(frames) else last
    return last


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
