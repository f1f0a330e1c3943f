"""Zeek's logs of connections and names."""

from collections.abc import Sequence
from functools import cache, partial

import polars as pl
from polars import col

from ids_daemon.decode.flow_records import Records
from ids_daemon.decode.names.events import Kind, Via
from ids_daemon.decode.records import ACK, FIN, ICMP, ICMP6, ICMP_PARTNERS, PSH, RST, SYN, TCP, UDP
from ids_daemon.sources.logs.fields import (
    OTHER_EVENT,
    Ends,
    Format,
    by_value,
    microseconds,
    pair,
    parse_protocols,
    parse_times,
    where,
)
from ids_daemon.sources.logs.flows import Flows
from ids_daemon.sources.logs.layouts import ZEEK_ENDS, ZEEK_MARKERS, Log
from ids_daemon.sources.logs.names import Events, LookUps, hellos, requests

_TEXT, _COUNT, _SECONDS = pl.String(), pl.Int64(), pl.Float64()
_COMMON = {"ts": _TEXT, "id.orig_h": _TEXT, "id.orig_p": _COUNT, "id.resp_h": _TEXT, "id.resp_p": _COUNT}
_ENDS = Ends(col("ts"), col("proto"), pair("id.orig_h", "id.resp_h"), pair("id.orig_p", "id.resp_p"))
_OVER_TCP = _ENDS._replace(protocol=pl.lit(TCP))

_LETTERS = {"S": SYN, "H": SYN | ACK, "A": ACK, "D": PSH | ACK, "F": FIN, "R": RST, "I": FIN | RST, "Q": SYN | FIN}
# For logs without a history, the usual one of each state.
_HISTORIES = {
    **{"S0": "S", "REJ": "Sr", "S1": "ShA", "SF": "ShAFf", "S2": "ShAF", "S3": "ShAf", "RSTO": "ShAR", "RSTR": "ShAr"},
    **{"RSTOS0": "SR", "RSTRH": "hr", "SH": "SF", "SHR": "hf"},
}
_SAW_OPENING, _FLIPPED = 1 << 16, 1 << 17
_PAIRED_ICMP_TYPES = [kind for kind in range(256) if ICMP_PARTNERS[:, kind].max() >= 0]
_DHCP_FROM_CLIENT = {"REQUEST": 3, "INFORM": 8, "DISCOVER": 1}
_DHCP_FROM_SERVER = {"ACK": 5, "NAK": 6, "OFFER": 2}


@cache
def _flags_of(letters: frozenset[str]) -> tuple[int, int]:
    """The TCP flags of the originator, whose letters are capitals, and of the responder."""
    sides = [0, 0]
    for letter in letters:
        sides[letter.islower()] |= _LETTERS.get(letter.upper(), 0)
    # Zeek does not note the ACK that goes with a FIN in a conversation, or with the RST that refuses a SYN.
    source, destination = (
        own | ACK if (own & FIN and other & ~RST) or (own == RST and other == SYN) else own
        for own, other in (sides, sides[::-1])
    )
    return source, destination


def _read_history(history: str) -> int:
    """Both sides' flags and what is known of the originator, as the bits of one number."""
    source, destination = _flags_of(frozenset(history) & frozenset("SHADFRIQshadfriq"))
    return source | destination << 8 | _SAW_OPENING * ("S" in history or "h" in history) | _FLIPPED * ("^" in history)


