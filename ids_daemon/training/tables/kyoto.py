"""Kyoto 2006+."""

from ids_daemon.features.sets import FEATURE_SETS
from ids_daemon.model.classes import NORMAL
from ids_daemon.training.tables.layout import Layout
from ids_daemon.training.tables.text import name_key

_FILE_ORDER = """
    duration service src_bytes dst_bytes count same_srv_rate serror_rate srv_serror_rate dst_host_count
    dst_host_srv_count dst_host_same_src_port_rate dst_host_serror_rate dst_host_srv_serror_rate flag
    ids_detection malware_detection ashula_detection label src_ip src_port dest_ip dest_port start_time protocol
"""
_CLASSES = {code + end: NORMAL if code == "1" else "attack" for code in ("1", "-1", "-2") for end in ("", ".0")}
_DETECTORS = ("ids_detection", "malware_detection", "ashula_detection")


def _names_for_row(cells: list[str]) -> list[str] | None:
    if len(cells) != 24 or cells[17] not in _CLASSES:
        return None
    names = _FILE_ORDER.split()
    # The first release has a second duration where the later one has the protocol.
    return names if cells[23].isalpha() else [*names[:-1], ""]


def _differing(header: list[str]) -> dict[str, str]:
    """The dataset names a service after its payload, the sensor after its port. Only the dataset has the detectors."""
    return {"service": "service (by payload)"} if name_key(_DETECTORS[0]) in map(name_key, header) else {}


LAYOUT = Layout(
    "kyoto",
    FEATURE_SETS["kyoto"].columns.names,
    categorical=("service", "flag", "protocol"),
    ignored=_DETECTORS,
    names_for_row=_names_for_row,
    differing=_differing,
    classes=_CLASSES,
)
