"""The inbox. All of its filter is in the URL."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from ipaddress import ip_network
from typing import NamedTuple
from urllib.parse import urlencode

from flask import Blueprint, request
from flask.typing import ResponseReturnValue

from ids_daemon.app.classes import with_known_classes
from ids_daemon.app.incidents import incident_groups, page_of_incidents
from ids_daemon.app.times import past_time
from ids_daemon.config import SEVERITIES
from ids_daemon.console.context import console, render
from ids_daemon.errors import UsageError
from ids_daemon.store.search import Group, Position, Query
from ids_daemon.store.triage import NEW, STATES

pages = Blueprint("inbox", __name__)

PAGE_SIZE, _BACKGROUND_SHOWN = 50, 5
_ALL = "all"
_FILTERS = ("host", "since", "from", "until", "class", "severity", "verdict")


class Count(NamedTuple):
    size: int
    exact: bool

    @classmethod
    def of(cls, groups: Iterable[Group]) -> "Count":
        groups = list(groups)
        return cls(sum(group.size for group in groups), all(group.exact for group in groups))

    def __str__(self) -> str:
        return f"{self.size:,}{'' if self.exact else '+'}"


@pages.get("/")
def inbox() -> ResponseReturnValue:
    state, asked = console().state, {name: text.strip() for name, text in request.args.items() if text.strip()}
    problem, tab = None, asked.get("state", NEW)
    try:
        query, after = with_known_classes(state, console().config, _query(asked)), _position(asked.get("after"))
    except (ValueError, UsageError) as error:
        problem, query, after = str(error), Query(limit=0), None
    # Whoever asks for a host, or for the lowest severity, wants the background too.
    only_background = "background" in asked
    folded = not (only_background or "host" in asked or asked.get("severity") == "info")
    groups = [] if problem else incident_groups(state, replace(query, triage=()))
    in_tab = [group for group in groups if tab in (_ALL, group.triage)]
    listed = [group for group in groups if group.is_background == only_background or not (folded or only_background)]
    query = replace(query, background=False if folded else only_background or None)
    rows, more = page_of_incidents(state, query, True, after) if not problem else ([], False)
    background = Count.of(group for group in in_tab if group.is_background and folded)
    sample = replace(query, background=True, limit=_BACKGROUND_SHOWN)
    stored = incident_groups(state, Query())
    page = render(
        "inbox.html",
        asked=asked,
        problem=problem,
        tab=tab,
        tabs={name: Count.of(one for one in listed if name in (_ALL, one.triage)) for name in (*STATES, _ALL)},
        severities={
            level: Count.of(one for one in listed if one in in_tab and one.severity == level)
            for level in SEVERITIES.values()
        },
        rows=rows,
        next_page=more and ".".join(map(str, Position.of(rows[-1].notice.incident))),
        background=background,
        background_rows=page_of_incidents(state, sample)[0] if background.size else [],
        classes=sorted({group.label for group in stored} | {*query.classes}),
        is_empty=not stored,
        is_filtered=any(name in asked for name in _FILTERS),
        link=lambda **changes: _link(asked, changes),
    )
    return page, 400 if problem else 200


def _query(asked: Mapping[str, str]) -> Query:
    tab, severity, host = asked.get("state", NEW), asked.get("severity"), asked.get("host")
    if tab not in (*STATES, _ALL):
        raise ValueError(f"the state must be one of {', '.join(STATES)} or {_ALL}")
    if severity and severity not in SEVERITIES:
        raise ValueError(f"the severity must be one of {', '.join(SEVERITIES)}")
    since, until = (text and past_time(text) for text in (asked.get("from") or asked.get("since"), asked.get("until")))
    try:
        network = ip_network(host, strict=False) if host else None
    except ValueError:
        if re.fullmatch(r"[0-9a-fA-F:.]+/\d*", host or ""):
            raise ValueError("give a network as a prefix, such as 192.168.1.0/24") from None
        network = None
    return Query(
        classes=[asked["class"]] if "class" in asked else (),
        severity=SEVERITIES[severity] if severity else None,
        since=since or None,
        until=until or None,
        network=network,
        name=None if network else host,
        triage=() if tab == _ALL else [tab],
        verdict=asked.get("verdict"),
        limit=PAGE_SIZE,
    )


def _position(text: str | None) -> Position | None:
    if not text:
        return None
    if not (found := re.fullmatch(r"(\d)\.(-?\d{1,18})\.(\w+)", text, re.ASCII)):
        raise ValueError("this link to a later page is damaged")
    return Position(int(found[1]), int(found[2]), found[3])


def _link(asked: Mapping[str, str], changes: Mapping[str, str | None]) -> str:
    """This view, from its first page, with some of its filter changed."""
    kept = {name: text for name, text in {**asked, "after": None, **changes}.items() if text}
    return f"/?{urlencode(kept)}".removesuffix("?")
