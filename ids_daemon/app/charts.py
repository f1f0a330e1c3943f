"""The geometry of the charts that `templates/charts.html` draws. Positions are percentages, and times microseconds."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from ids_daemon.decode.records import ARP_PROTOCOL, ICMP, ICMP6, SECOND
from ids_daemon.incidents.incident import Incident, Rate
from ids_daemon.model.manifest import BEACON, DGA, SCAN
from ids_daemon.model.site import Unusual
from ids_daemon.text import counted, duration, moment

_MOST_TICKS, _BINS, _FEWEST_BINS = 6, 48, 12
_MINUTE, _HOUR, _DAY = 60, 3_600, 86_400
_TICK_SECONDS = (
    *(1, 2, 5, 10, 30),
    *(minutes * _MINUTE for minutes in (1, 2, 5, 10, 30)),
    *(hours * _HOUR for hours in (1, 2, 3, 6, 12)),
)
_THINNEST_BAR, _LOWEST_BAR, _ROOM_PER_DIGIT = 0.3, 3, 2.6
_PORT_TICKS = (1, 10, 100, 1_000, 10_000)

Tick = tuple[float, str]


class Axis(NamedTuple):
    start: int
    end: int
    step: int

    @classmethod
    def between(cls, first: int, last: int) -> "Axis":
        least = (last - first) // SECOND // _MOST_TICKS + 1
        step = SECOND * next((seconds for seconds in _TICK_SECONDS if seconds >= least), -(-least // _DAY) * _DAY)
        return cls(first // step * step, max(-(-last // step), first // step + 1) * step, step)

    @classmethod
    def around(cls, incidents: Sequence[Incident]) -> "Axis":
        return cls.between(min(one.start for one in incidents), max(max(one.start, one.last) for one in incidents))

    def percent(self, time: int) -> float:
        return round(100 * (time - self.start) / (self.end - self.start), 2)

    def ticks(self) -> list[Tick]:
        times = range(self.start, self.end, self.step)
        return [(self.percent(time), moment(time).strftime(self._layout(time))) for time in times]

    def _layout(self, time: int) -> str:
        if self.step < _MINUTE * SECOND:
            return "%T"
        return "%H:%M" if time % (_DAY * SECOND) else "%b %d"


class Bars(NamedTuple):
    title: str
    caption: str
    """What the chart shows, for whoever cannot see it too."""
    top: str
    """The value of the highest bar."""
    bars: list[tuple[float, float, float]]
    """The left edge, width and height of each."""
    ticks: list[Tick]
    kind: str = "bars"

    @property
    def path(self) -> str:
        return "".join(f"M{x:.2f} 100v-{height:.1f}h{width:.2f}V100z" for x, width, height in self.bars)


class Ports(NamedTuple):
    title: str
    caption: str
    probed: list[tuple[float, float]]
    """The left edge and width of each range."""
    found: list[Tick]
    """The open ports. One that is too close to its neighbour has no label."""
    ticks: list[Tick]
    kind: str = "ports"


class Excess(NamedTuple):
    title: str
    caption: str
    values: list[tuple[Unusual, float]]
    """Each with its normal range's share of it."""
    kind: str = "excess"


Chart = Bars | Ports | Excess


def charts_of(incident: Incident) -> list[Chart]:
    """The most telling first. Release 0.1 stored nothing to draw."""
    charts: list[Chart | None] = [_ports(incident), _excess(incident.unusual), _messages(incident)]
    if incident.rate and any(incident.rate.packets):
        charts.append(_rate(incident.rate))
    return [chart for chart in charts if chart]


def _rate(rate: Rate) -> Bars:
    per_second = [packets * SECOND / rate.step for packets in rate.packets]
    peak = max(per_second)
    top = f"{peak:,.0f} packets/s" if peak >= 1 else f"{peak * _MINUTE:.2g} packets/min"
    caption = f"Up to {top}, in steps of {duration(rate.step / SECOND)}."
    return _in_steps("Packets sent", caption, top, rate.start, rate.step, rate.packets)


