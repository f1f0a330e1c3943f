"""Keeping each packet's first bytes beside its record, for evidence."""

import numpy as np

from ids_daemon.capture.decode import BATCH_PACKETS, Decoder
from ids_daemon.capture.records import QUOTE, Batch
from ids_daemon.jit import kernel

_HEADER_BYTES = 140  # Ethernet, a tunnel and TCP with its usual options.


def head_type(payload_bytes: int) -> np.dtype:
    return np.dtype([("link", "u2"), ("length", "u2"), ("bytes", "u1", _HEADER_BYTES + payload_bytes)])


def decoder_for(kept_payload: int | None, batch_packets: int = BATCH_PACKETS) -> Decoder:
    """None keeps no bytes at all."""
    return Decoder(batch_packets) if kept_payload is None else _KeepingDecoder(kept_payload, batch_packets)


class _KeepingDecoder(Decoder):
    """Its batches have `heads`: each packet's headers and this much of its payload."""

    def __init__(self, payload_bytes: int, batch_packets: int) -> None:
        super().__init__(batch_packets)
        self._payload_bytes = payload_bytes
        self._heads = np.empty(len(self._packets), head_type(payload_bytes))

    def add(self, data: np.ndarray, frames: np.ndarray) -> None:
        first = self._count
        super().add(data, frames)
        _copy_heads(data, frames, self._packets[first:], self._heads[first:], self._payload_bytes)

    def take(self, more_to_come: bool = False) -> Batch:
        batch, heads = super().take(more_to_come), self._heads
        self._heads = np.empty(len(self._packets), heads.dtype)
        self._heads[: self._count] = heads[len(batch.packets) :][: self._count]
        return batch._replace(heads=heads[: len(batch.packets)])


@kernel
def _copy_heads(data: np.ndarray, frames: np.ndarray, packets: np.ndarray, heads: np.ndarray, payload: int) -> None:
    place = 0
    for frame in frames:
        if not frame["headers"]:
            continue
        place += packets[place]["kind"] == QUOTE
        head, packet = heads[place], packets[place]
        # What a tunnel carries but does not decode is payload too.
        headers = min(frame["headers"], packet["wire_bytes"] - packet["payload"])
        length = max(min(headers + payload, frame["captured"], len(head["bytes"])), 0)
        head["link"], head["length"] = frame["link"], length
        source, target = data[frame["offset"] :], head["bytes"]
        for at in range(length):
            target[at] = source[at]
        place += 1
