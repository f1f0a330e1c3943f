"""Continuing the incidents that were open when the daemon last stopped, so that a restart raises no second alert."""

from collections.abc import Sequence

from msgspec.structs import replace

from ids_daemon.decode.records import SECOND
from ids_daemon.incidents.extent import joined
from ids_daemon.incidents.incident import Incident, explain
from ids_daemon.model.manifest import ClassSpec
from ids_daemon.store.notice import Notice

_SUMMED = ("flows", "packets", "payload_bytes", "failed_flows", "handshakes")
_DISTINCT = ("ports", "sources", "victims")  # The two runs may have seen the same ones, so the larger count stands.


class Resumption:
    def __init__(self, unfinished: Sequence[Notice], classes: Sequence[ClassSpec]) -> None:
        self._specs: dict[str, ClassSpec] = {}
        # Anomalies have a spec by source and one by victim. An incident does not say which, so both ends must match.
        for spec in classes:
            self._specs[spec.name] = replace(spec, grouping="pair") if spec.name in self._specs else spec
        self._waiting = sorted(unfinished, key=lambda notice: self._deadline(notice.incident))
        self._by_subject = {self._subject(notice.incident): notice for notice in self._waiting}
        self._resumed: dict[str, Incident] = {}

    def continued(self, incident: Incident) -> Incident | None:
        """If the report continues an incident of the earlier run, the two added up under the earlier id."""
        notice = self._by_subject.pop(self._subject(incident), None) if incident.status == "opened" else None
        if notice and incident.start <= self._deadline(notice.incident):
            self._waiting.remove(notice)
            self._resumed[incident.incident_id] = notice.incident
        if not (earlier := self._resumed.get(incident.incident_id)):
            return None
        if incident.status == "closed":
            del self._resumed[incident.incident_id]
        whole = replace(
            incident,
            incident_id=earlier.incident_id,
            status="closed" if incident.status == "closed" else "updated",
            extent=joined(earlier.extent, incident.extent) if earlier.extent and incident.extent else incident.extent,
            start=min(earlier.start, incident.start),
            **{name: getattr(earlier, name) + getattr(incident, name) for name in _SUMMED},
            **{name: max(getattr(earlier, name), getattr(incident, name)) for name in _DISTINCT},
        )
        return replace(whole, explanation=explain(self._spec(whole).explanation, whole))

    def ended(self, now: int) -> list[Notice]:
        """The earlier incidents that can no longer go on, each as it was last reported."""
        ended = []
        while self._waiting and self._deadline(self._waiting[0].incident) < now:
            ended.append(notice := self._waiting.pop(0))
            if self._by_subject.get(subject := self._subject(notice.incident)) is notice:
                del self._by_subject[subject]
        return ended

    def _spec(self, incident: Incident) -> ClassSpec:
        return self._specs.get(incident.renamed_from or incident.label) or ClassSpec(incident.label)

    def _deadline(self, incident: Incident) -> int:
        return incident.last + int(self._spec(incident).quiet_seconds * SECOND)

    def _subject(self, incident: Incident) -> tuple[str, int, str, str]:
        grouping, flow = self._spec(incident).grouping, incident.flow
        source, victim = "" if grouping == "victim" else flow.src_ip, "" if grouping == "source" else flow.dest_ip
        return incident.label, flow.vlan, source, victim
