"""Findings in, reports of incidents out. This is the only place where incidents open, escalate and close."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from ids_daemon.addresses import AddressSet
from ids_daemon.detectors.base import NO_FINDINGS
from ids_daemon.detectors.registry import DetectorSet
from ids_daemon.features.extractor import Rows
from ids_daemon.features.meter import FEATURE_SETS
from ids_daemon.flows.clock import NEVER, TICKS_PER_SECOND
from ids_daemon.flows.update import FLOW_UPDATE
from ids_daemon.incidents.candidates import (
    CLOSED,
    EVICTED,
    MAX_CANDIDATES,
    NOMINATED,
    OPENED,
    UPDATED,
    new_tables,
    rules_for,
)
from ids_daemon.incidents.describe import Describer
from ids_daemon.incidents.escalation import AlertHistory
from ids_daemon.incidents.facts import Facts
from ids_daemon.incidents.incident import Incident
from ids_daemon.incidents.judgement import SURE, Action, Judgement
from ids_daemon.incidents.lifecycle import admit, advance, prepare
from ids_daemon.incidents.screening import screening_columns
from ids_daemon.incidents.second_stage import judge
from ids_daemon.inventory.inventory import Inventory
from ids_daemon.model.manifest import BRUTE_FORCE, HIGH
from ids_daemon.model.site import AT_HOME

_NO_ROWS = Rows(np.empty((0, 0), np.float32), np.empty(0, FLOW_UPDATE), np.empty(0, np.int64))
_NO_END = -1
# While there is doubt, a candidate is judged again after this time, or when its findings have grown by this factor.
_REVIEW_TICKS, _REVIEW_GROWTH = 5 * TICKS_PER_SECOND, 1.25


@dataclass
class _Open:
    report: Incident
    """The latest."""
    alerts: AlertHistory = field(default_factory=AlertHistory)


class IncidentTracker:
    def __init__(self, detectors: DetectorSet, inventory: Inventory, home: AddressSet, flow_capacity: int) -> None:
        self._setup, self._classes, self._inventory = detectors.setup, detectors.classes, inventory
        unknown = FEATURE_SETS[self._setup.model.manifest.feature_set].unknown
        self._columns = {name: place for place, name in enumerate(self._setup.column_names) if name not in unknown}
        rules = rules_for(detectors, screening_columns(self._setup.column_names, self._setup.has_second_stage))
        self._tables = new_tables(rules, home, flow_capacity, len(self._setup.features))
        self.describer = Describer(detectors, inventory)
        self._open: dict[int, _Open] = {}
        """By the candidate's serial."""
        self._open_of_class: dict[str, dict[int, _Open]] = defaultdict(dict)
        self._described: dict[int, int] = {}
        """By serial: how many findings an open incident had when it was last described, the longest ago first."""

    @property
    def open_incidents(self) -> list[Incident]:
        return [known.report for known in self._open.values()]

    @property
    def evictions(self) -> dict[str, int]:
        """Candidates that lost their evidence, and incidents that were closed early, to make room."""
        return dict(zip(EVICTED, self._tables.state[0]["evictions"].tolist(), strict=True))

    def track(self, rows: Rows, findings: np.ndarray, tick: int) -> list[Incident]:
        """`tick` is the latest whose rows have all been given."""
        rows = rows._replace(values=rows.values.astype(np.float32, copy=False))
        incidents, behaviours = self._advance(rows, findings, tick, _NO_END), self._setup.behaviours
        if len(behaviours) > 2 * MAX_CANDIDATES:
            for key in behaviours.keys() - set(self._tables.candidates["behaviour"].tolist()):
                del behaviours[key]
        return incidents

    def finish(self, time: int) -> list[Incident]:
        """Close every incident at this engine time, and forget all evidence."""
        incidents = self._advance(_NO_ROWS, NO_FINDINGS, 0, time)
        self._tables.state[0]["tick"] = 0
        self._tables.buckets.fill(0)
        self._tables.candidates["evidence"] = 0
        self._tables.recent.clear()
        return incidents

    def progress(self, most: int) -> list[Incident]:
        """The open incidents that have grown since they were last described, those that waited longest first.

        Asking changes nothing that `track` reports.
        """
        tables, incidents = self._tables, []
        slots = tables.open[: tables.state[0]["open"]]
        serials, findings = (tables.candidates[name][slots].tolist() for name in ("serial", "findings"))
        now = dict(zip(serials, zip(slots, findings, strict=True), strict=True))
        for serial in [serial for serial, count in self._described.items() if now[serial][1] != count][:most]:
            del self._described[serial]
            slot, self._described[serial] = now[serial]
            time = tables.candidates[slot]["latest"]["time"]
            incidents.append(self.describer.progress(tables, slot, "updated", time, self._open[serial].report))
        return incidents

    def count_on_from(self, earlier: "IncidentTracker") -> None:
        self._tables.state["evictions"] = earlier._tables.state["evictions"]

    def take_over(self, earlier: "IncidentTracker", time: int) -> list[Incident]:
        """Go on with another tracker's incidents. If the classes differ, those close and are returned."""
        self.count_on_from(earlier)
        groupings = [[(spec.name, spec.grouping) for spec in tracker._classes] for tracker in (self, earlier)]
        if groupings[0] != groupings[1]:
            return earlier.finish(time)
        recent = earlier._tables.recent._replace(home=self._tables.recent.home)
        self._tables = earlier._tables._replace(rules=self._tables.rules, recent=recent)
        self._open, self._open_of_class, self._described = earlier._open, earlier._open_of_class, earlier._described
        self._setup.behaviours.update(earlier._setup.behaviours)
        self._setup.behaviours.latest = earlier._setup.behaviours.latest
        return []

    def rehearse(self) -> None:
        """Run the kernels that only an incident needs. The tracker is of no use afterwards."""
        prepare(self._tables, 0)
        admit(self._tables, 0, HIGH)

    def _advance(self, rows: Rows, findings: np.ndarray, tick: int, end: int) -> list[Incident]:
        tables, done = self._tables, False
        incidents: list[Incident] = []
        while not done:
            done = advance(tables, rows, findings, tick, end)
            reports = tables.reports[: tables.state[0]["reports"]].tolist()
            # Of candidates that describe one attack, the most active is judged first, and then explains the others.
            reports.sort(key=lambda report: -tables.candidates[report[0]]["activity"] if report[1] == NOMINATED else 0)
            incidents += filter(None, (self._handle(*report) for report in reports))
        return incidents

    def _handle(self, slot: int, status: int, time: int, tick: int) -> Incident | None:
        self._inventory.advance(tick)
        serial = int(self._tables.candidates[slot]["serial"])
        if status == NOMINATED:
            return self._consider(slot, time, tick)
        if status == OPENED:
            return self._alert(slot, tick, self.describer.alert(self._tables, slot, time, None, None))
        if status == CLOSED:
            del self._described[serial], self._open_of_class[self._class_name(slot)][serial]
            return self.describer.progress(self._tables, slot, "closed", time, self._open.pop(serial).report)
        return self._review(slot, time, tick, self._open[serial], status == UPDATED)

    def _consider(self, slot: int, time: int, tick: int) -> Incident | None:
        tables, candidate = self._tables, self._tables.candidates[slot]
        if not prepare(tables, slot):
            return None
        judgement = self._judge(slot)
        if judgement.action is Action.DISMISS:
            candidate["evidence"] = 0  # Its next finding begins a new candidate.
        elif judgement.action is Action.RAISE and self._classes[candidate["label"]].hold_seconds:
            admit(tables, slot, int(candidate["severity"]))
        elif judgement.action is Action.RAISE:
            return self._alert(slot, tick, self.describer.alert(tables, slot, time, judgement.doubt, None))
        return None

    def _review(self, slot: int, time: int, tick: int, known: _Open, update_is_due: bool) -> Incident | None:
        tables, earlier, candidate = self._tables, known.report, self._tables.candidates[slot]
        spec = self._classes[candidate["label"]]
        judgement = self._judge(slot) if earlier.doubt else self._schedule(slot, SURE)
        doubt = judgement.doubt if judgement.action is Action.RAISE else earlier.doubt
        has_victims = spec.grouping == "source" and not candidate["behaviour"]
        victim = known.alerts.new_victim(tables, slot) if has_victims else None
        got_in = spec.name == BRUTE_FORCE and candidate["logins"] and earlier.outcome != "succeeded"
        if not (update_is_due or got_in or victim is not None or bool(doubt) != bool(earlier.doubt)):
            return None
        alert = self.describer.alert(tables, slot, time, doubt, earlier, victim)
        rises = alert.severity < earlier.severity
        if rises or victim is not None:
            worst = HIGH if spec.name == BRUTE_FORCE else spec.severity_from(AT_HOME[alert.direction][0])
            if known.alerts.allows(tick, rises, alert.severity <= worst):
                candidate["review_tick"] = 0  # Another victim may be waiting for its alert.
                return self._alert(slot, tick, alert)
            candidate["review_tick"] = tick + _REVIEW_TICKS
        elif earlier.doubt != doubt:
            known.report = earlier = replace(earlier, doubt=doubt)
        report = self.describer.progress(tables, slot, "updated", time, earlier)
        return self._keep(slot, report) if update_is_due or report.outcome != earlier.outcome else None

    def _judge(self, slot: int) -> Judgement:
        candidate = self._tables.candidates[slot]
        if not (self._setup.has_second_stage or candidate["behaviour"]):
            return self._schedule(slot, SURE)
        name = self._class_name(slot)
        facts = Facts(self._tables, slot, self._setup, self._columns, name, self._open_by_class)
        return self._schedule(slot, judge(name, facts))

    def _class_name(self, slot: int) -> str:
        return self._classes[self._tables.candidates[slot]["label"]].name

    def _open_by_class(self, name: str) -> list[Incident]:
        return [known.report for known in self._open_of_class[name].values()]

    def _schedule(self, slot: int, judgement: Judgement) -> Judgement:
        candidate, settled = self._tables.candidates[slot], judgement == SURE
        candidate["review_tick"] = NEVER if settled else candidate["last_tick"] + _REVIEW_TICKS
        candidate["forget_tick"] = candidate["review_tick"] * (judgement.action is Action.WAIT_BRIEFLY)
        growth = _REVIEW_GROWTH if judgement.action is Action.RAISE else 1
        candidate["review_findings"] = NEVER if settled else int(candidate["findings"] * growth) + 1
        return judgement

    def _alert(self, slot: int, tick: int, alert: Incident) -> Incident:
        admit(self._tables, slot, alert.severity)
        serial = int(self._tables.candidates[slot]["serial"])
        known = self._open_of_class[self._class_name(slot)][serial] = self._open.setdefault(serial, _Open(alert))
        known.alerts.add(alert, tick)
        return self._keep(slot, alert)

    def _keep(self, slot: int, report: Incident) -> Incident:
        candidate = self._tables.candidates[slot]
        serial = int(candidate["serial"])
        self._described.pop(serial, None)
        self._open[serial].report, self._described[serial] = report, int(candidate["findings"])
        return report