def _messages(incident: Incident) -> Bars | None:
    if not incident.behaviour or len(times := sorted(incident.behaviour.times)) < 2 or times[0] == times[-1]:
        return None
    label = incident.renamed_from or incident.label
    noun = {BEACON: "check-in", DGA: "look-up"}.get(label, "message")
    shown = counted(len(times), noun)
    shown = f"The latest {shown} of {incident.behaviour.count:,}" if incident.behaviour.count > len(times) else shown
    if label == BEACON:
        return _check_ins(times, shown)
    step = (times[-1] - times[0]) // min(_BINS, max(len(times) // 2, _FEWEST_BINS)) + 1
    bins = Counter((time - times[0]) // step for time in times)
    counts = [bins[place] for place in range(max(bins) + 1)]
    caption = f"{shown}, in steps of {duration(step / SECOND)}."
    return _in_steps(f"{noun.capitalize()}s", caption, counted(max(counts), noun), times[0], step, counts)


def _check_ins(times: Sequence[int], shown: str) -> Bars:
    """Each is as high as the wait before it, so a timer shows as a level row."""
    axis, waits = Axis.between(times[0], times[-1]), [later - earlier for earlier, later in pairwise(times)]
    usual = max(statistics.median_high(waits), 1)
    top, width = min(max(waits), 4 * usual), max(min(0.8, 40 / len(waits)), _THINNEST_BAR)
    bars = [
        (min(axis.percent(time), 100 - width), width, max(100 * min(wait / top, 1), _LOWEST_BAR))
        for time, wait in zip(times[1:], waits, strict=True)
    ]
    caption = f"{shown}. Each is as high as the wait before it, which is usually {duration(usual / SECOND)}."
    return Bars("Check-ins", caption, duration(top / SECOND) + " or more" * (top < max(waits)), bars, axis.ticks())


def _in_steps(title: str, caption: str, top: str, start: int, step: int, counts: Sequence[int]) -> Bars:
    axis, most = Axis.between(start, start + step * len(counts)), max(counts)
    width = max(85 * step / (axis.end - axis.start), _THINNEST_BAR)
    bars = [
        (axis.percent(start + place * step), width, max(100 * count / most, _LOWEST_BAR))
        for place, count in enumerate(counts)
        if count
    ]
    return Bars(title, caption, top, bars, axis.ticks())


def _ports(incident: Incident) -> Ports | None:
    portless = incident.flow.protocol in (ICMP, ICMP6, ARP_PROTOCOL) and incident.ports <= 1
    if (incident.renamed_from or incident.label) != SCAN or not incident.extent or portless:
        return None
    probed = [
        (_port_at(first), max(round(_port_at(last) - _port_at(first), 2), _THINNEST_BAR))
        for first, last in incident.extent.ports
    ]
    found = sorted({one.port for one in incident.open_ports or ()})
    caption = f"{counted(incident.ports, 'port')} probed within the shaded ranges, on a logarithmic scale"
    caption += f"; {len(found):,} found open." if found else "; none was found open."
    return Ports("Ports", caption, probed, _spaced(found), [(_port_at(port), f"{port:,}") for port in _PORT_TICKS])


def _port_at(port: int) -> float:
    return round(99 * math.log(max(port, 1), 65_535), 2)


def _spaced(ports: Iterable[int]) -> list[Tick]:
    ticks, free_from = [], 0.0
    for port in ports:
        labelled = (at := _port_at(port)) >= free_from
        ticks.append((at, str(port) if labelled else ""))
        free_from = at + _ROOM_PER_DIGIT * (len(str(port)) + 1) if labelled else free_from
    return ticks


def _excess(unusual: Sequence[Unusual]) -> Excess | None:
    values = [
        (one, round(100 * min(one.normal_up_to / one.value, 1), 2))
        for one in unusual
        if one.normal_up_to is not None and one.value > 0
    ]
    return Excess("Beyond normal", "The grey part of each bar is what is normal here.", values) if values else None
