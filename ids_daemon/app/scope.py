"""A verdict's scope in words."""

from ids_daemon.addresses import AddressSet
from ids_daemon.decode.records import protocol_name
from ids_daemon.model.site import AT_HOME, Scope

_MOST_SHOWN = 50


def scope_lines(scope: Scope) -> list[str]:
    sides = AT_HOME[scope.direction] if scope.direction else (None, None)
    ports = [str(first) if first == last else f"{first}-{last}" for first, last in scope.ports or ()]
    facts = {
        "attackers": _hosts(scope.attackers, sides[0]),
        "victims": _hosts(scope.victims, sides[1]),
        "protocols": ", ".join(map(protocol_name, scope.protocols or ())) or "any",
        "ports": "none" if ports == ["0"] else ", ".join(ports) or "any",
        "direction": scope.direction or "any",
    }
    return [f"  {name:<11}{text}" for name, text in facts.items()]


def _hosts(hosts: AddressSet | None, at_home: bool | None) -> str:
    if hosts:
        texts = hosts.texts()
        more = len(texts) - _MOST_SHOWN
        return ", ".join(texts[:_MOST_SHOWN]) + (f" and {more:,} more addresses or ranges" if more > 0 else "")
    if at_home is None:
        return "any host"
    return f"any host {'inside' if at_home else 'outside'} the home networks, as there were too many to list"
