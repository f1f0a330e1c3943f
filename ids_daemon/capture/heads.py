"""Keeping each packet's first bytes beside its record, for evidence."""

import numpy as np

from ids_daemon.jit import kernel

_HEADER_BYTES = 140  # Ethernet, a tunnel and TCP with its usual options.


def head_type(payload_bytes: int) -> np.dtype:
    return np.dtype([("link", "u2"), ("length", "u2"), ("bytes", "u1", _HEADER_BYTES + payload_bytes)])


@kernel
def copy_heads(data: np.ndarray, frames: np.ndarray, packets: np.ndarray, heads: np.ndarray, payload: int) -> None:
    place = 0
    for frame in frames:
        for _ in range(frame["records"]):
            head, packet = heads[place], packets[place]
            # What a tunnel carries but does not decode is payload too.
            headers = min(frame["headers"], packet["wire_bytes"] - packet["payload"])
            length = max(min(headers + payload, frame["captured"], len(head["bytes"])), 0)
            head["link"], head["length"] = frame["link"], length
            source, target = data[frame["offset"] :], head["bytes"]
            for at in range(length):
                target[at] = source[at]
            place += 1
