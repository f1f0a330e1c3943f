"""What the mappings of all formats share: times, protocols, and the two ends of a flow or a message."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from ids_daemon.decode.flow_records import Records
from ids_daemon.decode.records import ICMP, ICMP6, SCTP, SECOND, TCP, UDP, protocol_name
from ids_daemon.sources.logs.tables import Columns
from ids_daemon.sources.logs.texts import parse_addresses

BROKEN, OTHER_EVENT, NO_DATA, NOT_IP = "broken_line", "other_event", "no_data", "not_ip"
"""The reasons why a line gives nothing."""
UNKNOWN = pl.lit(None, pl.Int64)
END_OF_TIME = 7_000_000_000 * SECOND

Pair = tuple[pl.Expr, pl.Expr]

_TIME_FORMATS = ("%Y-%m-%dT%H:%M:%S%.f%#z", "%Y/%m/%d %H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f")
_FIRST_MILLISECOND = 1e11  # As seconds, this is in the year 5138.
_PROTOCOLS = {protocol_name(number).lower(): number for number in range(256)}
_PROTOCOLS |= {str(number): number for number in range(256)}
_PROTOCOLS |= {"icmp6": ICMP6, "icmpv6": ICMP6, "ipv6-icm": ICMP6, "ipnip": 4, "unknown_transport": 255}
_PROTOCOLS |= dict.fromkeys(("rtp", "rtcp", "udt"), UDP)  # Argus names what it finds inside.


class Format(NamedTuple):
    """The columns that a kind of log may have, and what makes records of a table of them."""

    columns: Columns
    records: Callable[[pl.DataFrame], list[Records]]


class Ends(NamedTuple):
    """When a flow or a message began, and between whom. The source comes first."""

    time: pl.Expr
    protocol: pl.Expr
    address: Pair
    port: Pair

    def fill(self, table: pl.DataFrame, records: np.ndarray) -> np.ndarray:
        """Write these fields of a flow record or name event for each row. Returns which rows are sound."""
        time, protocol, *ports = numbers(table, self.time, self.protocol, *self.port)
        sound = (time >= 0) & (time < END_OF_TIME) & (protocol >= 0) & (protocol < 256)
        has_ports = (protocol == TCP) | (protocol == UDP) | (protocol == SCTP)
        has_types = (protocol == ICMP) | (protocol == ICMP6)
        for side, (texts, port) in enumerate(zip(evaluated(table, *self.address), ports, strict=True)):
            records["address"][:, side], valid = parse_addresses(texts)
            records["port"][:, side] = np.maximum(port, 0) * (has_ports | has_types)
            sound &= valid & (port < 1 << 16) & ((port >= 0) | ~has_ports)
        records["time"], records["protocol"] = time, protocol
        if has_types.any():  # Zeek has one name for both.
            records["protocol"][has_types & (records["address"][:, :, 0] != 0).any(axis=1)] = ICMP6
        return sound


def evaluated(table: pl.DataFrame, *values: pl.Expr) -> list[pl.Series]:
    """A column for each, even if it is a constant."""
    named = {f"value {place}": value for place, value in enumerate(values)}
    result = table.with_columns(**named)
    return [result[name] for name in named]


def numbers(table: pl.DataFrame, *values: pl.Expr) -> list[np.ndarray]:
    """With -1 for null."""
    columns = evaluated(table, *(value.cast(pl.Int64, strict=False).fill_null(-1) for value in values))
    return [column.to_numpy() for column in columns]


def microseconds(seconds: pl.Expr) -> pl.Expr:
    return (seconds * SECOND).round().cast(pl.Int64, strict=False)


def parse_times(texts: pl.Series) -> pl.Series:
    """Microseconds since 1970, from seconds, milliseconds or a date. A date without a zone is in UTC."""
    number = pl.first()
    seconds = pl.when(number < _FIRST_MILLISECOND).then(number).otherwise(number / 1000)
    times = texts.cast(pl.Float64, strict=False).to_frame().select(microseconds(seconds)).to_series()
    for pattern in _TIME_FORMATS:
        if times.null_count() > texts.null_count():
            times = times.fill_null(texts.str.to_datetime(pattern, time_unit="us", strict=False).dt.epoch("us"))
    return times.alias(texts.name)


def by_value(texts: pl.Series, number_of: Callable[[str], int | None]) -> pl.Series:
    """For a column of few distinct texts: the function is called once for each."""
    if texts.null_count() == len(texts):
        return texts.cast(pl.Int64)
    distinct = texts.unique().drop_nulls()
    return pl.Series(texts.name, map(number_of, distinct), pl.Int64).gather(texts.cast(pl.Enum(distinct)).to_physical())


def parse_protocols(texts: pl.Series) -> pl.Series:
    return by_value(texts, lambda text: _PROTOCOLS.get(text.lower().lstrip("0") or "0"))


def pair(source: str, destination: str) -> Pair:
    return pl.col(source), pl.col(destination)


def where(condition: pl.Expr, chosen: Pair, otherwise: Pair) -> Pair:
    source, destination = (pl.when(condition).then(chosen[side]).otherwise(otherwise[side]) for side in range(2))
    return source, destination
