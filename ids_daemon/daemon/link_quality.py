"""Signs of a badly set up mirror port: one direction only, duplicates, or nothing but broadcasts."""

from collections.abc import Iterator

import numpy as np

from ids_daemon.decode.records import REAL, TCP, TO_GROUP, Batch, Record
from ids_daemon.detectors.base import Observations
from ids_daemon.flows.duplicates import is_duplicate, new_recent_packets
from ids_daemon.flows.update import FIRST, SAW_SYN_ACK, talked, total_packets
from ids_daemon.jit import kernel

_COUNTS = np.dtype(
    [(name, "i8") for name in ("packets", "bytes", "broadcasts", "tested", "duplicates", "connections", "one_way")]
)
_TESTED_PER_BATCH = 512
_MOST_INTERFACES = 1 << 16
_ENOUGH_PACKETS, _ENOUGH_CONNECTIONS = 20, 5
_MOSTLY_BROADCASTS, _MANY_DUPLICATES, _MOSTLY_ONE_WAY = 0.95, 0.2, 0.5  # As in config/prometheus-rules.yaml.


class LinkQuality:
    def __init__(self) -> None:
        self.counts = np.zeros(_MOST_INTERFACES, _COUNTS)
        """By interface number. `duplicates` are among `tested`, and `one_way` among `connections`."""
        self._recent_packets = new_recent_packets()

    def count_packets(self, batch: Batch) -> None:
        _count_packets(batch.packets, self.counts, self._recent_packets)

    def count_flows(self, observed: Observations) -> None:
        if len(observed.rows.updates):
            _count_flows(observed.rows.updates, self.counts)


def mirror_faults(counts: Record, drop_duplicates: bool) -> Iterator[str]:
    """What one interface's counts show to be wrong, each with its remedy."""

    def share(part: str, whole: str, enough: int) -> float:
        return counts[part] / counts[whole] if counts[whole] >= enough else 0

    if not counts["packets"]:
        yield "gave no IP packet; check the cable, the mirror session and capture.filter, or give more --seconds"
    if (broadcasts := share("broadcasts", "packets", _ENOUGH_PACKETS)) > _MOSTLY_BROADCASTS:
        yield f"gives {broadcasts:.0%} broadcasts; check that the switch mirrors to it, and capture.promiscuous"
    if not drop_duplicates and (copies := share("duplicates", "tested", _ENOUGH_PACKETS)) > _MANY_DUPLICATES:
        yield f"gives {copies:.0%} duplicates; mirror each packet once, or set flows.drop_duplicates"
    if (one_way := share("one_way", "connections", _ENOUGH_CONNECTIONS)) > _MOSTLY_ONE_WAY:
        yield f"shows one direction of {one_way:.0%} of connections; mirror both, or add the tap's other interface"


@kernel
def _count_packets(packets: np.ndarray, counts: np.ndarray, recent_packets: np.ndarray) -> None:
    for position in range(len(packets)):
        packet = packets[position]
        if packet["kind"] == REAL:
            link = counts[packet["interface"]]
            link["packets"] += 1
            link["bytes"] += packet["wire_bytes"]
            link["broadcasts"] += packet["traits"] & TO_GROUP != 0
            if position < _TESTED_PER_BATCH:
                link["tested"] += 1
                link["duplicates"] += is_duplicate(recent_packets, packet, packet["time"])


@kernel
def _count_flows(updates: np.ndarray, counts: np.ndarray) -> None:
    for update in updates:
        # A SYN or one stray packet may really go unanswered. Anything more shows that the other end is talking.
        answered = update["state"] & SAW_SYN_ACK or (
            total_packets(update) > 1 and (talked(update, 0) or talked(update, 1))
        )
        if update["event"] & FIRST and update["protocol"] == TCP and answered:
            link = counts[update["interface"]]
            link["connections"] += 1
            link["one_way"] += update["packets"][1] == 0
