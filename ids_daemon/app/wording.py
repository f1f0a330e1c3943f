"""Wording that the terminal, the report and the console share, and the filters that give it to the templates."""

import difflib
from collections.abc import Callable, Iterable
from typing import Any

from ids_daemon.app.advice import advice_on, title_of
from ids_daemon.app.charts import charts_of
from ids_daemon.config import SEVERITY_NAMES
from ids_daemon.decode.records import SECOND
from ids_daemon.incidents.incident import Incident
from ids_daemon.model.site import FALSE, TRUE
from ids_daemon.sinks.summary import calls_out, endpoints, explanation, short_name
from ids_daemon.store.triage import NEW, SENSOR, Decision
from ids_daemon.text import counted, duration, moment, utc


def did_you_mean(typed: str, choices: Iterable[str]) -> str:
    """A question that ends in a space, or nothing if no choice is close."""
    spelled = {choice.lower(): choice for choice in choices}
    return "".join(f"did you mean {spelled[near]}? " for near in difflib.get_close_matches(typed.lower(), spelled, 1))


def verdict_in_words(said: str) -> str:
    return {FALSE: "false alarm", TRUE: "real attack"}.get(said, f"really {said}")


def decision_in_words(decision: Decision) -> str:
    """It follows the name of whoever decided."""
    if decision.kind == "verdict":
        return f"marked it {decision.value}"
    if decision.kind == "note":
        return "wrote"
    if decision.value == NEW:
        return "made it new again" + ", as it escalated" * (decision.who == SENSOR)
    return f"{decision.value} it"


def _lasting(incident: Incident) -> str:
    return duration(max(incident.last - incident.start, 0) / SECOND)


FILTERS: dict[str, Callable[..., Any]] = {
    "advice": advice_on,
    "calls_out": calls_out,
    "charts": charts_of,
    "class_title": title_of,
    "counted": counted,
    "decided": decision_in_words,
    "endpoints": endpoints,
    "explanation": explanation,
    "lasting": _lasting,
    "moment": lambda time, layout: moment(time).strftime(layout),
    "number": "{:,}".format,
    "severity": SEVERITY_NAMES.get,
    "short_name": short_name,
    "utc": utc,
    "verdict": verdict_in_words,
}
