"""Which stored incidents are asked for."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import Any

from ids_daemon.output.eve import utc
from ids_daemon.output.settings import SEVERITY_NAMES
from ids_daemon.text import printable


@dataclass(frozen=True)
class Query:
    """Every condition that is set must hold. Times are microseconds."""

    id_prefix: str = ""
    classes: Sequence[str] = ()
    severity: int | None = None
    since: int | None = None
    until: int | None = None
    network: IPv4Network | IPv6Network | None = None
    only_open: bool = False
    limit: int | None = None

    def in_words(self) -> str:
        conditions = {
            "open": self.only_open and "now",
            "of class": " or ".join(self.classes),
            "of severity at least": self.severity and SEVERITY_NAMES[self.severity],
            "involving": self.network,
            "since": self.since and utc(max(self.since, 0)),
            "until": self.until and utc(max(self.until, 0)),
        }
        chosen = ", ".join(f"{words} {value}" for words, value in conditions.items() if value)
        return f"Incidents {chosen}" if chosen else "Every stored incident"

    def in_sql(self, db: sqlite3.Connection) -> tuple[str, list[Any]]:
        """A WHERE clause for this connection, and its values."""
        tests = {
            "id >= ?": self.id_prefix or None,
            "id < ?": self.id_prefix + "~" if self.id_prefix else None,
            "severity <= ?": self.severity,
            "last >= ?": self.since,
            "start <= ?": self.until,
            "open = ?": self.only_open or None,
        }
        given = {test: value for test, value in tests.items() if value is not None}
        conditions = ["1", *given]
        if self.classes:
            conditions.append(f"class IN ({', '.join('?' * len(self.classes))})")
        if self.network:
            first, last = packed_address(str(self.network[0])), packed_address(str(self.network[-1]))
            db.create_function("involves", 1, lambda addresses: _any_between(addresses, first, last))
            # SQLite rules out most rows by the bytes that all of the network's addresses begin with.
            conditions += [
                f"instr(addresses, x'{first[: 1 + self.network.prefixlen // 8].hex()}')",
                "involves(addresses)",
            ]
        return " AND ".join(conditions), [*given.values(), *map(printable, self.classes)]


def packed_address(address: str) -> bytes:
    packed = ip_address(address).packed
    return bytes([len(packed)]) + packed


def _any_between(addresses: bytes, first: bytes, last: bytes) -> bool:
    at = 0
    while at < len(addresses):
        end = at + 1 + addresses[at]
        if first <= addresses[at:end] <= last:
            return True
        at = end
    return False
