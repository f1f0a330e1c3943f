"""The `kdd` feature set: the 28 columns of KDD'99 and NSL-KDD that need no payload."""

import numpy as np

from ids_daemon.config import FlowSettings
from ids_daemon.decode.records import ICMP, ICMP6, SECOND, Record
from ids_daemon.features.connection import (
    KDD_SERVICE_TABLE,
    KDD_SERVICES,
    OTH,
    PROTOCOLS,
    REJECT_ERROR,
    RSTRH,
    STATES,
    SYN_ERROR,
    error_of,
    protocol_of,
    service_of,
    state_of,
)
from ids_daemon.features.extractor import Columns
from ids_daemon.features.history import HOST, OTHER_HOSTS, RECENT, SERVICE, HistoryExtractor, Survey, rate
from ids_daemon.jit import inlined, kernel

COLUMNS = Columns()
_DURATION = COLUMNS.count("duration", "s", "From the first packet to the last, rounded down.")
_PROTOCOL = COLUMNS.add("protocol_type", "name", "The transport protocol.", PROTOCOLS)
_SERVICE = COLUMNS.add("service", "name", "The service, by server port or ICMP type.", KDD_SERVICES)
_FLAG = COLUMNS.add("flag", "name", "How the connection opened and ended.", STATES[:RSTRH])
_SRC_BYTES = COLUMNS.count("src_bytes", "bytes", "Payload from the client.")
_DST_BYTES = COLUMNS.count("dst_bytes", "bytes", "Payload from the server; 0 for ICMP.")
_LAND = COLUMNS.count("land", "0 or 1", "Both ends have the same address and port.")
_WRONG_FRAGMENT = COLUMNS.count("wrong_fragment", "packets", "Inner fragments not a multiple of 8 bytes; at most 3.")
_URGENT = COLUMNS.count("urgent", "packets", "Packets with URG set; at most 255.")
_COUNT = COLUMNS.count("count", "flows", "Connections to this host in 2 s, this one included; at most 511.")
_SRV_COUNT = COLUMNS.count("srv_count", "flows", "Connections to this service in 2 s; at most 511.")
_SERROR = COLUMNS.add("serror_rate", "share", "Of `count`: those in state S0, S1, S2, S3 or SH.")
_SRV_SERROR = COLUMNS.add("srv_serror_rate", "share", "The same, of `srv_count`.")
_RERROR = COLUMNS.add("rerror_rate", "share", "Of `count`: those refused or reset.")
_SRV_RERROR = COLUMNS.add("srv_rerror_rate", "share", "The same, of `srv_count`.")
_SAME_SRV = COLUMNS.add("same_srv_rate", "share", "Of `count`: those to this service.")
_DIFF_SRV = COLUMNS.add("diff_srv_rate", "share", "Distinct services over `count`; 0 if there is one.")
_SRV_DIFF_HOST = COLUMNS.add("srv_diff_host_rate", "share", "Distinct hosts over `srv_count`; 0 if there is one.")
_HOST_COUNT = COLUMNS.count("dst_host_count", "flows", "Connections to this host so far; at most the last 255.")
_HOST_SRV_COUNT = COLUMNS.count(
    "dst_host_srv_count", "flows", "Those to this service, after filling the 255 up with the latest to other hosts."
)
_HOST_SAME_SRV = COLUMNS.add("dst_host_same_srv_rate", "share", "Of `dst_host_count`: those to this service.")
_HOST_DIFF_SRV = COLUMNS.add("dst_host_diff_srv_rate", "share", "Distinct services over it; 0 if there is one.")
_HOST_SAME_PORT = COLUMNS.add("dst_host_same_src_port_rate", "share", "Of it: those from this client port.")
_HOST_DIFF_HOST = COLUMNS.add(
    "dst_host_srv_diff_host_rate", "share", "Distinct hosts over `dst_host_srv_count`; 0 if there is one."
)
_HOST_SERROR = COLUMNS.add("dst_host_serror_rate", "share", "As `serror_rate`, of `dst_host_count`.")
_HOST_SRV_SERROR = COLUMNS.add("dst_host_srv_serror_rate", "share", "The same, of `dst_host_srv_count`.")
_HOST_RERROR = COLUMNS.add("dst_host_rerror_rate", "share", "As `rerror_rate`, of `dst_host_count`.")
_HOST_SRV_RERROR = COLUMNS.add("dst_host_srv_rerror_rate", "share", "The same, of `dst_host_srv_count`.")

