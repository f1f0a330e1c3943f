"""An incident, as the sinks see it. Times are microseconds since 1970."""

from typing import Literal

from msgspec import Struct

from ids_daemon.model.verdict import Direction

Status = Literal["opened", "updated", "closed"]
Origin = Literal["proven", "unproven", "reflected"]


class Source(Struct, frozen=True):
    ip: str
    flows: int
    packets: int
    handshake: bool
    """It completed a TCP handshake, so its address is not forged."""


class Victim(Struct, frozen=True):
    ip: str
    flows: int
    packets: int


class Unusual(Struct, frozen=True):
    feature: str
    value: int
    normal_up_to: int | None


class SampleFlow(Struct, frozen=True):
    """One flow from the most active attacker to the most active victim. ICMP has its type in `src_port`."""

    src_ip: str
    src_port: int
    dest_ip: str
    dest_port: int
    protocol: int
    icmp_code: int
    vlan: int
    interface: int
    start: int


class Extent(Struct, frozen=True):
    """All that an incident touched. It bounds a verdict, and is in no event."""

    attackers: list[str] | None
    """As `AddressSet.texts` gives them, or None if they were too many to list."""
    victims: list[str] | None
    protocols: list[int]
    ports: list[tuple[int, int]]
    """The first and last of each range."""


class Incident(Struct, frozen=True, kw_only=True):
    incident_id: str
    status: Status
    time: int
    """When this was reported."""
    start: int
    last: int
    label: str
    renamed_from: str | None = None
    """The class that the model gave it, if a verdict changed that."""
    category: str
    attack_id: str | None
    severity: int
    """From 1, the highest, to 4."""
    confidence: float
    direction: Direction
    origin: Origin
    explanation: str
    model: str
    flow: SampleFlow
    flows: int
    packets: int
    payload_bytes: int
    failed_flows: int
    handshakes: int
    ports: int
    sources: int
    victims: int
    top_sources: list[Source]
    top_victims: list[Victim]
    extent: Extent | None = None
    unusual: list[Unusual] = []
    latest_row: dict[str, float] = {}
    """The features of the latest flagged flow, and below the highest of each over all of them. Zeros are left out."""
    peak_row: dict[str, float] = {}
