"""What the operator said about an incident, and which traffic that holds for."""

from ipaddress import ip_address
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from ids_daemon.addresses import AddressSet
from ids_daemon.capture.records import ICMP, ICMP6, TCP, UDP
from ids_daemon.model.checks import require

TRUE, FALSE = "true", "false"
MAX_PORT_RANGES = 32
Direction = Literal["inbound", "outbound", "internal", "external"]
AT_HOME: dict[Direction, tuple[bool, bool]] = {
    "internal": (True, True),
    "outbound": (True, False),
    "inbound": (False, True),
    "external": (False, False),
}
"""Whether the attacker, and the victim, is in the home networks."""
Port = Annotated[int, Meta(ge=0, le=65_535)]
_PROTOCOL_COLUMNS = {"icmp_kind": (ICMP, ICMP6), "is_tcp": (TCP,), "is_udp": (UDP,)}


class Scope(Struct, frozen=True, forbid_unknown_fields=True):
    """None stands for any. Hosts that were too many to list must lie on their side of the direction."""

    attackers: AddressSet | None
    victims: AddressSet | None
    protocols: Annotated[list[Annotated[int, Meta(ge=0, le=255)]], Meta(max_length=256)] | None
    ports: Annotated[list[tuple[Port, Port]], Meta(max_length=MAX_PORT_RANGES)] | None
    """The first and last of each range."""
    direction: Direction | None

    def __post_init__(self) -> None:
        require(self.attackers or self.victims, "a verdict names no host")

    @property
    def unbounded(self) -> bool:
        """Whether one end may be any host at all."""
        return not (self.direction or (self.attackers and self.victims))


class Verdict(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """What the operator said of an incident: false, true, or the class that it should have had."""

    incident_id: str
    said: Annotated[str, Meta(min_length=1, max_length=200)]
    label: str
    """The class that the model gave it."""
    # Release 0.1 stored these three instead of a scope. They are empty or None where the incident had several.
    attackers: Annotated[list[str], Meta(max_length=16)] | UnsetType = UNSET
    victim: str | UnsetType | None = UNSET
    port: Port | UnsetType | None = UNSET
    latest_row: dict[str, float]
    peak_row: dict[str, float]
    scope: Scope | UnsetType = UNSET

    def __post_init__(self) -> None:
        hosts = [*(self.attackers or ()), *([self.victim] if isinstance(self.victim, str) else ())]
        require(list(map(ip_address, hosts)) or self.scope, "a verdict names no host")

    @property
    def covered(self) -> Scope:
        if self.scope is not UNSET:
            return self.scope
        ports = [(self.port, self.port)] if isinstance(self.port, int) else None
        return Scope(
            AddressSet.from_texts(self.attackers) if self.attackers else None,
            AddressSet.from_texts([self.victim]) if self.victim else None,
            protocols_in(self.peak_row) or (protocols_in(self.latest_row) if ports else None),
            ports,
            None,
        )


def protocols_in(row: dict[str, float]) -> list[int] | None:
    """The protocols that a row of features shows, if it shows any."""
    return sorted(number for name, numbers in _PROTOCOL_COLUMNS.items() if row.get(name) for number in numbers) or None
