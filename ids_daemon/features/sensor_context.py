"""The `sensor` features that come from the host windows. Each is one window value, or the ratio of two."""

from typing import NamedTuple

import numpy as np

from ids_daemon.features import windows
from ids_daemon.features.extractor import Columns
from ids_daemon.features.windows import SUMS, Windows
from ids_daemon.jit import inlined

COLUMNS = Columns()

_SCALES = {"2s": (0, "2 s"), "30s": (1, "30 s"), "10m": (2, "10 min")}
_SCOPES = {
    "source": (windows.SOURCE, "from this source"),
    "sweep": (windows.SWEEP, "from this source to this port"),
    "pair": (windows.PAIR, "from this source to this host"),
    "channel": (windows.CHANNEL, "from this source to this service"),
    "destination": (windows.DESTINATION, "to this host"),
    "service": (windows.SERVICE, "to this service"),
}


class _Measure(NamedTuple):
    unit: str
    meaning: str
    value: int
    per: int | None = None


_MEASURES = {
    "flows": _Measure("flows", "New flows", windows.FLOWS),
    "failed": _Measure("flows", "Failed flows", windows.FAILED),
    "failed_share": _Measure("share", "The failed share of flows", windows.FAILED, windows.FLOWS),
    "bare_share": _Measure("share", "The share with no payload of flows", windows.BARE, windows.FLOWS),
    "variety": _Measure("share", "Distinct peers or ports for each flow", windows.DISTINCT, windows.FLOWS),
    "packets": _Measure("packets", "Packets sent in flows", windows.SENT_PACKETS),
    "reply_ratio": _Measure(
        "ratio", "Replies for each packet in flows", windows.RECEIVED_PACKETS, windows.SENT_PACKETS
    ),
    "sent_per_flow": _Measure("bytes", "Mean payload sent in flows", windows.SENT_BYTES, windows.FLOWS),
    "received_per_flow": _Measure("bytes", "Mean payload received in flows", windows.RECEIVED_BYTES, windows.FLOWS),
    "turns": _Measure("turns", "Turns taken in flows", windows.TURNS),
    "sessions": _Measure("flows", "Closed TCP conversations with any payload", windows.SESSIONS),
    "alike": _Measure("flows", "Conversations within 10% of the size of the one before", windows.ALIKE),
    "alike_share": _Measure("share", "The share that are alike of conversations", windows.ALIKE, windows.SESSIONS),
    "open": _Measure("connections", "Open connections", windows.OPEN_NOW),
    "waiting": _Measure("connections", "Waiting connections", windows.WAITING_NOW),
    "waiting_share": _Measure("share", "The waiting share of open connections", windows.WAITING_NOW, windows.OPEN_NOW),
    **{
        prefix + noun: _Measure(noun, f"Distinct {noun} in {adjective}flows", value)
        for noun in ("hosts", "ports", "sources")
        for prefix, adjective, value in (("", "", windows.DISTINCT), ("failed_", "failed ", windows.DISTINCT_FAILED))
    },
}

_formulas: list[tuple[int, int, int, int]] = []
"""By column: the scope and place of its window value, then those of its divisor."""
_UNDIVIDED = 255


def _place(value: int, scale: str) -> int:
    return value + SUMS * _SCALES[scale][0] if scale else value


def _define(scope: str, **scales_by_measure: str) -> None:
    number, words = _SCOPES[scope]
    for name, scales in scales_by_measure.items():
        measure = _MEASURES[name]
        for scale in scales.split(" "):
            when = f", over {_SCALES[scale][1]}" if scale else ""
            COLUMNS.add(f"{scope}_{name}_{scale}".rstrip("_"), measure.unit, f"{measure.meaning} {words}{when}.")
            divisor = _UNDIVIDED if measure.per is None else _place(measure.per, scale)
            _formulas.append((number, _place(measure.value, scale), number, divisor))


def _define_part(scope: str, whole: str, measure: str, scale: str) -> None:
    meaning = f"`{scope}_{measure}_{scale}` as a share of the same {_SCOPES[whole][1]}."
    COLUMNS.add(f"{scope}_part_of_{whole}_{scale}", "share", meaning)
    place = _place(_MEASURES[measure].value, scale)
    _formulas.append((_SCOPES[scope][0], place, _SCOPES[whole][0], place))


COLUMNS.count("reused_source_port", "0 or 1", "This source's latest two flows came from the same port.")
_formulas.append((windows.SOURCE, windows.REUSED_PORT, windows.SOURCE, _UNDIVIDED))
_define("source", flows="30s", failed_hosts="10m", failed_share="30s")
_define("sweep", hosts="2s 30s 10m", failed_hosts="2s 30s 10m", failed_share="10m", variety="10m")
_define("sweep", received_per_flow="10m")
_define_part("sweep", "source", "failed_hosts", "10m")
_define("pair", flows="2s", ports="2s 10m", failed_ports="2s 30s 10m", failed_share="30s", variety="30s")
_define("pair", packets="2s")
_define("channel", flows="2s 30s 10m", failed="30s", failed_share="30s", bare_share="30s", turns="2s 30s")
_define("channel", sessions="30s", alike="30s 10m", alike_share="10m", sent_per_flow="10m", received_per_flow="10m")
_define("channel", open="", waiting="")
_define_part("channel", "service", "flows", "30s")
_define("destination", failed="2s 30s", failed_sources="2s 30s", failed_share="2s", packets="2s", reply_ratio="2s")
_define("service", flows="2s", failed="30s", failed_share="30s", sources="30s", variety="30s")
_define("service", waiting="", waiting_share="")

_FORMULAS = np.array(_formulas, np.uint8)


@inlined
def describe_context(state: Windows, row: np.ndarray) -> None:
    """Fill a row from the windows that the latest update touched."""
    for column in range(len(_FORMULAS)):
        scope, place = _FORMULAS[column, 0], _FORMULAS[column, 1]
        value = state.table[state.touched[scope], place]
        if _FORMULAS[column, 3] != _UNDIVIDED:
            divisor = state.table[state.touched[_FORMULAS[column, 2]], _FORMULAS[column, 3]]
            value /= max(divisor, np.float32(1))
        row[column] = value
