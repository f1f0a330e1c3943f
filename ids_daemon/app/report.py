"""Incidents as one HTML page that needs no other file and runs no script."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ids_daemon.config import SEVERITY_NAMES
from ids_daemon.decode.records import SECOND
from ids_daemon.incidents.incident import Incident, Source
from ids_daemon.pages import render_page
from ids_daemon.sinks.summary import endpoints, explanation, importance, names_by_address, short_name
from ids_daemon.store.notice import Notice
from ids_daemon.text import counted, duration, moment, utc

_MOST_HOSTS = 15
_MOST_TICKS = 6
_MINUTE, _HOUR, _DAY = 60, 3_600, 86_400
_TICK_SECONDS = (
    *(1, 2, 5, 10, 30),
    *(minutes * _MINUTE for minutes in (1, 2, 5, 10, 30)),
    *(hours * _HOUR for hours in (1, 3, 6, 12)),
)


class _Axis(NamedTuple):
    start: int
    end: int
    step: int

    @classmethod
    def around(cls, incidents: Sequence[Incident]) -> "_Axis":
        first, last = min(each.start for each in incidents), max(max(each.start, each.last) for each in incidents)
        least = (last - first) // SECOND // _MOST_TICKS + 1
        step = SECOND * next((seconds for seconds in _TICK_SECONDS if seconds >= least), -(-least // _DAY) * _DAY)
        return cls(first // step * step, (last // step + 1) * step, step)

    def percent(self, time: int) -> float:
        return round(100 * (time - self.start) / (self.end - self.start), 2)

    def ticks(self) -> list[tuple[float, str]]:
        layout = "%Y-%m-%d" if self.step >= _DAY * SECOND else "%m-%d %H:%M" if self.step >= _HOUR * SECOND else "%T"
        return [(self.percent(time), moment(time).strftime(layout)) for time in range(self.start, self.end, self.step)]


@dataclass
class _Host:
    severity: int = max(SEVERITY_NAMES)
    packets: int = 0
    name: str = ""
    classes: Counter[str] = field(default_factory=Counter)


def report_page(notices: Sequence[Notice], total: int, subjects: Sequence[str], totals: str) -> bytes:
    """`total` also counts incidents that are left off the page. `subjects` are the captures or the store examined."""
    ordered = sorted(notices, key=lambda notice: importance(notice.incident))
    incidents = [notice.incident for notice in ordered]
    lanes = defaultdict(list)
    for number, incident in enumerate(incidents, 1):
        lanes[incident.label].append((number, incident))
    values = {
        "notices": ordered,
        "total": total,
        "subjects": subjects,
        "totals": totals,
        "severities": SEVERITY_NAMES,
        "by_severity": Counter(incident.severity for incident in incidents),
        "axis": _Axis.around(incidents) if incidents else None,
        "lanes": lanes,
        "hosts": {
            "Attackers": _hosts(incidents, _credible_sources),
            "Victims": _hosts(incidents, lambda incident: incident.top_victims),
        },
        "most_hosts": _MOST_HOSTS,
    }
    filters: dict[str, Callable[..., Any]] = {
        "utc": utc,
        "counted": counted,
        "endpoints": endpoints,
        "explanation": explanation,
        "lasting": _lasting,
    }
    return render_page("app/report.html", values, filters)


def _lasting(incident: Incident) -> str:
    return duration(max(incident.last - incident.start, 0) / SECOND)


def _credible_sources(incident: Incident) -> list[Source]:
    """A crowd of addresses that never completed a handshake is likely forged, or innocent reflectors."""
    crowd = incident.sources > len(incident.top_sources)
    return [source for source in incident.top_sources if source.handshake or not crowd]


def _hosts(incidents: Sequence[Incident], named: Callable[[Incident], Sequence[Any]]) -> list[tuple[str, _Host]]:
    hosts: dict[str, _Host] = defaultdict(_Host)
    for incident in incidents:
        for named_host in named(incident):
            host = hosts[named_host.ip]
            host.severity, host.packets = min(host.severity, incident.severity), host.packets + named_host.packets
            host.name = host.name or short_name(names_by_address(incident).get(named_host.ip))
            host.classes[incident.label] += 1
    return sorted(hosts.items(), key=lambda item: (item[1].severity, -item[1].packets))
