"""Community ID version 1, the flow hash that Zeek, Suricata and Wireshark share."""

import base64
import hashlib
import struct
from ipaddress import ip_address

from ids_daemon.capture.ip import ICMP_PARTNERS
from ids_daemon.capture.records import ICMP, ICMP6, SCTP, TCP, UDP
from ids_daemon.detect.incident import SampleFlow


def community_id(flow: SampleFlow) -> str:
    ends = [(ip_address(flow.src_ip).packed, flow.src_port), (ip_address(flow.dest_ip).packed, flow.dest_port)]
    icmp = flow.protocol in (ICMP, ICMP6)
    if not (icmp and ICMP_PARTNERS[int(flow.protocol == ICMP6), flow.src_port] < 0):
        ends.sort()
    (first, first_port), (second, second_port) = ends
    ports = struct.pack(">HH", first_port, second_port) if icmp or flow.protocol in (TCP, UDP, SCTP) else b""
    digest = hashlib.sha1(bytes(2) + first + second + bytes([flow.protocol, 0]) + ports, usedforsecurity=False)
    return "1:" + base64.b64encode(digest.digest()).decode()