def _connections(table: pl.DataFrame) -> list[Records]:
    known = by_value(table["history"], _read_history)
    if known.has_nulls():
        known = known.fill_null(by_value(table["conn_state"], lambda state: _read_history(_HISTORIES.get(state, ""))))
    table = table.with_columns(
        parse_times(table["ts"]),
        known.fill_null(0),
        proto=pl.coalesce(pl.when(col("ip_proto") < 256).then("ip_proto"), parse_protocols(table["proto"])),
    )
    history, is_tcp, (source_port, _) = col("history"), col("proto") == TCP, _ENDS.port
    flags = history & 0xFF, history // 0x100 & 0xFF
    # In the place of the code, Zeek gives the type that answers a request.
    is_paired = col("proto").is_in([ICMP, ICMP6]) & source_port.is_in(_PAIRED_ICMP_TYPES)
    without_data = pl.when(is_tcp, history & 0xFFFF != 0, history & (PSH | PSH << 8) == 0).then(0)
    spoke_first = (history & _FLIPPED == 0) & col("orig_pkts").ne_missing(0)
    mapping = Flows(
        _ENDS._replace(port=where(is_paired, (source_port, pl.lit(0)), _ENDS.port)),
        last=col("ts") + microseconds(col("duration")),
        packets=pair("orig_pkts", "resp_pkts"),
        bytes=pair("orig_ip_bytes", "resp_ip_bytes"),
        payload=(col("orig_bytes").fill_null(without_data), col("resp_bytes").fill_null(without_data)),
        flags=flags,
        from_client=pl.when(is_tcp).then(history & _SAW_OPENING != 0).otherwise(spoke_first),
        answered=(flags[1] != 0) | (col("resp_bytes") > 0),
        vlan=col("vlan"),
    )
    return [mapping.records(table)]


def _look_ups(table: pl.DataFrame) -> list[Records]:
    table = table.with_columns(parse_times(table["ts"]), parse_protocols(table["proto"]).fill_null(UDP))
    plain = col("opcode").fill_null(0) == 0
    mapping = LookUps(
        _ENDS,
        name=col("query"),
        id=col("trans_id"),
        record_type=col("qtype"),
        asked=plain & col("query").is_not_null(),
        rcode=pl.when(plain).then(pl.coalesce("rcode", pl.when(col("answers").is_not_null()).then(0))),
        answers=col("answers"),
        lifetimes=col("TTLs"),
        delay=microseconds(col("rtt")),
        # Zeek takes RD and the type from the question. If it saw only the response, RD is false and there is no type.
        iterative=col("RD").str.to_lowercase().is_in(["f", "false"]) & col("qtype").is_not_null(),
    )
    return [mapping.records(table)]


def _tls_hellos(table: pl.DataFrame) -> list[Records]:
    ends = _ENDS._replace(protocol=pl.when(col("version").str.starts_with("DTLS")).then(UDP).otherwise(TCP))
    return [hellos(ends, col("server_name")).records(table.with_columns(parse_times(table["ts"])))]


def _quic_hellos(table: pl.DataFrame) -> list[Records]:
    mapping = hellos(_ENDS._replace(protocol=pl.lit(UDP)), col("server_name"), Via.QUIC)
    return [mapping.records(table.with_columns(parse_times(table["ts"])))]


def _requests(table: pl.DataFrame) -> list[Records]:
    mapping = requests(_OVER_TCP, col("method"), col("host"), col("uri"))
    return [mapping.records(table.with_columns(parse_times(table["ts"])))]


