"""What an operator can say about live capture."""

from typing import Annotated

from msgspec import Meta, Struct

ANY = "any"


class CaptureSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    interfaces: Annotated[list[Annotated[str, Meta(min_length=1)]], Meta(max_length=64)] = []
    wait_for_interfaces: bool = False
    promiscuous: bool = True
    filter: Annotated[str, Meta(max_length=16_000)] = ""
    snap_length: Annotated[int, Meta(ge=96, le=65_535)] = 1_600
    ring_mb: Annotated[int, Meta(ge=8, le=2_047)] = 64

    def __post_init__(self) -> None:
        if len(set(self.interfaces)) < len(self.interfaces) or (ANY in self.interfaces and len(self.interfaces) > 1):
            raise ValueError("the interfaces overlap, so packets would count twice; name each once, or `any` alone")
