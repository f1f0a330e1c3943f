"""Querying the stored incidents. `incidents list` must start fast, so nothing here imports the engine."""

from pathlib import Path
from typing import Any, NamedTuple

from ids_daemon.errors import UserError
from ids_daemon.files import whole_output
from ids_daemon.sinks.eve import incident_event
from ids_daemon.store.incidents import IncidentStore
from ids_daemon.store.incidents import Query as Query
from ids_daemon.store.notice import Notice
from ids_daemon.store.state import StateDirectory
from ids_daemon.text import printable


class StoredIncident(NamedTuple):
    notice: Notice
    evidence: Path | None

    def event(self) -> dict[str, Any]:
        """As EVE JSON, with the path of its evidence."""
        event = incident_event(self.notice.incident, self.notice.origin)
        if self.evidence:
            event["ids"]["evidence"] = printable(str(self.evidence))
        return event


def latest_incidents(state: StateDirectory, query: Query) -> tuple[list[StoredIncident], int]:
    """Those that match, the latest first, and how many match without the query's limit."""
    with IncidentStore(state.path) as store:
        found = [_with_evidence(store, notice) for notice in store.find(query)]
        return found, store.count(query) if len(found) == query.limit else len(found)


def incident_named(state: StateDirectory, id_prefix: str) -> StoredIncident:
    with IncidentStore(state.path) as store:
        return _with_evidence(store, store.one(id_prefix))


def evidence_of(state: StateDirectory, id_prefix: str) -> Path:
    if not (pcap := incident_named(state, id_prefix).evidence):
        raise UserError(f"incident {id_prefix} has no evidence; check evidence.packets and evidence.budget_mb")
    return pcap


def write_report(state: StateDirectory, query: Query, output: str) -> None:
    """If more incidents match than the query's limit, the page has the most severe."""
    from ids_daemon.app.report import report_page  # Jinja is slow to import.

    with IncidentStore(state.path) as store:
        if Path(output).exists() and Path(output).samefile(store.path):
            raise UserError(f"{output} is the incident store; name another file for the report")
        page = report_page(store.find(query, most_severe=True), store.count(query), [str(store.path)], query.in_words())
    with whole_output(output) as stream:
        stream.write(page)


def _with_evidence(store: IncidentStore, notice: Notice) -> StoredIncident:
    return StoredIncident(notice, store.evidence(notice.incident.incident_id))
