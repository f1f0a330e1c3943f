"""One incident's page, its evidence, and the decisions that any page can send."""

import re

from flask import Blueprint, abort, request, send_file
from flask.typing import ResponseReturnValue

from ids_daemon.app import triage
from ids_daemon.app.classes import offered_classes
from ids_daemon.app.incidents import StoredIncident, alerts_of, incident_with_id, page_of_incidents
from ids_daemon.app.packets import packets_in
from ids_daemon.app.verdicts import mark
from ids_daemon.console.context import console, done, new_action, render
from ids_daemon.incidents.incident import Incident
from ids_daemon.sinks.summary import own_names
from ids_daemon.store.search import Position, Query
from ids_daemon.store.triage import NEW, STATES
from ids_daemon.text import counted

pages = Blueprint("incidents", __name__)

_MOST_PACKETS, _MOST_AT_ONCE = 200, 500
_ANY_ALERT = 2**31  # No alert has a later number.


def stored_or_404(incident_id: str) -> StoredIncident:
    if not (stored := incident_with_id(console().state, incident_id)):
        abort(404, "No incident has this id. It may have been deleted by the retention limits.")
    return stored


@pages.get("/incidents/<incident_id>")
def incident(incident_id: str) -> ResponseReturnValue:
    state, stored = console().state, stored_or_404(incident_id)
    shown, known = stored.notice.incident, console().directory.hosts.by_address
    names = {
        address: host.name
        for address in (*(one.ip for one in shown.top_sources), *(one.ip for one in shown.top_victims))
        if (host := known.get(address)) and host.taken_over.get(address, 0) <= shown.start
    }
    packets = list(packets_in(stored.evidence.read_bytes())) if stored.evidence else []
    return render(
        "incident.html",
        stored=stored,
        names=names | own_names(shown),
        alerts=alerts_of(state, incident_id)[::-1],
        packets=packets[:_MOST_PACKETS],
        packet_count=len(packets),
        classes=[name for name in offered_classes(state) if name != shown.label],
        next_new=_next_new(shown),
    )


@pages.get("/incidents/<incident_id>/evidence.pcap")
def evidence(incident_id: str) -> ResponseReturnValue:
    if not (pcap := stored_or_404(incident_id).evidence):
        abort(404, "This incident has no evidence.")
    return send_file(pcap.absolute(), "application/vnd.tcpdump.pcap", as_attachment=True)


@pages.post("/decide")
def decide() -> ResponseReturnValue:
    """A row's own button names its incident in the URL, and then the ticked boxes do not count."""
    ours, action = console(), new_action()
    seen = _seen(request.args.getlist("only") or request.form.getlist("incident"))
    new_state, said = request.values.get("state"), request.form.get("verdict")
    note = triage.checked_note(request.form.get("note", ""))
    if new_state not in (None, *STATES):
        abort(400, "There is no such state.")
    if not (seen and (new_state or said or note)):
        return done("Nothing was changed: " + ("the note is empty." if seen else "no incident is selected."))
    with ours.writing:
        # A note alone hides nothing, so it holds even if the incident has escalated.
        found = triage.unchanged(ours.state, seen if new_state or said else dict.fromkeys(seen, _ANY_ALERT))
        if said:
            mark(ours.state, ours.config, action, found, said)
        triage.decide(ours.state, action, found, new_state, note)
    text = _outcome(counted(len(found), "incident"), new_state, said) if found else ""
    if skipped := len(seen) - len(found):
        text += f" {counted(skipped, 'incident')} escalated or expired since the page was shown, so look again."
    return done(text.strip(), action if found else None)


@pages.post("/undo")
def undo() -> ResponseReturnValue:
    with console().writing:
        undone = triage.undo(console().state, request.form["action"])
    return done(undone or "Not undone: a later change has overtaken it.")


def _next_new(shown: Incident) -> str | None:
    """The one below it in the inbox, and after the last the first."""
    for after in (Position.of(shown), None):
        page, _ = page_of_incidents(console().state, Query(triage=[NEW], background=False, limit=1), True, after)
        for stored in page:
            if (incident_id := stored.notice.incident.incident_id) != shown.incident_id:
                return incident_id
    return None


def _seen(values: list[str]) -> dict[str, int]:
    """Each is an incident's id and the number of the latest alert that the page showed."""
    found = [re.fullmatch(r"(\w+):(\d{1,9})", value, re.ASCII) for value in values]
    if len(found) > _MOST_AT_ONCE or not all(found):
        abort(400, "The selection is damaged or too large.")
    return {one[1]: int(one[2]) for one in found if one}


def _outcome(incidents: str, new_state: str | None, said: str | None) -> str:
    if said:
        return f"Marked {incidents} {said}. The model follows verdicts from the next “ids-daemon learn” on."
    if new_state:
        return f"{'Reopened' if new_state == NEW else new_state.capitalize()} {incidents}."
    return "Your note is saved."
