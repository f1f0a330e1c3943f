"""The `kyoto` feature set: the 14 traffic columns of Kyoto 2006+, and the protocol."""

import numpy as np

from ids_daemon.config import FlowSettings
from ids_daemon.decode.records import SECOND, Record
from ids_daemon.features.connection import (
    KYOTO_SERVICE_TABLE,
    KYOTO_SERVICES,
    PROTOCOLS,
    STATES,
    protocol_of,
    service_of,
    state_of,
)
from ids_daemon.features.extractor import Columns
from ids_daemon.features.history import HOST, PAIR, RECENT, SERVICE, HistoryExtractor, Survey, rate
from ids_daemon.jit import inlined, kernel

COLUMNS = Columns()
_DURATION = COLUMNS.add("duration", "s", "From the first packet to the last.")
_SERVICE = COLUMNS.add("service", "name", "The service, by server port.", KYOTO_SERVICES)
_SRC_BYTES = COLUMNS.count("src_bytes", "bytes", "Payload from the client.")
_DST_BYTES = COLUMNS.count("dst_bytes", "bytes", "Payload from the server.")
_COUNT = COLUMNS.count("count", "flows", "Earlier connections from this client to this host in 2 s; at most 100.")
_SAME_SRV = COLUMNS.add("same_srv_rate", "share", "Of `count`: those to this service.")
_SERROR = COLUMNS.add("serror_rate", "share", "Of `count`: those in state S0, S1, S2, S3 or SH.")
_SRV_SERROR = COLUMNS.add("srv_serror_rate", "share", "The same, of earlier connections to this service in 2 s.")
_HOST_COUNT = COLUMNS.count("dst_host_count", "flows", "Of this host's last 100 connections: those from this client.")
_HOST_SRV_COUNT = COLUMNS.count("dst_host_srv_count", "flows", "Of the same 100: those to this service.")
_HOST_SAME_PORT = COLUMNS.add("dst_host_same_src_port_rate", "share", "Of `dst_host_count`: those from this port.")
_HOST_SERROR = COLUMNS.add("dst_host_serror_rate", "share", "As `serror_rate`, of `dst_host_count`.")
_HOST_SRV_SERROR = COLUMNS.add("dst_host_srv_serror_rate", "share", "The same, of `dst_host_srv_count`.")
_FLAG = COLUMNS.add("flag", "name", "How the connection opened and ended.", STATES)
_PROTOCOL = COLUMNS.add("protocol", "name", "The transport protocol.", PROTOCOLS)

_SURVEYS = (Survey(PAIR, 100, RECENT), Survey(SERVICE, 100, RECENT), Survey(HOST, 100))
_RECENT_PAIR, _RECENT_SERVICE, _THIS_HOST = range(3)


@kernel
def _describe_all(
    updates: np.ndarray, picks: np.ndarray, counts: np.ndarray, services: np.ndarray, rows: np.ndarray
) -> None:
    for number in range(len(picks)):
        _describe(updates[picks[number]], services, counts[number], rows[number])


@inlined
def _describe(update: Record, services: np.ndarray, surveys: np.ndarray, row: np.ndarray) -> None:
    row[_DURATION] = (update["last"] - update["start"]) / SECOND
    row[_SERVICE], row[_FLAG], row[_PROTOCOL] = service_of(update, services), state_of(update), protocol_of(update)
    row[_SRC_BYTES], row[_DST_BYTES] = update["payload"][update["client"]], update["payload"][1 - update["client"]]
    pair, service, host = surveys[_RECENT_PAIR], surveys[_RECENT_SERVICE], surveys[_THIS_HOST]
    row[_COUNT] = pair["all"]
    row[_SAME_SRV], row[_SERROR] = rate(pair["same_service"], pair["all"]), rate(pair["syn_errors"], pair["all"])
    row[_SRV_SERROR] = rate(service["syn_errors"], service["all"])
    row[_HOST_COUNT], row[_HOST_SRV_COUNT] = host["same_source"], host["same_service"]
    row[_HOST_SAME_PORT] = rate(host["source_same_port"], host["same_source"])
    row[_HOST_SERROR] = rate(host["source_syn_errors"], host["same_source"])
    row[_HOST_SRV_SERROR] = rate(host["service_syn_errors"], host["same_service"])


class KyotoExtractor(HistoryExtractor):
    def __init__(self, settings: FlowSettings) -> None:
        super().__init__(settings, len(COLUMNS.features), KYOTO_SERVICE_TABLE, _SURVEYS, _describe_all)
