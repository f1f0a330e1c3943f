"""Reading a capture file or pipe as batches of packets, in constant memory."""

import io
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

import numpy as np

from ids_daemon.capture import pcap, pcapng
from ids_daemon.capture.decode import BATCH_PACKETS, Decoder
from ids_daemon.capture.framing import DamagedCaptureError, Framing
from ids_daemon.capture.records import FRAME, Batch
from ids_daemon.errors import UserError
from ids_daemon.files import DAMAGED_STREAM, decompressed

_READ_BYTES = 1 << 19  # Small enough to be decoded from the processor's cache.


class NotACaptureError(UserError):
    pass


class CaptureFile:
    """A pcap or pcapng capture, compressed or not. `-` is standard input.

    Reading stops early at a cut or at damage; `cut_off` or `damage` then says so.
    """

    def __init__(self, name: str, batch_packets: int = BATCH_PACKETS, stream: io.BufferedReader | None = None) -> None:
        self.name = name
        self._stream = stream
        self.cut_off = False
        self.damage: str | None = None
        self.links: set[int] = set()
        self.bytes_read = 0
        self.new_decoder: Callable[[int], Decoder] = Decoder
        self._batch_packets = batch_packets

    def __iter__(self) -> Iterator[Batch]:
        with self._open() as file:
            regular = file.seekable()
            decoder = self.new_decoder(self._batch_packets)
            try:
                for _ in self._decode(decompressed(file), decoder, flush_each_read=not regular):
                    self.bytes_read = file.tell() if regular else 0
                    yield decoder.take(more_to_come=True)
            except EOFError:
                self.cut_off = True
            except (DamagedCaptureError, *DAMAGED_STREAM) as error:
                self.damage = str(error)
            if not decoder.empty:
                yield decoder.take()

    def first_time(self) -> int | None:
        """The time of the first packet that decodes."""
        return next((int(batch.packets["time"][0]) for batch in self if len(batch.packets)), None)

    def _open(self) -> io.BufferedReader:
        if self._stream:
            return self._stream
        if self.name == "-":
            return cast(io.BufferedReader, sys.stdin.buffer)
        try:
            return Path(self.name).open("rb")
        except OSError as error:
            raise UserError(f"cannot read {self.name}: {error.strerror}; check the path and its permissions") from error

    def _decode(self, stream: io.BufferedIOBase, decoder: Decoder, flush_each_read: bool) -> Iterator[None]:
        """Feed the decoder, and pause whenever its batch should be taken."""
        magic = stream.read(4)
        framing = self._framing(magic)
        self.links = framing.links
        buffer, frames = np.empty(_READ_BYTES, np.uint8), np.empty(self._batch_packets, FRAME)
        # read1 empties the stream's own buffer, whose bytes readinto1 would lose if it then met a cut.
        head = magic + stream.read1(_READ_BYTES - len(magic))
        buffer[: len(head)], filled, received = np.frombuffer(head, np.uint8), 0, len(head)
        while received:
            data, at = buffer[: filled + received], 0
            while (split := framing.split(data, at, frames[: decoder.room])).at != at:
                decoder.add(data, frames[: split.frames])
                at = split.at
                if not decoder.room:
                    yield
            if flush_each_read and not decoder.empty:
                yield
            filled = len(data) - at
            if filled == len(buffer):  # The formats' limits bound this growth.
                buffer = np.empty(2 * filled, np.uint8)
            buffer[:filled] = data[at:]
            received = stream.readinto1(buffer.data[filled:])
        self.cut_off = filled > 0

    def _framing(self, magic: bytes) -> Framing:
        if magic in pcap.MAGICS:
            return pcap.Pcap(magic)
        if magic == pcapng.MAGIC:
            return pcapng.Pcapng()
        name = "standard input" if self.name == "-" else self.name
        problem = "is not a pcap or pcapng capture" if magic else "is empty"
        raise NotACaptureError(f"{name} {problem}; give a file that `tcpdump -w` or Wireshark saved")
