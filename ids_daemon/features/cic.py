"""The `cic` feature set: CICFlowMeter's columns, under the names of the corrected CIC-IDS2017 files."""

import numpy as np

from ids_daemon.config import FlowSettings
from ids_daemon.decode.records import ICMP, ICMP6, SECOND, TCP, Record
from ids_daemon.features.extractor import Columns, RowBuffer, Rows
from ids_daemon.flows.table import Step
from ids_daemon.flows.update import FINAL, total_packets
from ids_daemon.jit import inlined, kernel, subroutine

TIMEOUT = 120
COLUMNS = Columns()
_SIDES = (("Fwd", "the client"), ("Bwd", "the server"))
_FLAG_BITS = ("FIN", "SYN", "RST", "PSH", "ACK", "URG", "ECE", "CWR")
_SUMMARY_NAMES = {"Mean": "Mean", "Std": "Sample deviation", "Max": "Maximum", "Min": "Minimum"}


def _summary(prefix: str, order: str, unit: str, of: str) -> tuple[int, ...]:
    """Define four columns in this order. Returns their places as mean, deviation, maximum, minimum."""
    places = {
        name: COLUMNS.add(f"{prefix} {name}", unit, f"{_SUMMARY_NAMES[name]} of {of}.", whole=name in ("Max", "Min"))
        for name in order.split()
    }
    return tuple(places[name] for name in _SUMMARY_NAMES)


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
_LENGTH_COLUMNS = _summary("Packet Length", "Min Max Mean Std", "bytes", "all payloads")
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
_ACTIVE_COLUMNS = _summary("Active", "Mean Std Max Min", "µs", "the spans of activity that a gap over 5 s ended")
_IDLE_COLUMNS = _summary("Idle", "Mean Std Max Min", "µs", "the gaps over 5 s")
_ICMP_CODE = COLUMNS.count("ICMP Code", "number", "Of the first packet; -1 if not ICMP.")
_ICMP_TYPE = COLUMNS.count("ICMP Type", "number", "Of the client's packets; -1 if not ICMP.")
_TCP_TIME = COLUMNS.count("Total TCP Flow Time", "µs", "Since the connection began, across the 120 s cuts; else 0.")

# Only this set needs statistics of single packets, so it keeps its own record beside each flow.
# A series is a count, sum, sum of squared deviations, minimum and maximum.
_COUNT, _TOTAL, _SQUARES, _LOWEST, _HIGHEST = range(5)
# The series of a flow. _LENGTHS and _GAPS have one for each side.
_LENGTHS, _GAPS, _ALL_LENGTHS, _ALL_GAPS, _ACTIVE, _IDLE = 0, 2, 4, 5, 6, 7

_STATISTICS = np.dtype(
    [
        ("series", "f8", (8, 5)),
        ("last", "i8", 2),
        ("latest", "i8"),
        ("active_since", "i8"),
        ("header_bytes", "i8", 2),
        ("flag_counts", "u4", (2, 8)),
        ("smallest_header", "i4", 2),
        ("first_window", "i4", 2),
        ("subflow_gaps", "i8"),
        ("run_side", "i8"),  # The current run of payload packets from one side. Four or more make a bulk.
        ("run_packets", "i8"),
        ("run_bytes", "i8"),
        ("run_start", "i8"),
        ("run_last", "i8"),
        ("bulks", "i8", 2),
        ("bulk_packets", "i8", 2),
        ("bulk_bytes", "i8", 2),
        ("bulk_time", "i8", 2),
        ("in_use", "i8"),  # Cleared when the flow ends, so that the slot's next flow starts from zero.
    ],
    align=True,
)
_BLANK = np.zeros(1, _STATISTICS)
_IDLE_GAP, _SUBFLOW_GAP, _BULK_GAP, _BULK_PACKETS = 5 * SECOND, SECOND, SECOND, 4


class CicExtractor:
    def __init__(self, settings: FlowSettings) -> None:
        self._statistics = np.zeros(settings.capacity, _STATISTICS)
        self._buffer = RowBuffer(len(COLUMNS.features))

    def extract(self, step: Step) -> Rows:
        buffer = self._buffer
        count = _extract(
            self._statistics, step.packets, step.places, step.updates, step.positions, buffer.values, buffer.picks
        )
        return buffer.first(count, step)

    def reset(self) -> None:
        """There is nothing to reset: each record is cleared when its flow ends."""


