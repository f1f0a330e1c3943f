"""Reading a capture file or pipe as batches of packets, in constant memory."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import numpy as np

from ids_daemon.decode.decoder import Decoder
from ids_daemon.decode.records import FRAME, Batch
from ids_daemon.errors import UserError
from ids_daemon.files import DAMAGED_STREAM, decompressed
from ids_daemon.sources.formats import PCAP_MAGICS, PCAPNG_MAGIC, DamagedCaptureError, Framing, Pcap, Pcapng

_READ_BYTES = 1 << 20  # Small enough to be decoded from the processor's cache.


class NotACaptureError(UserError):
    pass


class _CutOffError(Exception):
    pass


class CaptureFile:
    """A pcap or pcapng capture, compressed or not. `-` is standard input.

    Reading stops early at a cut or at damage; `cut_off` or `damage` then says so.
    """

    def __init__(self, name: str, decoder: Decoder | None = None, stream: io.BufferedReader | None = None) -> None:
        self.name = name
        self.cut_off = False
        self.damage: str | None = None
        self.links: set[int] = set()
        self.bytes_read = 0
        self.last_time: int | None = None
        """The timestamp of the latest frame read."""
        self._decoder, self._stream = decoder, stream

    def __iter__(self) -> Iterator[Batch]:
        decoder = self._decoder or Decoder(names=False)
        with self._open() as file:
            regular = file.seekable()
            for data, frames in self._frames(file, lambda: decoder.room):
                if len(frames):
                    decoder.add(data, frames)
                    self.last_time = int(frames["time"][-1])
                # A pipe may now stay silent for long, so what it gave is handed on at once.
                if not decoder.room or not (len(frames) or regular or decoder.empty):
                    self.bytes_read = file.tell() if regular else 0
                    yield decoder.take(more_to_come=True)
            self.bytes_read = file.tell() if regular else 0
            if not decoder.empty:
                yield decoder.take()

    def frames(self, most: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Bytes, and the frames in them, not decoded. Both are valid until the next are asked for."""
        with self._open() as file:
            for data, frames in self._frames(file, lambda: most):
                self.bytes_read = file.tell() if file.seekable() else 0
                if len(frames):
                    yield data, frames

    def first_time(self) -> int | None:
        with self._open() as file:
            return next((int(frames["time"][0]) for _, frames in self._frames(file, lambda: 1) if len(frames)), None)

    def _open(self) -> io.BufferedReader:
        if self._stream:
            return self._stream
        if self.name == "-":
            return cast(io.BufferedReader, sys.stdin.buffer)
        try:
            return Path(self.name).open("rb")
        except OSError as error:
            raise UserError(f"cannot read {self.name}: {error.strerror}; check the path and its permissions") from error

    def _frames(self, file: io.BufferedReader, room: Callable[[], int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields bytes and up to `room()` frames in them, valid until the next yield; no frames just before a read."""
        try:
            with _read_errors_as_damage():
                stream = decompressed(file)
                magic = stream.read(4)
            framing = self._framing(magic)
            self.links = framing.links
            with _read_errors_as_damage():
                # read1 empties the stream's own buffer, whose bytes readinto1 would lose if it then met a cut.
                head = magic + stream.read1(_READ_BYTES - len(magic))
            buffer, frames = np.empty(_READ_BYTES, np.uint8), np.empty(room(), FRAME)
            buffer[: len(head)], filled, received = np.frombuffer(head, np.uint8), 0, len(head)
            while received:
                data, at = buffer[: filled + received], 0
                while (split := framing.split(data, at, frames[: room()])).at != at:
                    yield data, frames[: split.frames]
                    at = split.at
                yield data, frames[:0]
                filled = len(data) - at
                if filled == len(buffer):  # The formats' limits bound this growth.
                    buffer = np.empty(2 * filled, np.uint8)
                buffer[:filled] = data[at:]
                with _read_errors_as_damage():
                    received = stream.readinto1(buffer.data[filled:])
            self.cut_off = filled > 0
        except _CutOffError:
            self.cut_off = True
        except DamagedCaptureError as error:
            self.damage = str(error)

    def _framing(self, magic: bytes) -> Framing:
        if magic in PCAP_MAGICS:
            return Pcap(magic)
        if magic == PCAPNG_MAGIC:
            return Pcapng()
        name = "standard input" if self.name == "-" else self.name
        problem = "is not a pcap or pcapng capture" if magic else "is empty"
        raise NotACaptureError(f"{name} {problem}; give a file that `tcpdump -w` or Wireshark saved")


@contextmanager
def _read_errors_as_damage() -> Iterator[None]:
    """Put this around reads alone: anywhere else, the same errors would be faults of ours."""
    try:
        yield
    except EOFError as error:
        raise _CutOffError from error
    except DAMAGED_STREAM as error:
        raise DamagedCaptureError(str(error)) from error
