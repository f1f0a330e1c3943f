"""Compare each conversation's packets and bytes with tshark's: python -m tests.tools.compare_tshark CAPTURE..."""

import subprocess
import sys
from collections import Counter

from ids_daemon.addresses import address_of
from ids_daemon.config import FlowSettings
from ids_daemon.decode.records import ICMP, ICMP6, SCTP, TCP, UDP
from ids_daemon.features.meter import Meter
from ids_daemon.sources.file import CaptureFile

TRANSPORTS = {"tcp": TCP, "udp": UDP, "sctp": SCTP, "icmp": ICMP, "icmpv6": ICMP6}
_ENDS = [f"{layer}.{end}" for layer in ("ip", "ipv6") for end in ("src", "dst")]
_PORTS = [f"{layer}.{end}" for layer in ("tcp", "udp", "sctp") for end in ("srcport", "dstport")]
_FIELDS = ["frame.protocols", "frame.len", "tcp.len", *_ENDS, *_PORTS]


def ours(name):
    """Packets, frame bytes and TCP payload by protocol, sender, its port, receiver and its port."""
    totals = Counter()
    for rows in Meter("cic", FlowSettings(capacity=1 << 16)).measure_all(CaptureFile(name)):
        for flow in rows.updates[rows.picks]:
            protocol = int(flow["protocol"])
            ports = [0, 0] if protocol in (ICMP, ICMP6) else flow["port"].tolist()
            ends = [(str(address_of(address)), port) for address, port in zip(flow["address"], ports, strict=True)]
            for side in range(2):
                key = (protocol if protocol in TRANSPORTS.values() else 0, *ends[side], *ends[1 - side])
                payload = flow["payload"][side] if protocol == TCP else 0
                _add(totals, key, flow["packets"][side], flow["wire_bytes"][side], payload)
    return +totals


def theirs(name):
    command = ["tshark", "-n", "-r", name, "-o", "ip.defragment:FALSE", "-o", "ipv6.defragment:FALSE", "-T", "fields"]
    output = subprocess.run(
        [*command, *(f"-e{field}" for field in _FIELDS)], capture_output=True, text=True, check=True
    )
    totals = Counter()
    for line in output.stdout.splitlines():
        fields = {field: cell.split(",") for field, cell in zip(_FIELDS, line.split("\t"), strict=True)}
        seen, network, transport = Counter(), None, None
        for layer in fields["frame.protocols"][0].split(":"):
            if layer in ("ip", "ipv6"):
                network, transport = layer, None
            elif layer in TRANSPORTS:
                transport = layer
            seen[layer] += 1
            if transport in ("icmp", "icmpv6", "tcp"):  # What an error quotes is no conversation.
                break
        if network:
            key = [TRANSPORTS.get(transport, 0)]
            for end in ("src", "dst"):
                ports = fields.get(f"{transport}.{end}port")
                key += fields[f"{network}.{end}"][seen[network] - 1], int(ports[seen[transport] - 1]) if ports else 0
            _add(totals, tuple(key), 1, fields["frame.len"][0], fields["tcp.len"][0] if transport == "tcp" else 0)
    return +totals


def _add(totals, key, packets, frame_bytes, payload):
    for figure, amount in (("packets", packets), ("bytes", frame_bytes), ("payload", payload)):
        totals[*key, figure] += int(amount or 0)


def differences(name):
    here, there = ours(name), theirs(name)
    return {key: (here[key], there[key]) for key in here | there if here[key] != there[key]}


if __name__ == "__main__":
    results = {name: differences(name) for name in sys.argv[1:]}
    for name, different in results.items():
        for key, (here, there) in different.items():
            print(name, *key, f"here {here}, tshark {there}")
    print(f"{sum(not different for different in results.values())} of {len(results)} captures agree")
