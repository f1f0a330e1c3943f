"""The `cic` feature set: CICFlowMeter's columns, under the names of the corrected CIC-IDS2017 files."""

import numpy as np

from ids_daemon.capture.records import ICMP, ICMP6, SECOND, TCP, Record
from ids_daemon.features.cic_statistics import (
    ACTIVE,
    ALL_GAPS,
    ALL_LENGTHS,
    GAPS,
    HIGHEST,
    IDLE,
    LENGTHS,
    LOWEST,
    STATISTICS,
    TOTAL,
    add_packet,
    mean,
    variance,
)
from ids_daemon.features.definition import Columns
from ids_daemon.features.extractor import RowBuffer, Rows
from ids_daemon.flows.record import FINAL, total_packets
from ids_daemon.flows.settings import FlowSettings
from ids_daemon.flows.table import Step
from ids_daemon.jit import inlined, kernel, subroutine

TIMEOUT = 120
COLUMNS = Columns()
_SIDES = (("Fwd", "the client"), ("Bwd", "the server"))
_FLAG_BITS = ("FIN", "SYN", "RST", "PSH", "ACK", "URG", "ECE", "CWR")
_STATISTICS = {"Mean": "Mean", "Std": "Sample deviation", "Max": "Maximum", "Min": "Minimum"}


def _summary(prefix: str, order: str, unit: str, of: str) -> tuple[int, ...]:
    """Define four columns in this order. Returns their places as mean, deviation, maximum, minimum."""
    places = {
        name: COLUMNS.add(f"{prefix} {name}", unit, f"{_STATISTICS[name]} of {of}.", whole=name in ("Max", "Min"))
        for name in order.split()
    }
    return tuple(places[name] for name in _STATISTICS)


def _each_side(names: str | tuple[str, str], unit: str, meaning: str, whole: bool = True) -> tuple[int, ...]:
    """Define a column for each direction. `{}` stands for the direction in a name and the sender in the meaning."""
    pair = (names, names) if isinstance(names, str) else names
    return tuple(
        COLUMNS.add(name.format(side), unit, meaning.format(sender), whole=whole)
        for name, (side, sender) in zip(pair, _SIDES, strict=True)
    )


