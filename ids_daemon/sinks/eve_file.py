"""The EVE file: whole lines only, rotated by size, and safe beside logrotate."""

import os
import re
import stat
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

from ids_daemon.config import MEGABYTE, EveSettings
from ids_daemon.sinks.eve import notice_line
from ids_daemon.sinks.worker import Sink
from ids_daemon.store.notice import Notice

_LINE_START = b'{"timestamp":'
_LONGEST_LINE = 1 << 16


class EveFile(Sink):
    """Takes notices, and bulk items that have `lines()`."""

    def __init__(
        self, name: str, settings: EveSettings, as_writer: Callable[[], AbstractContextManager[None]] = nullcontext
    ) -> None:
        """`as_writer` is entered around all work on the files."""
        self._as_writer = as_writer
        self._path = None if name == "-" else Path(name)
        self._rotate_at, self._budget = settings.rotate_mb * MEGABYTE, settings.budget_mb * MEGABYTE
        self._descriptor: int | None = None
        self._unwritten: tuple[Any, list[bytes]] = (None, [])

    def send(self, items: list[Any]) -> None:
        (item,) = items
        if item is not self._unwritten[0]:  # Else this is a retry, which must not repeat what was written.
            if isinstance(item, Notice):
                item.wait_for_store()
            self._unwritten = item, [notice_line(item)] if isinstance(item, Notice) else item.lines()
        lines = self._unwritten[1]
        with self._as_writer():
            while lines:
                del lines[: self._append(lines)]

    def open(self) -> int:
        """The file that the path names now, which another program may have moved or deleted."""
        if not self._path:
            return sys.stdout.fileno()
        if self._descriptor is not None:
            with suppress(FileNotFoundError):
                if os.path.samestat(self._path.stat(), os.fstat(self._descriptor)):
                    return self._descriptor
            self.close()
        if self._path.is_file():
            _finish_last_line(self._path)
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640)
        return self._descriptor

    def close(self) -> None:
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            with suppress(OSError):
                os.close(descriptor)

    def _append(self, lines: list[bytes]) -> int:
        """Write as many lines as the file has room for, and return how many."""
        descriptor = self.open()
        status = os.fstat(descriptor)
        # Renaming a link such as /dev/stdout would not rotate what it points to.
        rotates = self._path and stat.S_ISREG(status.st_mode) and not self._path.is_symlink()
        count, size = 0, status.st_size
        for line in lines:
            if rotates and size and size + len(line) > self._rotate_at:
                break
            count, size = count + 1, size + len(line)
        if self._path and not count:
            self._rotate(self._path)
        data, written = b"".join(lines[:count]), 0
        try:
            while written < len(data):
                written += os.write(descriptor, data[written:])
        except OSError:
            if written and stat.S_ISREG(status.st_mode):  # A full disk takes part of a line.
                os.ftruncate(descriptor, max(os.fstat(descriptor).st_size - written, 0))
            raise
        return count

    def _rotate(self, path: Path) -> None:
        """The names are numbered upwards, so that no file is renamed twice, and none is one of logrotate's."""
        pattern = re.compile(re.escape(path.name) + r"\.old-(\d+)")
        rotated = {int(found[1]): other for other in path.parent.iterdir() if (found := pattern.fullmatch(other.name))}
        number = max(rotated, default=0) + 1
        rotated[number] = path.rename(f"{path}.old-{number:06}")
        room = self._budget - self._rotate_at
        for older in sorted(rotated, reverse=True):
            room -= rotated[older].stat().st_size
            if room < 0 and older != number:
                rotated[older].unlink()


def _finish_last_line(path: Path) -> None:
    """Remove half an event that a kill left. Text that is not ours is kept."""
    with path.open("r+b") as stream:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(size - _LONGEST_LINE, 0))
        rest = stream.read().rpartition(b"\n")[2]
        if rest and _LINE_START.startswith(rest[: len(_LINE_START)]):
            stream.truncate(size - len(rest))
        elif rest:
            stream.write(b"\n")