@kernel
def _extract(
    statistics: np.ndarray,
    packets: np.ndarray,
    places: np.ndarray,
    updates: np.ndarray,
    positions: np.ndarray,
    rows: np.ndarray,
    picks: np.ndarray,
) -> int:
    count = position = 0
    for number in range(len(updates) + 1):
        # A handle can be reused within one step, so packets and updates are processed in their order of time.
        while position < (positions[number] if number < len(updates) else len(packets)):
            if places[position] >= 0:
                _add_packet(statistics, places[position] >> 1, places[position] & 1, packets[position])
            position += 1
        if number < len(updates) and updates[number]["event"] & FINAL:
            record = statistics[updates[number]["handle"]]
            _describe_flow(updates[number], record, rows[count])
            for direction in range(2):
                _describe_direction(updates[number], record, direction, rows[count])
            record["in_use"] = 0
            picks[count] = number
            count += 1
    return count


@subroutine
def _describe_flow(update: Record, record: Record, row: np.ndarray) -> None:
    client, series = np.int64(update["client"]), record["series"]
    icmp, duration = update["protocol"] in (ICMP, ICMP6), update["last"] - update["start"]
    row[_DST_PORT], row[_PROTOCOL] = (0 if icmp else np.int64(update["port"][1 - client])), update["protocol"]
    row[_DURATION] = duration
    row[_BYTE_RATE] = _ratio(series[_ALL_LENGTHS, _TOTAL] * SECOND, duration)
    row[_PACKET_RATE] = _ratio(total_packets(update) * SECOND, duration)
    _summarise(series[_ALL_GAPS], _FLOW_GAPS, row)
    _summarise(series[_ALL_LENGTHS], _LENGTH_COLUMNS, row)
    _summarise(series[_ACTIVE], _ACTIVE_COLUMNS, row)
    _summarise(series[_IDLE], _IDLE_COLUMNS, row)
    row[_VARIANCE], row[_AVERAGE_SIZE] = _variance(series[_ALL_LENGTHS]), _mean(series[_ALL_LENGTHS])
    for bit, place in _FLAGS:
        row[place] = record["flag_counts"][0, bit] + record["flag_counts"][1, bit]
    row[_DOWN_UP] = _ratio(update["packets"][1 - client], update["packets"][client])
    row[_DATA_PACKETS], row[_SMALLEST_HEADER] = update["data_packets"][client], record["smallest_header"][client]
    row[_ICMP_CODE] = np.int64(update["icmp_code"]) if icmp else -1
    row[_ICMP_TYPE] = np.int64(update["port"][client]) if icmp else -1
    row[_TCP_TIME] = duration + update["earlier_time"] if update["protocol"] == TCP else 0


@subroutine
def _describe_direction(update: Record, record: Record, direction: int, row: np.ndarray) -> None:
    side, series = np.int64(update["client"]) ^ direction, record["series"]
    packets, payload = update["packets"][side], update["payload"][side]
    row[_PACKETS[direction]], row[_BYTES[direction]] = packets, payload
    _summarise(series[_LENGTHS + side], _SIDE_LENGTHS[direction], row)
    row[_SIDE_GAPS[direction][0]] = series[_GAPS + side, _TOTAL]
    _summarise(series[_GAPS + side], _SIDE_GAPS[direction][1], row)
    for bit, places in _SIDE_FLAGS:
        row[places[direction]] = record["flag_counts"][side, bit]
    row[_HEADER_BYTES[direction]], row[_WINDOWS[direction]] = record["header_bytes"][side], record["first_window"][side]
    row[_SIDE_RATES[direction]] = _ratio(packets * SECOND, update["last"] - update["start"])
    row[_SEGMENT_SIZES[direction]] = _mean(series[_LENGTHS + side])
    bulk_bytes, bulk_packets, bulk_rate = _BULKS[direction]
    row[bulk_bytes] = _ratio(record["bulk_bytes"][side], record["bulks"][side])
    row[bulk_packets] = _ratio(record["bulk_packets"][side], record["bulks"][side])
    row[bulk_rate] = _ratio(record["bulk_bytes"][side] * SECOND, record["bulk_time"][side])
    row[_SUBFLOWS[direction][0]] = _ratio(packets, record["subflow_gaps"])
    row[_SUBFLOWS[direction][1]] = _ratio(payload, record["subflow_gaps"])


