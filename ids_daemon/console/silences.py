"""The list of silences, and the form that makes one after showing what it would have covered."""

from collections.abc import Mapping

from flask import Blueprint, request
from flask.typing import ResponseReturnValue

from ids_daemon.app import silences
from ids_daemon.app.classes import known_class, offered_classes
from ids_daemon.app.times import expiry
from ids_daemon.console.context import console, done, local_path, new_action, render
from ids_daemon.console.incidents import stored_or_404
from ids_daemon.errors import UsageError
from ids_daemon.incidents.silence import Silence
from ids_daemon.text import counted

pages = Blueprint("silences", __name__)

_MOST_SHOWN = 8


@pages.get("/silences")
def listing() -> ResponseReturnValue:
    listed, unreadable = silences.listed_silences(console().state)
    return render("silences.html", listed=listed, unreadable=unreadable)


@pages.get("/silences/new")
def new() -> ResponseReturnValue:
    asked, problem, draft = request.args, None, None
    incident = stored_or_404(asked["incident"]).notice.incident if asked.get("incident") else None
    scopes = silences.scopes_for(incident) if incident else {}
    chosen = asked.get("scope") or next(iter(scopes), "custom")
    if chosen in scopes:
        draft = scopes[chosen]
    elif any(asked.get(name) for name in ("attacker", "victim", "domain", "port", "class")):
        try:
            label = asked.get("class") and known_class(console().state, console().config, asked["class"])
            draft = _drafted(asked.to_dict() | {"class": label or ""})
        except UsageError as error:
            problem = str(error)
    page = render(
        "silence.html",
        incident=incident,
        scopes=scopes,
        chosen=chosen,
        draft=draft,
        problem=problem,
        preview=draft and silences.preview(console().state, draft),
        most_shown=_MOST_SHOWN,
        classes=list(dict.fromkeys([*offered_classes(console().state), *filter(None, [draft and draft.label])])),
        destination=local_path(asked.get("next", "/silences")),
    )
    return page, 400 if problem else 200


@pages.post("/silences")
def add() -> ResponseReturnValue:
    """The form holds the scope that was previewed, so an incident that has grown since cannot change it."""
    state, action, draft = console().state, new_action(), _drafted(request.form)
    try:
        expires = expiry(request.form["expires"])
    except ValueError as error:
        raise UsageError(str(error)) from error
    with console().writing:
        covered = silences.preview(state, draft).whole if "close" in request.form else []
        silences.add_silence(state, action, draft, request.form["reason"], expires, covered)
    closed = f", and closed {counted(len(covered), 'incident')}" if covered else ""
    return done(f"Silenced {silences.scope_in_words(draft)}{closed}.", action)


@pages.post("/silences/<silence_id>/remove")
def remove(silence_id: str) -> ResponseReturnValue:
    """Someone else may have removed it since the page was shown."""
    found = silences.remove_silence(console().state, silence_id)
    return done("The silence is removed. What it covered alerts again." if found else "That silence is already gone.")


def _drafted(fields: Mapping[str, str]) -> Silence:
    attacker, victim, domain, port, label = (
        fields.get(name, "").strip() or None for name in ("attacker", "victim", "domain", "port", "class")
    )
    if port and not (len(port) < 6 and port.isdecimal() and int(port) < 65_536):
        raise UsageError("the port must be a number from 0 to 65535")
    return silences.drafted(attacker, victim, domain, int(port) if port else None, label)
