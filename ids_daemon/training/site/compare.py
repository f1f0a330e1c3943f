"""What changes from one model to another: on a site's traffic, and on built-in attacks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from ipaddress import ip_address
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ids_daemon import simulation
from ids_daemon.addresses import address_halves, address_of
from ids_daemon.config import Config
from ids_daemon.detectors.base import FINDING, Observations
from ids_daemon.engine import Engine
from ids_daemon.features import sensor
from ids_daemon.features.endpoints import endpoints_of
from ids_daemon.features.extractor import Rows
from ids_daemon.flows.update import FLOW_UPDATE
from ids_daemon.incidents.incident import Incident
from ids_daemon.model.file import Model
from ids_daemon.model.manifest import BEHAVIOURS
from ids_daemon.sources.rotation import Capture
from ids_daemon.store.sample_folder import Period
from ids_daemon.text import counted
from ids_daemon.training.captures.evaluation import replay_all
from ids_daemon.training.captures.labelled import from_scenario
from ids_daemon.training.site.learn import require_sensor_model
from ids_daemon.training.site.ordinary import all_rows, incidents_in

_CHECKED_KINDS = (
    *("syn-scan", "connect-scan", "udp-scan", "syn-sweep", "ping-sweep", "xmas-scan"),
    *("syn-flood", "udp-flood", "ping-flood", "reflection", "http-flood", "ack-flood"),
    *("slowloris", "slow-post", "slow-read", "ssh-guessing", "ftp-guessing", "telnet-guessing"),
)
_SEEDS = (1, 2)


class Raised(Struct, frozen=True, rename={"label": "class"}):
    label: str
    src_ip: str
    dest_ip: str
    where: str
    why: str

    @property
    def identity(self) -> tuple[str, ...]:
        return self.label, self.src_ip, self.dest_ip, self.where


class Difference(NamedTuple):
    gained: list[Raised]
    lost: list[Raised]
    unchanged: int


def difference(before: Iterable[Raised], after: Iterable[Raised]) -> Difference:
    old, new = ({raised.identity: raised for raised in side} for side in (before, after))
    gained, lost = ([one[key] for key in one if key not in other] for one, other in ((new, old), (old, new)))
    return Difference(gained, lost, len(old.keys() & new.keys()))


def raised_in_captures(model: Model, config: Config, captures: Iterable[Capture]) -> list[Raised]:
    engine = Engine(model, config)
    return [
        _raised(incident, capture.name_at(incident.last))
        for capture in captures
        for incident in engine.run(capture)
        if incident.status == "closed"
    ]


def raised_in_sample(model: Model, config: Config, periods: Sequence[Period]) -> list[Raised]:
    """The sample holds rows, not packets. So this is which of its incidents the model flags, and which other hosts."""
    require_sensor_model(model)
    engine, raised = Engine(model, config), []
    for incident in incidents_in(periods):
        row = np.array([[incident.latest_row.get(name, 0) for name in sensor.COLUMNS.names]], np.float32)
        endpoints = _endpoints_of_incident(incident)
        flagged = (
            _unsilenced(engine, row, endpoints, incident) if incident.behaviour else _flagged(engine, row, endpoints)
        )
        for label, _ in flagged[:1]:
            raised.append(_raised(incident, f"incident {incident.incident_id}", label))
    rows = all_rows(periods)
    pairs = Counter(
        (label, *(str(address_of(halves)) for halves in rows.endpoints["address"][row]))
        for label, row in _flagged(engine, rows.values, rows.endpoints)
    )
    return raised + [
        Raised(label, sender, receiver, "sample", f"{counted(count, 'sampled flow')} flagged")
        for (label, sender, receiver), count in pairs.items()
    ]


def built_in_attacks_found(model: Model) -> dict[str, tuple[int, int]]:
    """For each class: how many of the generated attacks raise an alert, and how many there are."""
    traffic = (from_scenario(simulation.attack(kind, seed)) for kind in _CHECKED_KINDS for seed in _SEEDS)
    results = [result for outcome in replay_all(model, traffic) for result in outcome.attacks]
    found = Counter(result.attack.label for result in results if result.alerts)
    return {label: (found[label], total) for label, total in Counter(r.attack.label for r in results).items()}


def lost_classes(before: dict[str, tuple[int, int]], after: dict[str, tuple[int, int]]) -> list[str]:
    """A class is lost when a third or more of what was found is no longer."""
    return [label for label, (found, _) in before.items() if found and 3 * after[label][0] <= 2 * found]


def _raised(incident: Incident, where: str, label: str | None = None) -> Raised:
    return Raised(label or incident.label, incident.flow.src_ip, incident.flow.dest_ip, where, incident.explanation)


def _flagged(engine: Engine, values: np.ndarray, endpoints: np.ndarray) -> list[tuple[str, int]]:
    """The class and row of each finding. The sample keeps no flow updates, so the detectors get blank ones."""
    observed = _observed(values, endpoints)
    return _labelled(engine, observed, engine.detectors.detect(observed))


def _unsilenced(engine: Engine, values: np.ndarray, endpoints: np.ndarray, incident: Incident) -> list[tuple[str, int]]:
    """No model finds a behaviour, so only a model's verdicts can change its incident."""
    observed, finding = _observed(values, endpoints), np.zeros(1, FINDING)
    observed.names = [(incident.behaviour and incident.behaviour.name) or ""]
    finding["label"] = engine.detectors.classes.index(BEHAVIOURS[incident.renamed_from or incident.label])
    return _labelled(engine, observed, finding)


def _observed(values: np.ndarray, endpoints: np.ndarray) -> Observations:
    observed = Observations(Rows(values, np.zeros(1, FLOW_UPDATE), np.zeros(len(values), np.int64)))
    observed.endpoints = endpoints
    return observed


def _labelled(engine: Engine, observed: Observations, findings: np.ndarray) -> list[tuple[str, int]]:
    findings = engine.suppressor.silence(observed, findings)
    findings = findings[~findings["silenced"]]
    return [(engine.detectors.classes[label].name, row) for label, row in findings[["label", "row"]].tolist()]


def _endpoints_of_incident(incident: Incident) -> np.ndarray:
    """One record, for the incident's lead flow."""
    flow, update = incident.flow, np.zeros(1, FLOW_UPDATE)
    update["address"] = [address_halves(ip_address(address)) for address in (flow.src_ip, flow.dest_ip)]
    update["port"], update["protocol"], update["time"] = (flow.src_port, flow.dest_port), flow.protocol, incident.last
    endpoints = endpoints_of(Rows(np.empty(0), update, np.zeros(1, np.int64)))
    endpoints["served"] = any(value.normal_up_to is None for value in incident.unusual)
    return endpoints
