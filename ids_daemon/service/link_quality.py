"""Signs of a badly set up mirror port: one direction only, duplicates, or nothing but broadcasts."""

import numpy as np

from ids_daemon.capture.records import REAL, TCP, TO_GROUP, Batch
from ids_daemon.features.extractor import Rows
from ids_daemon.flows.duplicates import is_duplicate, new_sightings
from ids_daemon.flows.record import FIRST, SAW_SYN_ACK, talked, total_packets
from ids_daemon.jit import kernel

_COUNTS = np.dtype(
    [(name, "i8") for name in ("packets", "bytes", "broadcasts", "sampled", "duplicates", "connections", "one_way")]
)
_SAMPLED_PER_BATCH = 512
_MOST_INTERFACES = 1 << 16


class LinkQuality:
    def __init__(self) -> None:
        self.counts = np.zeros(_MOST_INTERFACES, _COUNTS)
        """By interface number. `duplicates` are among `sampled`, and `one_way` among `connections`."""
        self._sightings = new_sightings()

    def count_packets(self, batch: Batch) -> None:
        _count_packets(batch.packets, self.counts, self._sightings)

    def count_flows(self, rows: Rows) -> None:
        if len(rows.looks):
            _count_flows(rows.looks, self.counts)


@kernel
def _count_packets(packets: np.ndarray, counts: np.ndarray, sightings: np.ndarray) -> None:
    for position in range(len(packets)):
        packet = packets[position]
        if packet["kind"] == REAL:
            link = counts[packet["interface"]]
            link["packets"] += 1
            link["bytes"] += packet["wire_bytes"]
            link["broadcasts"] += packet["traits"] & TO_GROUP != 0
            if position < _SAMPLED_PER_BATCH:
                link["sampled"] += 1
                link["duplicates"] += is_duplicate(sightings, packet, packet["time"])


@kernel
def _count_flows(looks: np.ndarray, counts: np.ndarray) -> None:
    for look in looks:
        # A SYN or one stray packet may really go unanswered. Anything more shows that the other end is talking.
        answered = look["state"] & SAW_SYN_ACK or (total_packets(look) > 1 and (talked(look, 0) or talked(look, 1)))
        if look["event"] & FIRST and look["protocol"] == TCP and answered:
            link = counts[look["interface"]]
            link["connections"] += 1
            link["one_way"] += look["packets"][1] == 0
