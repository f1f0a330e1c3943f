"""Compare the cic set with the Java tool's rows: python -m tests.tools.compare_cic CAPTURE...

Each capture has its rows beside it, in a CSV file of the same name.
"""

import csv
import math
import sys
from collections import Counter
from pathlib import Path

from scapy.layers.inet import IP, TCP
from scapy.utils import PcapReader

from ids_daemon.decode.records import SECOND
from ids_daemon.training.tables.layouts import CIC
from tests.traffic import EPOCH, flows

_ENDS = ("Src IP", "Src Port", "Dst IP", "Dst Port")


def until_first_fin(capture):
    """The frames that the Java tool puts in a connection's first row."""
    ended = set()
    with PcapReader(str(capture)) as reader:
        for frame in reader:
            if IP in frame and TCP in frame:
                ends = frozenset([(frame[IP].src, frame.sport), (frame[IP].dst, frame.dport)])
                if ends not in ended:
                    yield int(frame.time * SECOND) - EPOCH, frame.original
                if frame[TCP].flags.F:
                    ended.add(ends)


def compare(capture):
    """The number of rows, the number of those that hold the same packets here, and by column how many differ."""
    with capture.with_suffix(".csv").open(encoding="utf-8-sig") as stream:
        header, *lines = csv.reader(stream)
    places = CIC.places(header)
    rows = {
        (*(str(row[name]) for name in _ENDS), row["Total Fwd Packet"], row["Total Bwd packets"]): row
        for row in flows(capture.read_bytes()) + flows(until_first_fin(capture))
        if row["Protocol"] in (6, 17)  # The Java tool reads no other.
    }
    matched, differing = 0, Counter()
    for line in lines:
        theirs = {name: float(line[place]) for name, place in places.items()}
        if row := rows.get((*line[1:5], theirs["Total Fwd Packet"], theirs["Total Bwd packets"])):
            matched += 1
            for name, value in theirs.items():
                rounded = "E+" in line[places[name]]  # To three digits, by a spreadsheet.
                differing[name] += not math.isclose(row[name], value, rel_tol=5e-3 if rounded else 1e-6)
    return len(lines), matched, +differing


if __name__ == "__main__":
    for name in sys.argv[1:]:
        total, matched, differing = compare(Path(name))
        print(f"{name}: {matched} of {total} rows hold the same packets. Those differ in: {dict(differing)}")
