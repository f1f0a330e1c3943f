"""The frames of a small made-up network, and an engine that has seen them."""

from ipaddress import ip_address

import numpy as np

from ids_daemon.addresses import address_halves
from ids_daemon.config import Config, InventorySettings
from ids_daemon.engine import Engine
from ids_daemon.inventory.listing import known_hosts
from tests import traffic
from tests.attacks import at, default_model
from tests.decode.names import messages
from tests.decode.names.messages import NB, PTR, QUESTION_NAME, A, dns, netbios, record, udp

DESK, NAS, RESOLVER, OUTSIDE = "10.0.0.66", "10.0.0.10", "10.0.0.53", "203.0.113.9"
DESK_MAC, OTHER_MAC, ROUTER_MAC = "00:0c:29:00:00:01", "02:00:00:00:00:0b", "02:00:00:00:00:fe"


def sent_from(mac, frame):
    """The frame with this MAC in place of the usual sender's, wherever that occurs."""
    return bytes(frame).replace(traffic.MACS[6:], bytes.fromhex(mac.replace(":", "")))


def lease(name, address=DESK, mac=DESK_MAC):
    asked = {53: b"\3", 50: ip_address(address).packed} | ({12: name.encode()} if name else {})
    request = udp(messages.dhcp(asked), 68, 67, src="0.0.0.0", dst="255.255.255.255")
    return [sent_from(mac, request), acknowledgement(address, mac)]


def acknowledgement(address, mac, server="10.0.0.1", options=None):
    message = sent_from(mac, messages.dhcp({53: b"\5"} | (options or {}), 2, address))
    return udp(message, 67, 68, src=server, dst=address, macs=traffic.MACS[:6] + bytes.fromhex("0200000000fe"))


def arp(address=DESK, mac=DESK_MAC, operation=1):
    return sent_from(mac, messages.arp(operation, address, "10.0.0.1"))


def mdns(name, address=DESK, mac=DESK_MAC, sender=None):
    message = dns(None, answers=[record(name, A, address)])
    return [sent_from(mac, udp(message, 5353, 5353, src=sender or address, dst="224.0.0.251", ttl=255))]


def llmnr(name):
    message = dns(name, answers=[record(name, A, DESK)])
    return [sent_from(DESK_MAC, udp(message, 5355, 50_000, src=DESK, dst=NAS, ttl=128))]


def nbns(name, group=False):
    claim = record(QUESTION_NAME, NB, bytes([0x80 * group, 0]) + ip_address(DESK).packed)
    message = dns(netbios(name, 0), NB, additional=[claim], bits=0x2910)
    return [sent_from(DESK_MAC, udp(message, 137, 137, src=DESK, dst="10.0.0.255", ttl=128))]


def look_up(name, answer, client=NAS, kind=A, port=50_000):
    response = dns(name, kind, [record(QUESTION_NAME, kind, answer)])
    return [udp(dns(name, kind), port, src=client, dst=RESOLVER), udp(response, 53, port, src=RESOLVER, dst=client)]


def pointer(name, address=DESK):
    return look_up(ip_address(address).reverse_pointer, name, kind=PTR)


def visit(name=None, client=DESK, server=OUTSIDE, port=40_000):
    """A whole connection to port 443, from behind a router."""
    content = messages.tls(messages.hello(name.encode())) if name else b"data"

    def out(flags, payload=b"", seq=1_000):
        return messages.tcp(payload, seq, flags, port, 443, src=client, dst=server)

    def back(flags, payload=b""):
        return messages.tcp(payload, -1 if flags & 2 else 0, flags, 443, port, src=server, dst=client)

    return [out(2, seq=999), back(0x12), out(0x10), out(0x18, content), back(0x18, b"data"), out(0x11), back(0x11)]


def advertisement(prefix, length=64, **options):
    return messages.ndp(134, bytes(12) + messages.prefix_option(prefix, length), **options)


def timed(frames, start=0, gap=0.001):
    return [(at(start + number * gap), frame) for number, frame in enumerate(frames)]


def routed(packets, start=0):
    """Packets of `tests.attacks`, as a router passes them on."""
    frames = [(packet.time + at(start), bytearray(bytes(packet))) for packet in packets]
    for _, frame in frames:
        frame[22 if frame[12] == 8 else 21] = 60
    return [(time, bytes(frame)) for time, frame in frames]


def batches(frames, batch=1_024):
    return traffic.capture(traffic.pcap(frames), batch)


def watched(frames, config=None, **inventory):
    engine = Engine(default_model(), config or Config(inventory=InventorySettings(**inventory)))
    list(engine.run(batches(frames)))
    return engine.inventory


def halves(address):
    return np.array(address_halves(ip_address(address)), np.uint64)


def who(inventory, address=DESK, client="::"):
    return tuple(inventory.identify(halves(address), 0, halves(client)))


def hosts_by_address(inventory):
    hosts = known_hosts(inventory.contents(), inventory.configured_names)
    return {address: host for host in hosts for address in host.addresses}
