"""What an operator can say about detection."""

from datetime import UTC, datetime
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from ids_daemon.capture.records import PRIVATE_NETWORKS

Sensitivity = Literal["off", "low", "normal", "high"]


class Network:
    """An address or a prefix, as written in the config."""

    def __init__(self, text: str) -> None:
        self.range: IPv4Network | IPv6Network = ip_network(text, strict=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and self.range == other.range

    def __hash__(self) -> int:
        return hash(self.range)


class Expiry:
    """A day, or a time. Without a zone it is UTC."""

    def __init__(self, text: str) -> None:
        moment = datetime.fromisoformat(text)
        self.moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)


class Allowance(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Flows that match everything that is set raise no incident."""

    attacker: Network | None = None
    victim: Network | None = None
    port: Annotated[int, Meta(ge=0, le=65_535)] | None = None
    label: str | None = field(default=None, name="class")
    reason: Annotated[str, Meta(min_length=1)]
    expires: Expiry | None = None

    def __post_init__(self) -> None:
        if not (self.attacker or self.victim):
            raise ValueError(
                "an entry needs an attacker or a victim; to drop a whole class, set its sensitivity to off"
            )

    @property
    def expiry(self) -> int | None:
        """In microseconds of packet time."""
        return max(int(self.expires.moment.timestamp() * 1e6), 1) if self.expires else None


class DetectionSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    home_networks: list[Network] | None = None
    """None stands for the private ranges and the sensor's own addresses."""
    sensitivity: dict[str, Sensitivity] = field(default_factory=dict)
    allow: list[Allowance] = field(default_factory=list)

    def home(self, own_addresses: list[str]) -> list[IPv4Network | IPv6Network]:
        if self.home_networks is not None:
            return [network.range for network in self.home_networks]
        return [*PRIVATE_NETWORKS, *map(ip_network, own_addresses)]
