"""The list of home hosts, and one host's incidents."""

from ipaddress import ip_address

from flask import Blueprint, abort, request
from flask.typing import ResponseReturnValue

from ids_daemon.addresses import AddressSet
from ids_daemon.app.charts import Axis
from ids_daemon.console.context import console, render
from ids_daemon.incidents.incident import Incident
from ids_daemon.sinks.summary import calls_out, own_names
from ids_daemon.store.search import Query

pages = Blueprint("hosts", __name__)

_MOST_LISTED, _MOST_INCIDENTS, _MOST_BACKGROUND, _MOST_ADDRESSES = 200, 50, 5, 16


@pages.get("/hosts")
def hosts() -> ResponseReturnValue:
    wanted, known = request.args.get("search", "").strip(), console().directory.hosts
    key = wanted.casefold()
    found = [host for text, host in known.listed if key in text]
    return render(
        "hosts.html",
        wanted=wanted,
        hosts=found[:_MOST_LISTED],
        total=len(found),
        problem=known.problem,
        address=_address(wanted),
    )


@pages.get("/hosts/<address>")
def host(address: str) -> ResponseReturnValue:
    from ids_daemon.app.hosts import history_of  # It loads numba, which the inbox does without.

    if not (wanted := _address(address)):
        abort(404, "That is no IP address. Search the list of hosts for a name.")
    state, known = console().state, console().directory.hosts.by_address.get(wanted)
    addresses = list(dict.fromkeys([wanted, *(known.addresses if known else ())]))[:_MOST_ADDRESSES]
    story, background = (
        history_of(state, known, addresses, Query(background=flag, limit=limit))
        for flag, limit in ((False, _MOST_INCIDENTS), (True, _MOST_BACKGROUND))
    )
    if not story.incidents:  # An outside scanner has only background, so list that in full.
        story, background = history_of(state, known, addresses, Query(limit=_MOST_INCIDENTS)), story
    incidents = [stored.notice.incident for stored in story.incidents]
    names = (own_names(one).get(wanted) for one in reversed(incidents))
    return render(
        "host.html",
        address=wanted,
        host=known,
        name=known.name if known else next(filter(None, names), None),
        story=story,
        background=background,
        roles={one.incident_id: _role(one, addresses) for one in incidents},
        axis=Axis.around(incidents) if incidents else None,
    )


def _role(incident: Incident, addresses: list[str]) -> str:
    """The word between the incident's class and the host."""
    listed = incident.extent.attackers if incident.extent else None
    attackers = AddressSet.from_texts([*(listed or ()), *(source.ip for source in incident.top_sources)])
    if any(address in attackers for address in addresses):
        return "by"
    return "sent to" if calls_out(incident) else "against"


def _address(text: str) -> str | None:
    try:
        return str(ip_address(text.partition("%")[0]))
    except ValueError:
        return None
