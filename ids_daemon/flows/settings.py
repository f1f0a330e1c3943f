"""The flow table's limits and timeouts."""

from typing import Annotated

from msgspec import Meta, Struct

Seconds = Annotated[float, Meta(ge=0.25, le=86_400)]
Capacity = Annotated[int, Meta(ge=64, le=50_000_000)]


class FlowSettings(Struct, frozen=True, forbid_unknown_fields=True):
    capacity: Capacity = 500_000
    window_capacity: Capacity = 500_000
    idle_timeout: Seconds = 60
    tcp_idle_timeout: Seconds = 300
    closed_timeout: Seconds = 15
    active_timeout: Seconds = 1_800
    separate_vlans: bool = False
    drop_duplicates: bool = False
