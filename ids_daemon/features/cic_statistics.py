"""The packet statistics that only the `cic` set needs, kept beside each flow."""

import numpy as np

from ids_daemon.capture.records import SECOND, TCP, Record
from ids_daemon.jit import inlined

# A series is a count, sum, sum of squared deviations, minimum and maximum.
COUNT, TOTAL, _SQUARES, LOWEST, HIGHEST = range(5)
# The series of a flow. LENGTHS and GAPS have one for each side.
LENGTHS, GAPS, ALL_LENGTHS, ALL_GAPS, ACTIVE, IDLE = 0, 2, 4, 5, 6, 7

STATISTICS = np.dtype(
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
        ("run_side", "i8"),  # The current run of payload packets, which may become a bulk.
        ("run_packets", "i8"),
        ("run_bytes", "i8"),
        ("run_start", "i8"),
        ("run_last", "i8"),
        ("bulks", "i8", 2),
        ("bulk_packets", "i8", 2),
        ("bulk_bytes", "i8", 2),
        ("bulk_time", "i8", 2),
        ("owner", "i8"),  # Nonzero while a flow uses this record.
    ],
    align=True,
)
_BLANK = np.zeros(1, STATISTICS)
_IDLE_GAP, _SUBFLOW_GAP, _BULK_GAP, _BULK_PACKETS = 5 * SECOND, SECOND, SECOND, 4


@inlined
def add_packet(records: np.ndarray, slot: int, side: int, packet: Record) -> None:
    if not records[slot]["owner"]:
        records[slot] = _BLANK[0]
        records[slot]["owner"] = 1
        records[slot]["latest"] = records[slot]["active_since"] = packet["time"]
    record = records[slot]
    series = record["series"]
    now = max(packet["time"], record["latest"])  # A packet that was stored late gives no negative gap.
    if series[ALL_LENGTHS, COUNT]:
        _add_gap(record, now)
    if series[LENGTHS + side, COUNT]:
        _observe(series, GAPS + side, now - record["last"][side])
    if record["smallest_header"][side] == 0:  # Only later fragments so far, which have no header.
        record["smallest_header"][side], record["first_window"][side] = packet["header"], packet["window"]
    elif packet["header"]:
        record["smallest_header"][side] = min(record["smallest_header"][side], np.int32(packet["header"]))
    _observe(series, LENGTHS + side, packet["payload"])
    _observe(series, ALL_LENGTHS, packet["payload"])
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
    _observe(record["series"], ALL_GAPS, gap)
    record["subflow_gaps"] += gap > _SUBFLOW_GAP
    if gap > _IDLE_GAP:
        if record["latest"] > record["active_since"]:
            _observe(record["series"], ACTIVE, record["latest"] - record["active_since"])
        _observe(record["series"], IDLE, gap)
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
    count = series[which, COUNT]
    if count:
        # Welford's update, in the form that needs only the sum.
        series[which, _SQUARES] += (count * value - series[which, TOTAL]) ** 2 / (count * (count + 1))
    series[which, LOWEST] = min(series[which, LOWEST], value) if count else value
    series[which, HIGHEST] = max(series[which, HIGHEST], value)
    series[which, COUNT] += 1
    series[which, TOTAL] += value


@inlined
def mean(series: np.ndarray) -> float:
    return series[TOTAL] / max(series[COUNT], 1)


@inlined
def variance(series: np.ndarray) -> float:
    return series[_SQUARES] / max(series[COUNT] - 1, 1)
