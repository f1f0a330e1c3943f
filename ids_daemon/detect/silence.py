"""Unflagging flows that the allow-list covers, or that repeat an incident which was marked false."""

from collections import Counter
from collections.abc import Sequence
from ipaddress import ip_network
from typing import NamedTuple

import numpy as np

from ids_daemon.detect.novelty import places_of
from ids_daemon.detect.parties import RECEIVER, SENDER, ranges_of, within
from ids_daemon.detect.settings import Allowance
from ids_daemon.errors import UserError
from ids_daemon.jit import kernel
from ids_daemon.model.site import ANOMALY, FALSE, Site, Verdict

MARKED_FALSE = "marked_false"
_HEADROOM = 8  # A job that was marked false may grow this much before it alerts again.
_ANYWHERE = np.array([[0, 0], [2**64 - 1] * 2], np.uint64)
_RULE = np.dtype([("hosts", "u8", (2, 2, 2)), ("port", "i8"), ("expires", "i8"), ("flows", "i8")])
_ANY_PORT, _NEVER = -1, 2**63 - 1


class _Rules(NamedTuple):
    rules: np.ndarray
    labels: np.ndarray
    """By rule and label: whether it applies."""
    columns: np.ndarray
    ceilings: np.ndarray


class Silencer:
    def __init__(self, allowed: Sequence[Allowance], site: Site | None, classes: list[str], names: list[str]) -> None:
        floors = site.floors if site else {}
        entries = [_allowed(entry, classes, len(floors)) for entry in allowed]
        self._names = [f"allow_{number}" for number in range(1, len(entries) + 1)]
        for verdict in site.verdicts if site else ():
            if site and verdict.said == FALSE:
                entries += _waived(verdict, classes, site)
        self._names += [MARKED_FALSE] * (len(entries) - len(allowed))
        self._rules = _Rules(
            rules=np.array([entry[0] for entry in entries], _RULE),
            labels=np.array([entry[1] for entry in entries], bool).reshape(len(entries), len(classes)),
            columns=places_of(list(floors), names),
            ceilings=np.array([entry[2] for entry in entries], np.float32).reshape(len(entries), len(floors)),
        )

    def __bool__(self) -> bool:
        return bool(self._names)

    @property
    def counts(self) -> Counter[str]:
        """The flagged flows that each allow-list entry, and all verdicts together, have silenced."""
        counts = Counter(dict.fromkeys(self._names, 0))
        for name, flows in zip(self._names, self._rules.rules["flows"].tolist(), strict=True):
            counts[name] += flows
        return counts

    def apply(self, parties: np.ndarray, values: np.ndarray, labels: np.ndarray) -> None:
        _silence(self._rules, parties, values, labels)


def ceilings_of(verdict: Verdict, site: Site) -> dict[str, float]:
    """How large each value may be in a flow that repeats the verdict's incident."""
    peak = verdict.peak_row
    return {name: min(_HEADROOM * max(peak.get(name, 0), floor), 1e30) for name, floor in site.floors.items()}


def _allowed(entry: Allowance, classes: list[str], width: int) -> tuple:
    if entry.label and entry.label not in classes[1:]:
        known = ", ".join(dict.fromkeys(classes[1:]))
        raise UserError(f"the allow-list names the class {entry.label}, which the model lacks; its classes are {known}")
    hosts = [ranges_of([network.range])[0] if network else _ANYWHERE for network in (entry.attacker, entry.victim)]
    rule = (hosts, _ANY_PORT if entry.port is None else entry.port, entry.expiry or _NEVER, 0)
    # What a known scanner does would otherwise come back as an anomaly.
    return rule, [entry.label is None or name in (entry.label, ANOMALY) for name in classes], [np.inf] * width


def _waived(verdict: Verdict, classes: list[str], site: Site) -> list[tuple]:
    def span(address: str | None) -> np.ndarray:
        return ranges_of([ip_network(address)])[0] if address else _ANYWHERE

    port = _ANY_PORT if verdict.port is None else verdict.port
    labels = [name in (verdict.label, ANOMALY) for name in classes]
    ceilings = list(ceilings_of(verdict, site).values())
    attackers: Sequence[str | None] = verdict.attackers or [None]
    return [(([span(attacker), span(verdict.victim)], port, _NEVER, 0), labels, ceilings) for attacker in attackers]


@kernel
def _silence(table: _Rules, parties: np.ndarray, values: np.ndarray, labels: np.ndarray) -> None:
    for row in range(len(labels)):
        party = parties[row]
        for number in range(len(table.rules) if labels[row] else 0):
            rule = table.rules[number]
            applies = (
                within(party["address"][SENDER], rule["hosts"][SENDER])
                and within(party["address"][RECEIVER], rule["hosts"][RECEIVER])
                and table.labels[number, labels[row]]
                and (rule["port"] == _ANY_PORT or rule["port"] == party["port"])
                and party["time"] < rule["expires"]
            )
            for place in range(len(table.columns) if applies else 0):
                applies = applies and values[row, table.columns[place]] <= table.ceilings[number, place]
            if applies:
                labels[row] = 0
                rule["flows"] += 1
                break
