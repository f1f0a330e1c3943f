"""The CICFlowMeter tables. Every generation's columns get the names of the corrected CIC-IDS2017 files."""

import re

from ids_daemon.features.sets import FEATURE_SETS
from ids_daemon.training.tables.layout import Layout

_COLUMNS = FEATURE_SETS["cic"].columns.names
_SYNONYMS = {
    "avg": "average",
    "b": "bulk",
    "backward": "bwd",
    "blk": "bulk",
    "byts": "bytes",
    "cnt": "count",
    "cwe": "cwr",
    "destination": "dst",
    "forward": "fwd",
    "len": "length",
    "of": "",
    "packets": "packet",
    "pkt": "packet",
    "pkts": "packet",
    "seg": "segment",
    "source": "src",
    "tot": "total",
    "totlen": "total length",
    "var": "variance",
}
_ONLY_IN_CORRECTED = {"Fwd RST Flags", "Bwd RST Flags", "ICMP Code", "ICMP Type", "Total TCP Flow Time"}
# The uncorrected tool counts flags on one packet or under the wrong heading, counts the first packet's length twice,
# keeps the last window as the initial one, truncates the ratio, and gets bulks and subflows wrong.
_FAULTY_UNLESS_CORRECTED = re.compile(
    "Flag|Bulk|Subflow|Act Data|Init Win|Down/Up|Average Packet Size|^Packet Length (Mean|Std|Variance)"
)
# The corrected files still divide subflows by the packet count, do not count a first packet as data, keep the server's
# last window as its initial one, and run a connection's time on through any silence and any reuse of its ports.
_STILL_FAULTY = re.compile("Subflow|Act Data|Bwd Init Win|Total TCP Flow Time")
_REFLECTIONS = ("dns", "ldap", "mssql", "netbios", "ntp", "snmp", "ssdp", "udp")


def _key(name: str) -> str:
    """The generations abbreviate and order the same words differently."""
    words = " ".join(_SYNONYMS.get(word, word) for word in re.findall("[a-z0-9]+", name.lower()))
    return " ".join(sorted(words.split()))


def _differing(header: list[str]) -> dict[str, str]:
    if _ONLY_IN_CORRECTED & LAYOUT.places(header).keys():
        published = _key("Attempted Category") in map(_key, header)
        return {name: f"{name} (as published)" for name in _COLUMNS if published and _STILL_FAULTY.search(name)}
    return {name: f"{name} (uncorrected)" for name in _COLUMNS if _FAULTY_UNLESS_CORRECTED.search(name)}


LAYOUT = Layout(
    "cic",
    _COLUMNS,
    ignored=(
        *("Flow ID", "Src IP", "Src Port", "Dst IP", "Timestamp"),
        *("Attempted Category", "Inbound", "SimillarHTTP", "Fwd Header Length.1"),
    ),
    key=_key,
    differing=_differing,
    # CIC-DDoS2019 names the same attacks differently on its two days.
    classes={f"drdos_{name}": name for name in _REFLECTIONS} | {"udplag": "udp-lag"},
)