_DST_PORT = COLUMNS.count("Dst Port", "port", "The server's port; 0 for ICMP.")
_PROTOCOL = COLUMNS.count("Protocol", "number", "The IP protocol.")
_DURATION = COLUMNS.count("Flow Duration", "µs", "From the first packet to the last.")
_PACKETS = _each_side(("Total Fwd Packet", "Total Bwd packets"), "packets", "Packets from {}.")
_BYTES = _each_side("Total Length of {} Packet", "bytes", "Payload from {}.")
_SIDE_LENGTHS = tuple(
    _summary(f"{side} Packet Length", "Max Min Mean Std", "bytes", f"the payloads from {sender}")
    for side, sender in _SIDES
)
_BYTE_RATE = COLUMNS.add("Flow Bytes/s", "bytes/s", "Payload over duration; 0 if there is no duration.")
_PACKET_RATE = COLUMNS.add("Flow Packets/s", "packets/s", "Packets over duration; 0 if there is no duration.")
_FLOW_GAPS = _summary("Flow IAT", "Mean Std Max Min", "µs", "the gaps between packets")
_SIDE_GAPS = tuple(
    (
        COLUMNS.count(f"{side} IAT Total", "µs", f"From the first packet of {sender} to its last."),
        _summary(f"{side} IAT", "Mean Std Max Min", "µs", f"the gaps between packets from {sender}"),
    )
    for side, sender in _SIDES
)
_SIDE_FLAGS = tuple(
    (_FLAG_BITS.index(flag), _each_side(f"{{}} {flag} Flags", "packets", f"Packets from {{}} with {flag} set."))
    for flag in ("PSH", "URG", "RST")
)
_HEADER_BYTES = _each_side("{} Header Length", "bytes", "Transport headers from {}.")
_SIDE_RATES = _each_side("{} Packets/s", "packets/s", "Packets from {} over the flow's duration.", whole=False)
_LENGTHS = _summary("Packet Length", "Min Max Mean Std", "bytes", "all payloads")
_VARIANCE = COLUMNS.add("Packet Length Variance", "bytes²", "Sample variance of all payloads.")
_FLAGS = tuple(
    (_FLAG_BITS.index(flag), COLUMNS.count(f"{flag} Flag Count", "packets", f"Packets with {flag} set."))
    for flag in ("FIN", "SYN", "RST", "PSH", "ACK", "URG", "CWR", "ECE")
)
_DOWN_UP = COLUMNS.add("Down/Up Ratio", "ratio", "Packets from the server for each from the client.")
_AVERAGE_SIZE = COLUMNS.add("Average Packet Size", "bytes", "The same as `Packet Length Mean`.")
_SEGMENT_SIZES = _each_side("{} Segment Size Avg", "bytes", "Mean payload from {}.", whole=False)
_BULKS = tuple(
    (
        COLUMNS.add(f"{side} Bytes/Bulk Avg", "bytes", f"Mean payload of the bulks from {sender}."),
        COLUMNS.add(f"{side} Packet/Bulk Avg", "packets", f"Mean packets of the bulks from {sender}."),
        COLUMNS.add(f"{side} Bulk Rate Avg", "bytes/s", f"Payload over duration of the bulks from {sender}."),
    )
    for side, sender in _SIDES
)
_SUBFLOWS = tuple(
    (
        COLUMNS.add(f"Subflow {side} Packets", "packets", f"Packets from {sender} for each gap over 1 s; 0 if none."),
        COLUMNS.add(f"Subflow {side} Bytes", "bytes", f"Payload from {sender} for each gap over 1 s; 0 if none."),
    )
    for side, sender in _SIDES
)
_WINDOWS = _each_side(("FWD Init Win Bytes", "Bwd Init Win Bytes"), "bytes", "The first TCP window from {}; else 0.")
_DATA_PACKETS = COLUMNS.count("Fwd Act Data Pkts", "packets", "Packets from the client with a payload.")
_SMALLEST_HEADER = COLUMNS.count("Fwd Seg Size Min", "bytes", "The smallest transport header from the client.")
_ACTIVE = _summary("Active", "Mean Std Max Min", "µs", "the spans of activity that a gap over 5 s ended")
_IDLE = _summary("Idle", "Mean Std Max Min", "µs", "the gaps over 5 s")
_ICMP_CODE = COLUMNS.count("ICMP Code", "number", "Of the first packet; -1 if not ICMP.")
_ICMP_TYPE = COLUMNS.count("ICMP Type", "number", "Of the client's packets; -1 if not ICMP.")
_TCP_TIME = COLUMNS.count("Total TCP Flow Time", "µs", "Since the connection began, across the 120 s cuts; else 0.")


class CicExtractor:
    def __init__(self, settings: FlowSettings) -> None:
        self._statistics = np.zeros(settings.capacity, STATISTICS)
        self._buffer = RowBuffer(len(COLUMNS.features))

    def extract(self, step: Step) -> Rows:
        buffer = self._buffer
        count = _extract(self._statistics, step.packets, step.places, step.looks, buffer.values, buffer.picks)
        return buffer.first(count, step)

    def reset(self) -> None:
        """Nothing outlives a flow."""


@kernel
def _extract(
    statistics: np.ndarray,
    packets: np.ndarray,
    places: np.ndarray,
    looks: np.ndarray,
    rows: np.ndarray,
    picks: np.ndarray,
) -> int:
    count = position = 0
    for number in range(len(looks) + 1):
        # Slots are used again, so packets and looks are taken in the order in which they happened.
        while position < (looks[number]["position"] if number < len(looks) else len(packets)):
            if places[position] >= 0:
                add_packet(statistics, places[position] >> 1, places[position] & 1, packets[position])
            position += 1
        if number < len(looks) and looks[number]["event"] & FINAL:
            record = statistics[looks[number]["slot"]]
            _describe_flow(looks[number], record, rows[count])
            for direction in range(2):
                _describe_direction(looks[number], record, direction, rows[count])
            record["owner"] = 0
            picks[count] = number
            count += 1
    return count


