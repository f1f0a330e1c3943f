"""Which files are the parts of one input: those of a folder or glob, rotated captures, and the logs of one folder."""

import glob
import logging
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ids_daemon.decode.records import SECOND, Batch
from ids_daemon.errors import UserError
from ids_daemon.sources.file import CaptureFile, NotACaptureError
from ids_daemon.sources.logs.finding import Content, content_of, named_format, refusal

log = logging.getLogger(__name__)

LONGEST_GAP = 10 * SECOND
"""Between two rotated files that are named one by one."""
# Packets can be stored a little out of order, so parts may overlap. A folder is known to be one capture.
_LONGEST_OVERLAP, _LONGEST_OVERLAP_IN_FOLDER = SECOND // 10, 30 * SECOND
_DIGITS_AND_COMPRESSION = re.compile(r"\d+|\.(gz|bz2|xz|zst)$")
_MOST_RIVALS = 64  # Of tiny files, thousands may begin within the gap.
_STORE_NAME = "incidents.db"


class Part(NamedTuple):
    path: str
    name: str
    """What events call it: the file, folder or glob that the user named."""
    start: int = 0
    """The time of its first packet. It is read only where there are other parts to compare it with."""


class Holds(Enum):
    PACKETS = auto()
    NETFLOW = auto()
    """Packets whose payloads are flow records."""
    LOGS = auto()


class Series(NamedTuple):
    """Files that may continue each other, in the order of their starts. A file's end is known once it is read."""

    parts: list[Part]
    is_folder: bool = False
    holds: Holds = Holds.PACKETS

    def successor(self, waiting: list[Part], last: Part, end: int) -> int | None:
        """The place among the `waiting` parts of the one that continues `last`, which ended at `end`."""
        overlap = _LONGEST_OVERLAP_IN_FOLDER if self.is_folder else _LONGEST_OVERLAP
        first = bisect_left(waiting, min(max(end - overlap, last.start + 1), end), key=_start)
        prompt = range(first, bisect_right(waiting, end + LONGEST_GAP, key=_start))
        if not prompt:
            return first if self.is_folder and first < len(waiting) else None
        # Two interfaces may rotate together. Then the names tell which file is whose; of equals, the earliest is next.
        return max(prompt[:_MOST_RIVALS], key=lambda place: _shared_words(last.path, waiting[place].path))


class Capture:
    """One capture, which may lie in several files. Which ones is found out as it is read."""

    def __init__(self, parts: Iterator[tuple[Sequence[Part], Iterable[Batch]]], holds_records: bool = False) -> None:
        self.holds_records = holds_records
        """Its batches are of flow records, not of packets."""
        self._parts = parts
        self._begun: list[Part] = []

    def __iter__(self) -> Iterator[Batch]:
        for parts, batches in self._parts:
            self._begun += parts
            yield from batches

    def name_at(self, time: int | None = None) -> str:
        """What events call the part that holds this time, or the part that is being read."""
        earlier = (part for part in reversed(self._begun) if time is None or part.start <= time)
        return next(earlier, self._begun[0]).name


def series_of(names: Sequence[str], separate: bool = False, netflow: bool = False) -> list[Series]:
    """In the order in which each was first named."""
    found: dict[tuple[object, ...], Series] = {}
    companions: list[str] = []
    captures = Holds.NETFLOW if netflow else Holds.PACKETS
    for number, name in enumerate(names):
        if is_pipe(name):
            found[number,] = Series([Part(name, name)], holds=captures)
        elif not Path(name).is_file():
            series = _series_in(name, captures)
            alone = (Series([Part(part.path, part.path)], holds=series.holds) for part in series.parts)
            found |= {(number, place): each for place, each in enumerate(alone if separate else [series])}
        elif (content := content_of(name)) == Content.COMPANION:
            companions.append(name)
        elif content == Content.UNKNOWN:
            raise refusal(name)
        else:
            holds = Holds.LOGS if content == Content.LOG else captures
            kin = _folder(name) if content == Content.LOG else _DIGITS_AND_COMPRESSION.sub("", name)
            key = (number,) if separate else (holds, kin)
            found.setdefault(key, Series([], holds=holds)).parts.append(Part(name, name))
    with_logs = {_folder(part.path) for each in found.values() if each.holds == Holds.LOGS for part in each.parts}
    if strays := [name for name in companions if _folder(name) not in with_logs]:
        raise refusal(strays[0])
    for series in found.values():
        if len(series.parts) > 1 and not series.is_folder and series.holds != Holds.LOGS:
            series.parts[:] = sorted(map(_dated, series.parts), key=_start)
    return list(found.values())


def is_pipe(name: str) -> bool:
    """What a pipe holds is not known until it is read, and it cannot be read twice."""
    return name == "-" or (Path(name).exists() and not Path(name).is_dir() and not Path(name).is_file())


def _folder(name: str) -> Path:
    return Path(name).parent.resolve()


def _start(part: Part) -> int:
    return part.start


def _shared_words(one: str, other: str) -> int:
    """How many numbers and words two paths begin with alike."""
    pairs = zip(_words(one), _words(other), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


@lru_cache(2 * _MOST_RIVALS)
def _words(path: str) -> list[str]:
    return re.findall(r"\d+|\D+", path)


def _dated(part: Part) -> Part:
    return part._replace(start=CaptureFile(part.path).first_time() or 0)


def _series_in(name: str, captures: Holds) -> Series:
    """Names cannot give the order: tcpdump numbers its files without padding, and a ring overwrites the first ones."""
    matches = [name] if Path(name).is_dir() else glob.glob(name, recursive=True)  # noqa: PTH207
    if not matches:
        raise UserError(f"cannot read {name}: there is no such file; check the path")
    visited: set[Path] = set()
    below = {str(file) for match in matches for file in _files_below(Path(match), visited)}
    files = sorted(below, key=lambda file: (len(file), file))
    parts, others = [], []
    for file in files:
        try:
            parts.append(_dated(Part(file, name)))
        except NotACaptureError:
            others.append(file)
    if not any(part.start for part in parts) and (logs := _logs_among(files, name)):
        return Series(logs, is_folder=True, holds=Holds.LOGS)
    if not parts:
        if unread := next(filter(named_format, others), None):
            raise refusal(unread)
        raise UserError(f"{name} holds no pcap or pcapng capture, and no flow log; check the path")
    for file in others:
        log.warning("%s is empty or not a capture, and is left out", file)
    return Series(sorted(parts, key=_start), is_folder=True, holds=captures)


def _logs_among(files: Sequence[str], name: str) -> list[Part]:
    contents = {file: content_of(file) for file in files}
    logs = [Part(file, name) for file, content in contents.items() if content == Content.LOG]
    for file, content in contents.items():
        if logs and content in (Content.UNKNOWN, Content.CAPTURE):
            log.warning("%s is left out, as it is %s", file, named_format(file) or "no flow log")
    return logs


def _files_below(path: Path, visited: set[Path]) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif not path.is_dir():
        log.warning("%s is a broken link or no ordinary file, and is left out", path)
    elif path.resolve() not in visited:  # Links can lead in a circle.
        visited.add(path.resolve())
        for entry in sorted(path.iterdir()):
            if entry.name.startswith("."):  # Such as the half-copied files of rsync.
                log.warning("%s is hidden, and is left out", entry)
            elif entry.is_dir() and (entry / _STORE_NAME).exists():
                log.warning("%s is a state directory, so its evidence is left out", entry)
            else:
                yield from _files_below(entry, visited)
