"""How the daemon is doing, as it last wrote it to the state directory. Times are microseconds since 1970."""

import msgspec
from msgspec import Struct

from ids_daemon.store.state import StateDirectory

STATUS_SECONDS = 5
"""How often the daemon writes it."""


class InputStatus(Struct, frozen=True, kw_only=True):
    """An interface, a NetFlow port or a followed log."""

    name: str
    state: str
    working: bool
    received: int
    per_second: float
    last_heard: int | None


class SinkStatus(Struct, frozen=True, kw_only=True):
    name: str
    failing: bool
    delivered: int
    waiting: int
    lost: int


class Hits(Struct, frozen=True):
    flows: int
    last: int | None


class SensorStatus(Struct, frozen=True, kw_only=True):
    time: int
    started: int
    pid: int
    stopped: bool = False
    """It was written at an orderly stop."""
    name: str
    version: str
    model: str
    unit: str
    """What the inputs deliver: `packet` or `flow record`."""
    inputs: list[InputStatus]
    drops: int
    open_flows: int
    open_incidents: int
    sinks: list[SinkStatus]
    faults: list[str]
    """Why it is blind, wholly or in part."""
    warnings: list[str]
    hits: dict[str, Hits]
    """For each silence that the daemon has taken up, counted over all its runs."""


def save_status(state: StateDirectory, status: SensorStatus) -> None:
    with state.writing(state.sensor_status) as stream:
        stream.write(msgspec.json.encode(status) + b"\n")


def read_status(state: StateDirectory) -> SensorStatus | None:
    """None if no daemon has left one that can be read."""
    try:
        return msgspec.json.decode(state.sensor_status.read_bytes(), type=SensorStatus)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return None
