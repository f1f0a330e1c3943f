"""What every detector takes and yields."""

from msgspec import Struct


class Unusual(Struct, frozen=True):
    feature: str
    value: int
    normal_up_to: int | None
