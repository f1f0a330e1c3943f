"""Compare the decoder with scapy, packet by packet: python -m tests.tools.compare_scapy CAPTURE..."""

import sys
from collections import Counter
from itertools import islice

from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrFragment, _IPv6ExtHdr
from scapy.layers.l2 import GRE
from scapy.layers.vxlan import VXLAN
from scapy.utils import PcapReader

from ids_daemon.addresses import address_of
from ids_daemon.decode.decoder import Decoder
from ids_daemon.decode.records import LATER_FRAGMENT, REAL, SECOND, SKIP_REASONS, FrameCount
from ids_daemon.sources.file import CaptureFile


def ours(packet):
    fields = {"time": packet["time"], "protocol": packet["protocol"], "length": packet["payload"] + packet["header"]}
    fields |= dict(zip(("src", "dst"), (str(address_of(halves)) for halves in packet["address"]), strict=True))
    fields |= {name: packet[name] for name in ("header", "seq", "ack", "flags", "window", "icmp_code")}
    return fields | {
        "sport": packet["port"][0],
        "dport": packet["port"][1],
        "later": bool(packet["traits"] & LATER_FRAGMENT),
    }


def theirs(frame):
    """The fields that scapy finds, or None if it finds no IP packet."""
    ip = next((layer for layer in frame.iterpayloads() if type(layer) in (IP, IPv6)), None)
    if ip is None:
        return None
    inside = ip.payload
    if isinstance(ip, IP):
        protocol, length, later = ip.proto, (ip.len or len(ip)) - 4 * ip.ihl, ip.frag > 0
    else:
        protocol, length, later = ip.nh, ip.plen, False
        while isinstance(inside, _IPv6ExtHdr):
            later |= isinstance(inside, IPv6ExtHdrFragment) and inside.offset > 0
            protocol, length, inside = inside.nh, length - len(inside.self_build()), inside.payload
    if (isinstance(inside, IP | IPv6 | GRE) or isinstance(inside.payload, VXLAN)) and (inner := theirs(inside)):
        return inner
    fields = {"src": ip.src, "dst": ip.dst, "protocol": protocol, "length": length, "later": later}
    if isinstance(inside, TCP):
        fields |= {name: inside.fields[name] for name in ("sport", "dport", "seq", "ack", "window")}
        fields |= {"flags": int(inside.flags) & 0xFF, "header": 4 * inside.dataofs}
    elif isinstance(inside, UDP):
        fields |= {"sport": inside.sport, "dport": inside.dport, "header": 8}
    elif isinstance(inside, ICMP) or (protocol == 58 and "code" in inside.fields):
        fields |= {"sport": inside.type, "icmp_code": inside.code}
    return fields


def compare(name, limit=None):
    """How many frames agree, and how many differ in each way."""
    outcomes = Counter()
    with PcapReader(name) as reader:
        records = _by_frame(CaptureFile(name, Decoder(1)))
        for frame, record in islice(zip(reader, records, strict=True), limit):
            expected = theirs(frame)
            if isinstance(record, FrameCount):
                outcomes["agree" if expected is None else f"skipped as {record.name.lower()}"] += 1
            elif expected is None:
                outcomes["not IP to scapy"] += 1
            else:
                found, expected["time"] = ours(record), int(frame.time * SECOND)
                wrong = [field for field, value in expected.items() if found[field] != value]
                outcomes["differ in " + ", ".join(wrong) if wrong else "agree"] += 1
    return outcomes


def _by_frame(batches):
    """For each frame, its record or the reason why it has none. A record may come in a later batch than its frame."""
    reasons, records = [], []
    for batch in batches:
        if batch.frame_counts[FrameCount.FRAMES]:
            reasons.append(next((reason for reason in SKIP_REASONS if batch.frame_counts[reason]), None))
        records += [packet for packet in batch.packets if packet["kind"] == REAL]
        while reasons and (reasons[0] or records):
            yield reasons.pop(0) or records.pop(0)


if __name__ == "__main__":
    total = Counter()
    for name in sys.argv[1:]:
        total += (outcomes := compare(name))
        if outcomes.keys() - {"agree"}:
            print(name, dict(outcomes), flush=True)
    print(dict(total))
    sys.exit(total.keys() != {"agree"})
