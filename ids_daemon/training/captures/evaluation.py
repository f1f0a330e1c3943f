"""Scoring a model by the incidents that it raises on labelled traffic."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ids_daemon.decode.records import REAL, SECOND, Batch
from ids_daemon.engine import Engine
from ids_daemon.incidents.incident import Incident
from ids_daemon.methods.dataset import normal_first
from ids_daemon.model.file import Model
from ids_daemon.model.manifest import NORMAL
from ids_daemon.text import counted, printable
from ids_daemon.training.captures.exporting import exported
from ids_daemon.training.captures.label_table import read_label_tables
from ids_daemon.training.captures.labelled import KnownAttack, LabelledTraffic, read_whole
from ids_daemon.training.evaluation import classification_metrics

# How long after an attack's end an alert still counts. Models of finished flows must wait for the flow timeouts.
_LATEST_ALERT = 300 * SECOND


@dataclass(frozen=True)
class AttackResult:
    """The alerts that one labelled attack raised."""

    attack: KnownAttack
    alerts: list[Incident]
    seconds_to_alert: float | None

    @property
    def named(self) -> str:
        return self.alerts[0].label if self.alerts else NORMAL


@dataclass(frozen=True)
class Outcome:
    """What replaying one capture gave."""

    name: str
    flows: int
    seconds: float
    alerts: list[Incident]
    attacks: list[AttackResult]

    @property
    def stray_alerts(self) -> list[Incident]:
        return [alert for alert in self.alerts if not any(alert in result.alerts for result in self.attacks)]


def evaluate_captures(model: Model, tables: Sequence[Path]) -> dict[str, Any]:
    return summarise(replay_all(model, read_label_tables(tables))) | {"model": model.identity}


def replay_all(model: Model, captures: Iterable[LabelledTraffic]) -> list[Outcome]:
    engine = Engine(model)
    return [_replay(engine, capture) for capture in captures]


def _batches(engine: Engine, capture: LabelledTraffic) -> Iterable[Batch]:
    """Training needs no names, but without them the detectors would not give what `replay` gives."""
    if engine.takes_records:
        return exported(capture).read()
    return read_whole(capture.path, engine.new_decoder()) if capture.path else capture.read()


def _replay(engine: Engine, capture: LabelledTraffic) -> Outcome:
    flows_before, incidents = engine.meter.counters()["flows"], []
    began = [np.inf] * len(capture.attacks)
    for batch in _batches(engine, capture):
        for number, attack in enumerate(capture.attacks):
            if began[number] == np.inf:
                began[number] = _first_packet(attack, batch.packets)
        incidents += engine.process(batch)
    seconds = engine.meter.table.time / SECOND
    alerts = [incident for incident in incidents + engine.finish() if incident.status == "opened"]
    results = []
    for attack, start in zip(capture.attacks, began, strict=True):
        own = [alert for alert in alerts if _is_about(alert, attack)]
        results.append(AttackResult(attack, own, (own[0].time - start) / SECOND if own and start < np.inf else None))
    return Outcome(capture.name, engine.meter.counters()["flows"] - flows_before, seconds, alerts, results)


def _first_packet(attack: KnownAttack, packets: np.ndarray) -> float:
    own = attack.attackers.contains(packets["address"][:, 0]) & attack.victims.contains(packets["address"][:, 1])
    times = packets["time"][own & (packets["kind"] == REAL) & (packets["time"] >= attack.start)]
    return float(times[0]) if len(times) else np.inf


def _is_about(alert: Incident, attack: KnownAttack) -> bool:
    in_time = attack.start <= alert.time <= attack.end + _LATEST_ALERT
    return in_time and alert.flow.src_ip in attack.attackers and alert.flow.dest_ip in attack.victims


def summarise(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """Rates are fractions. The usual classification scores count each clear attack and each benign capture once."""
    benign = [outcome for outcome in outcomes if not outcome.attacks]
    attacks = [(outcome, result) for outcome in outcomes for result in outcome.attacks]
    clear = [(outcome, result) for outcome, result in attacks if not result.attack.faint]
    actual = [result.attack.label for _, result in clear] + [NORMAL] * len(benign)
    named = [result.named for _, result in clear] + [o.alerts[0].label if o.alerts else NORMAL for o in benign]
    false_incidents = sum(len(outcome.alerts) for outcome in benign)
    flows, days = sum(outcome.flows for outcome in benign), sum(outcome.seconds for outcome in benign) / 86_400
    return {
        **(classification_metrics(np.array(actual), np.array(named)) if actual else {}),
        **_attack_figures([result for _, result in clear]),
        "most_alerts_per_capture": max((len(outcome.alerts) for outcome, _ in clear), default=0),
        "attacks_by_class": {
            label: _attack_figures([result for _, result in clear if result.attack.label == label])
            for label in normal_first(actual)[1:]
        },
        "benign_captures": len(benign),
        "benign_flows": flows,
        "benign_days": days,
        "false_incidents": false_incidents,
        "false_incidents_per_10000_flows": 10_000 * false_incidents / flows if flows else None,
        "false_incidents_per_day": false_incidents / days if days else None,
        "misses": [
            {
                "capture": outcome.name,
                "class": result.attack.label,
                "gave": result.named,
                "faint": result.attack.faint,
            }
            for outcome, result in attacks
            if result.named != result.attack.label
        ],
        "stray_alerts": [
            {"capture": outcome.name, "class": alert.label, "src_ip": alert.flow.src_ip, "why": alert.explanation}
            for outcome in outcomes
            for alert in outcome.stray_alerts
        ],
    }


def _attack_figures(results: list[AttackResult]) -> dict[str, Any]:
    found = [result for result in results if result.alerts]
    delays = [result.seconds_to_alert for result in found if result.seconds_to_alert is not None]
    return {
        "attacks": len(results),
        "found": len(found),
        "named_rightly": sum(result.named == result.attack.label for result in found),
        "median_seconds_to_alert": statistics.median(delays) if delays else None,
        "alerts_per_attack": statistics.mean(len(result.alerts) for result in found) if found else None,
    }


def describe(result: dict[str, Any]) -> str:
    lines = [f"{'class':<16}{'attacks':>8}{'found':>7}{'named rightly':>15}{'median delay':>14}{'alerts each':>13}"]
    for label, figures in [*result["attacks_by_class"].items(), ("all", result)]:
        delay, each = _figure(figures["median_seconds_to_alert"], " s"), _figure(figures["alerts_per_attack"])
        counts = f"{figures['attacks']:>8}{figures['found']:>7}{figures['named_rightly']:>15}"
        lines.append(f"{label:<16}{counts}{delay:>14}{each:>13}")
    lines.append(
        f"{counted(result['false_incidents'], 'false incident')} in {counted(result['benign_flows'], 'benign flow')}: "
        f"{_figure(result['false_incidents_per_10000_flows'])} per 10,000 flows, "
        f"{_figure(result['false_incidents_per_day'])} per day"
    )
    for miss in result["misses"]:
        gave = "nothing" if miss["gave"] == NORMAL else miss["gave"]
        lines.append(f"{'faint' if miss['faint'] else 'missed'}: {miss['capture']} ({miss['class']}) gave {gave}")
    lines += [f"stray: {s['capture']} gave {s['class']} from {s['src_ip']}: {s['why']}" for s in result["stray_alerts"]]
    return "\n".join(map(printable, lines))


def _figure(value: float | None, unit: str = "") -> str:
    return "-" if value is None else f"{value:,.1f}{unit}"