# The limits are 511 and 255 with the connection itself, which a survey leaves out.
_SURVEYS = (Survey(HOST, 510, RECENT), Survey(SERVICE, 510, RECENT), Survey(HOST, 254), Survey(OTHER_HOSTS, 254))
_RECENT_HOST, _RECENT_SERVICE, _THIS_HOST, _OTHER_HOSTS = range(4)


@kernel
def _describe_all(
    updates: np.ndarray, picks: np.ndarray, counts: np.ndarray, services: np.ndarray, rows: np.ndarray
) -> None:
    for number in range(len(picks)):
        update = updates[picks[number]]
        _describe_connection(update, services, rows[number])
        _describe_history(counts[number], error_of(state_of(update)), rows[number])


@inlined
def _describe_connection(update: Record, services: np.ndarray, row: np.ndarray) -> None:
    client, address, state = update["client"], update["address"], state_of(update)
    row[_DURATION] = (update["last"] - update["start"]) // SECOND
    row[_PROTOCOL], row[_SERVICE] = protocol_of(update), service_of(update, services)
    row[_FLAG] = state if state < RSTRH else OTH
    row[_SRC_BYTES] = update["payload"][client]
    row[_DST_BYTES] = 0 if update["protocol"] in (ICMP, ICMP6) else update["payload"][1 - client]
    same_host = address[0, 0] == address[1, 0] and address[0, 1] == address[1, 1]
    row[_LAND] = same_host and update["port"][0] == update["port"][1]
    row[_WRONG_FRAGMENT], row[_URGENT] = min(np.int64(update["wrong_fragments"]), 3), update["urgent"]


@inlined
def _describe_history(surveys: np.ndarray, error: int, row: np.ndarray) -> None:
    syn, reject = int(error == SYN_ERROR), int(error == REJECT_ERROR)

    counts = surveys[_RECENT_HOST]
    row[_COUNT] = total = counts["all"] + 1
    row[_SERROR], row[_RERROR] = rate(counts["syn_errors"] + syn, total), rate(counts["reject_errors"] + reject, total)
    row[_SAME_SRV], row[_DIFF_SRV] = rate(counts["same_service"] + 1, total), _variety(counts["distinct"], total)

    counts = surveys[_RECENT_SERVICE]
    row[_SRV_COUNT] = total = counts["all"] + 1
    row[_SRV_SERROR] = rate(counts["syn_errors"] + syn, total)
    row[_SRV_RERROR] = rate(counts["reject_errors"] + reject, total)
    row[_SRV_DIFF_HOST] = _variety(counts["distinct"], total)

    counts = surveys[_THIS_HOST]
    row[_HOST_COUNT] = total = counts["all"] + 1
    row[_HOST_SERROR] = rate(counts["syn_errors"] + syn, total)
    row[_HOST_RERROR] = rate(counts["reject_errors"] + reject, total)
    row[_HOST_SAME_SRV], row[_HOST_DIFF_SRV] = (
        rate(counts["same_service"] + 1, total),
        _variety(counts["distinct"], total),
    )
    row[_HOST_SAME_PORT] = rate(counts["same_port"] + 1, total)

    others = surveys[_OTHER_HOSTS]
    row[_HOST_SRV_COUNT] = total = counts["same_service"] + others["same_service"] + 1
    row[_HOST_SRV_SERROR] = rate(counts["service_syn_errors"] + others["service_syn_errors"] + syn, total)
    row[_HOST_SRV_RERROR] = rate(counts["service_reject_errors"] + others["service_reject_errors"] + reject, total)
    row[_HOST_DIFF_HOST] = _variety(others["service_hosts"], total)


@inlined
def _variety(other_values: int, total: int) -> float:
    """Distinct values, this connection's included, over `total`. KDD'99 gives 0 if there is only one."""
    return rate(other_values + 1, total) if other_values else 0.0


class KddExtractor(HistoryExtractor):
    def __init__(self, settings: FlowSettings) -> None:
        super().__init__(settings, len(COLUMNS.features), KDD_SERVICE_TABLE, _SURVEYS, _describe_all)
