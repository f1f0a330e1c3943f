"""What a model says about each of its classes. The detector knows no class by name."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

NORMAL = "normal"

Severity = Annotated[int, Meta(ge=1, le=4)]


class ClassSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """How the flagged flows of one class become an incident."""

    name: Annotated[str, Meta(min_length=1, max_length=200)]
    grouping: Literal["source", "victim", "pair"] = "pair"
    evidence: Annotated[float, Meta(ge=1, le=1e9)] = 10
    """Flagged flows that open an incident."""
    quiet_seconds: Annotated[float, Meta(ge=1, le=86_400)] = 300
    """An incident closes, and evidence is forgotten, after this long without a flagged flow."""
    severity: Severity = 2
    inbound_severity: Severity = 3
    """The severity when the attacker is outside the home networks."""
    attack_id: str | None = None
    """The MITRE ATT&CK technique."""
    explanation: str = "$flows from $sources to $victims in $duration, $failed"
    context: dict[str, str] = {}
    """Phrases by feature name. The one whose feature is largest follows the explanation."""


def class_spec(name: str) -> ClassSpec:
    """The settings for a training label. A label of the user's own gets the defaults."""
    return _KNOWN.get(name) or ClassSpec(name)


_KNOWN: dict[str, ClassSpec] = {}
