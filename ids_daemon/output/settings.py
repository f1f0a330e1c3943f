"""What an operator can say about sinks, the incident store and metrics."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct

SeverityName = Literal["high", "medium", "low", "info"]
SEVERITIES = {"high": 1, "medium": 2, "low": 3, "info": 4}
SEVERITY_NAMES = {number: name for name, number in SEVERITIES.items()}
MEGABYTE = 1 << 20

Megabytes = Annotated[float, Meta(ge=0.0009, le=10_000_000)]
FileName = Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*$")]


def host_and_port(address: str) -> tuple[str, int]:
    """From `HOST:PORT` or `[IPv6]:PORT`."""
    found = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w-]{1,63}(?:\.[\w-]{1,63})*)):(\d{1,5})", address, re.ASCII)
    if not found or not 0 < int(found[3]) < 65_536:
        raise ValueError("the address must be HOST:PORT, such as 127.0.0.1:9477 or [::1]:9477")
    return found[1] or found[2], int(found[3])


class EveSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    enabled: bool = True
    file: FileName | None = None
    min_severity: SeverityName = "info"
    rotate_mb: Megabytes = 64
    budget_mb: Megabytes = 512
    flows: bool = False
    stats_seconds: Annotated[float, Meta(ge=1, le=86_400)] | None = None

    def __post_init__(self) -> None:
        if self.budget_mb < 2 * self.rotate_mb:
            raise ValueError("budget_mb must be at least twice rotate_mb, so that a rotated file can be kept")


class SyslogSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    address: FileName | None = None
    facility: Literal[
        "daemon", "auth", "local0", "local1", "local2", "local3", "local4", "local5", "local6", "local7"
    ] = "daemon"
    min_severity: SeverityName = "low"

    def __post_init__(self) -> None:
        if self.address and not self.address.startswith("/"):
            scheme, _, rest = self.address.partition("://")
            if scheme not in ("udp", "tcp"):
                raise ValueError("the address must be a socket such as /dev/log, udp://HOST:PORT or tcp://HOST:PORT")
            host_and_port(rest)


class WebhookSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    url: str | None = None
    format: Literal["eve", "slack"] = "eve"
    headers: dict[str, str] = {}
    timeout: Annotated[float, Meta(ge=0.1, le=300)] = 10
    min_severity: SeverityName = "low"

    def __post_init__(self) -> None:
        """The messages never quote a value: the URL and the headers are secrets."""
        if self.url is not None and not _is_web_address(self.url):
            raise ValueError("the url must be http:// or https:// and a host, in ASCII, with no space and no password")
        for name, value in self.headers.items():
            if not (re.fullmatch(r"[\w-]+", name, re.ASCII) and re.fullmatch(r"[ -~]*", value)):
                raise ValueError("each of the headers must have a plain name and one line of ASCII as its value")


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        well_formed = parts.hostname and parts.hostname.encode("idna") and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        return False
    return bool(well_formed and re.fullmatch(r"https?://[!-~]+", url))


class StoreSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    keep_days: Annotated[float, Meta(ge=0.01, le=36_500)] = 90
    max_incidents: Annotated[int, Meta(ge=1, le=100_000_000)] = 100_000


class EvidenceSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    packets: Annotated[int, Meta(ge=0, le=2_000)] = 200
    payload_bytes: Annotated[int, Meta(ge=0, le=1_500)] = 0
    budget_mb: Megabytes = 256

    @property
    def kept_payload(self) -> int | None:
        return self.payload_bytes if self.packets else None


class MetricsSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    enabled: bool = True
    address: str = "127.0.0.1:9477"

    def __post_init__(self) -> None:
        host_and_port(self.address)