def _leases(table: pl.DataFrame) -> list[Records]:
    """A row sums up an exchange. It gives the client's and the server's most telling message."""
    # Before Zeek 2.6, a row was an acknowledgement.
    table = table.with_columns(parse_times(table["ts"]), col("msg_types").fill_null(pl.lit(["ACK"])))
    server, nobody = pl.coalesce("server_addr", "id.resp_h"), pl.lit("0.0.0.0")
    octets = server.str.split(".").list.eval(pl.element().cast(pl.Int64, strict=False))
    fields = {
        "kind": pl.lit(Kind.DHCP.value),
        "via": pl.lit(Via.DHCP.value),
        "id": col("trans_id"),
        "mac": col("mac").str.replace_all(":", "").str.to_integer(base=16, strict=False),
        "dhcp_type": col("dhcp_type"),
    }
    granted = fields | {
        "lifetime": col("lease_time"),
        "dhcp_server": sum((octets.list.get(at, null_on_oob=True) * 256 ** (3 - at) for at in range(4)), pl.lit(0)),
    }
    messages = (
        (_DHCP_FROM_CLIENT, col("client_addr"), (68, 67), pl.coalesce("requested_addr", "client_addr"), fields),
        (_DHCP_FROM_SERVER, server, (67, 68), pl.coalesce("assigned_addr", "assigned_ip", "client_addr"), granted),
    )
    records = []
    for types, sender, (source_port, destination_port), subject, numbers in messages:
        kind = pl.coalesce(pl.when(col("msg_types").list.contains(name)).then(code) for name, code in types.items())
        addresses = sender.fill_null(nobody), pl.lit("255.255.255.255")
        ends = Ends(col("ts"), pl.lit(UDP), addresses, (pl.lit(source_port), pl.lit(destination_port)))
        mapping = Events(ends, pl.coalesce("host_name", "client_fqdn"), numbers, subject, keep_case=True)
        records.append(mapping.records(table.with_columns(dhcp_type=kind).drop_nulls("dhcp_type")))
    return records


FORMATS = {
    Log.CONN: Format(
        _COMMON
        | {"proto": _TEXT, "duration": _SECONDS, "conn_state": _TEXT, "history": _TEXT, "ip_proto": _COUNT}
        | {f"{side}_{count}": _COUNT for side in ("orig", "resp") for count in ("bytes", "pkts", "ip_bytes")}
        | {"vlan": _COUNT},
        _connections,
    ),
    Log.DNS: Format(
        _COMMON
        | {"proto": _TEXT, "query": _TEXT, "rtt": _SECONDS, "answers": pl.List(_TEXT), "TTLs": pl.List(_SECONDS)}
        | dict.fromkeys(("trans_id", "qtype", "rcode", "opcode"), _COUNT)
        | {"RD": _TEXT},
        _look_ups,
    ),
    Log.QUIC: Format(_COMMON | {"server_name": _TEXT}, _quic_hellos),
    Log.SSL: Format(_COMMON | {"server_name": _TEXT, "version": _TEXT}, _tls_hellos),
    Log.HTTP: Format(_COMMON | dict.fromkeys(("method", "host", "uri"), _TEXT), _requests),
    Log.DHCP: Format(
        _COMMON
        | dict.fromkeys(("mac", "host_name", "client_fqdn", "client_addr", "server_addr"), _TEXT)
        | dict.fromkeys(("requested_addr", "assigned_addr", "assigned_ip"), _TEXT)
        | {"msg_types": pl.List(_TEXT), "lease_time": _SECONDS, "trans_id": _COUNT},
        _leases,
    ),
}


def _json_lines(logs: Sequence[Log], table: pl.DataFrame) -> list[Records]:
    """Shippers put the lines of all logs in one file, so each line is told by its own fields."""
    table = table.with_columns(pl.coalesce(name, name.replace(".", "_")) for name in ZEEK_ENDS)
    records = []
    for log in logs:
        groups = ZEEK_MARKERS[log]
        possible = [group for group in groups if all(table[name].null_count() < len(table) for name in group)]
        if possible:
            marked = pl.any_horizontal(pl.all_horizontal(col(*group).is_not_null()) for group in possible)
            records += FORMATS[log].records(table.filter(marked))
            table = table.filter(~marked)
    return [*records, Records(skipped={OTHER_EVENT: len(table)})]


def _json_format(*logs: Log) -> Format:
    markers = {name: _TEXT for log in logs for group in ZEEK_MARKERS[log] for name in group}
    columns = {name: kind for log in logs for name, kind in FORMATS[log].columns.items()}
    underscored = {name.replace(".", "_"): _COMMON[name] for name in ZEEK_ENDS}
    return Format(markers | columns | underscored, partial(_json_lines, logs))


JSON_ANY = _json_format(*ZEEK_MARKERS)
JSON_CONN = _json_format(Log.CONN)
"""Faster, for as long as a file holds nothing else."""