@subroutine
def _describe_flow(look: Record, record: Record, row: np.ndarray) -> None:
    client, series = np.int64(look["client"]), record["series"]
    icmp, duration = look["protocol"] in (ICMP, ICMP6), look["last"] - look["start"]
    row[_DST_PORT], row[_PROTOCOL] = (0 if icmp else np.int64(look["port"][1 - client])), look["protocol"]
    row[_DURATION] = duration
    row[_BYTE_RATE] = _ratio(series[ALL_LENGTHS, TOTAL] * SECOND, duration)
    row[_PACKET_RATE] = _ratio(total_packets(look) * SECOND, duration)
    _summarise(series[ALL_GAPS], _FLOW_GAPS, row)
    _summarise(series[ALL_LENGTHS], _LENGTHS, row)
    _summarise(series[ACTIVE], _ACTIVE, row)
    _summarise(series[IDLE], _IDLE, row)
    row[_VARIANCE], row[_AVERAGE_SIZE] = variance(series[ALL_LENGTHS]), mean(series[ALL_LENGTHS])
    for bit, place in _FLAGS:
        row[place] = record["flag_counts"][0, bit] + record["flag_counts"][1, bit]
    row[_DOWN_UP] = _ratio(look["packets"][1 - client], look["packets"][client])
    row[_DATA_PACKETS], row[_SMALLEST_HEADER] = look["data_packets"][client], record["smallest_header"][client]
    row[_ICMP_CODE] = np.int64(look["icmp_code"]) if icmp else -1
    row[_ICMP_TYPE] = np.int64(look["port"][client]) if icmp else -1
    row[_TCP_TIME] = duration + look["earlier_time"] if look["protocol"] == TCP else 0


@subroutine
def _describe_direction(look: Record, record: Record, direction: int, row: np.ndarray) -> None:
    side, series = np.int64(look["client"]) ^ direction, record["series"]
    packets, payload = look["packets"][side], look["payload"][side]
    row[_PACKETS[direction]], row[_BYTES[direction]] = packets, payload
    _summarise(series[LENGTHS + side], _SIDE_LENGTHS[direction], row)
    row[_SIDE_GAPS[direction][0]] = series[GAPS + side, TOTAL]
    _summarise(series[GAPS + side], _SIDE_GAPS[direction][1], row)
    for bit, places in _SIDE_FLAGS:
        row[places[direction]] = record["flag_counts"][side, bit]
    row[_HEADER_BYTES[direction]], row[_WINDOWS[direction]] = record["header_bytes"][side], record["first_window"][side]
    row[_SIDE_RATES[direction]] = _ratio(packets * SECOND, look["last"] - look["start"])
    row[_SEGMENT_SIZES[direction]] = mean(series[LENGTHS + side])
    bulk_bytes, bulk_packets, bulk_rate = _BULKS[direction]
    row[bulk_bytes] = _ratio(record["bulk_bytes"][side], record["bulks"][side])
    row[bulk_packets] = _ratio(record["bulk_packets"][side], record["bulks"][side])
    row[bulk_rate] = _ratio(record["bulk_bytes"][side] * SECOND, record["bulk_time"][side])
    row[_SUBFLOWS[direction][0]] = _ratio(packets, record["subflow_gaps"])
    row[_SUBFLOWS[direction][1]] = _ratio(payload, record["subflow_gaps"])


@inlined
def _summarise(series: np.ndarray, places: tuple[int, ...], row: np.ndarray) -> None:
    row[places[0]], row[places[1]] = mean(series), np.sqrt(variance(series))
    row[places[2]], row[places[3]] = series[HIGHEST], series[LOWEST]


@inlined
def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