@inlined
def _summarise(series: np.ndarray, places: tuple[int, ...], row: np.ndarray) -> None:
    row[places[0]], row[places[1]] = _mean(series), np.sqrt(_variance(series))
    row[places[2]], row[places[3]] = series[_HIGHEST], series[_LOWEST]


@inlined
def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


@inlined
def _add_packet(records: np.ndarray, slot: int, side: int, packet: Record) -> None:
    if not records[slot]["in_use"]:
        records[slot] = _BLANK[0]
        records[slot]["in_use"] = 1
        records[slot]["latest"] = records[slot]["active_since"] = packet["time"]
    record = records[slot]
    series = record["series"]
    now = max(packet["time"], record["latest"])  # An out-of-order packet must not give a negative gap.
    if series[_ALL_LENGTHS, _COUNT]:
        _add_gap(record, now)
    if series[_LENGTHS + side, _COUNT]:
        _observe(series, _GAPS + side, now - record["last"][side])
    if record["smallest_header"][side] == 0:  # Only later fragments so far, which have no header.
        record["smallest_header"][side], record["first_window"][side] = packet["header"], packet["window"]
    elif packet["header"]:
        record["smallest_header"][side] = min(record["smallest_header"][side], np.int32(packet["header"]))
    _observe(series, _LENGTHS + side, packet["payload"])
    _observe(series, _ALL_LENGTHS, packet["payload"])
    record["last"][side] = record["latest"] = now
    record["header_bytes"][side] += packet["header"]
    if packet["protocol"] == TCP:
        for bit in range(8):
            record["flag_counts"][side, bit] += packet["flags"] >> bit & 1
    if packet["payload"]:
        _extend_run(record, side, packet["payload"], now)


@inlined
def _add_gap(record: Record, now: int) -> None:
    gap = now - record["latest"]
    _observe(record["series"], _ALL_GAPS, gap)
    record["subflow_gaps"] += gap > _SUBFLOW_GAP
    if gap > _IDLE_GAP:
        if record["latest"] > record["active_since"]:
            _observe(record["series"], _ACTIVE, record["latest"] - record["active_since"])
        _observe(record["series"], _IDLE, gap)
        record["active_since"] = now


@inlined
def _extend_run(record: Record, side: int, size: int, now: int) -> None:
    if not record["run_packets"] or side != record["run_side"] or now - record["run_last"] > _BULK_GAP:
        record["run_side"], record["run_packets"], record["run_bytes"], record["run_start"] = side, 0, 0, now
    record["run_packets"] += 1
    record["run_bytes"] += size
    if record["run_packets"] >= _BULK_PACKETS:
        fresh = record["run_packets"] == _BULK_PACKETS
        record["bulks"][side] += fresh
        record["bulk_packets"][side] += _BULK_PACKETS if fresh else 1
        record["bulk_bytes"][side] += record["run_bytes"] if fresh else size
        record["bulk_time"][side] += now - record["run_start"] if fresh else now - record["run_last"]
    record["run_last"] = now


@inlined
def _observe(series: np.ndarray, which: int, value: float) -> None:
    count = series[which, _COUNT]
    if count:
        # Welford's update, in the form that needs only the sum.
        series[which, _SQUARES] += (count * value - series[which, _TOTAL]) ** 2 / (count * (count + 1))
    series[which, _LOWEST] = min(series[which, _LOWEST], value) if count else value
    series[which, _HIGHEST] = max(series[which, _HIGHEST], value)
    series[which, _COUNT] += 1
    series[which, _TOTAL] += value


@inlined
def _mean(series: np.ndarray) -> float:
    return series[_TOTAL] / max(series[_COUNT], 1)


@inlined
def _variance(series: np.ndarray) -> float:
    return series[_SQUARES] / max(series[_COUNT] - 1, 1)
