"""Hand-made attacks that owe nothing to the generator which the model was trained on, and a way to replay them."""

import random
from functools import cache
from ipaddress import ip_address

from ids_daemon.config import Config, DetectionSettings, FlowSettings
from ids_daemon.decode.records import ICMP, SECOND
from ids_daemon.engine import Engine
from ids_daemon.model.file import load_model
from tests.traffic import Packet, capture, conversation, pcap, udp

ATTACKER, VICTIM = "10.0.0.66", "10.0.0.10"
default_model = cache(lambda: load_model("default"))


def at(seconds):
    return round(seconds * SECOND)


def scan(ports=200, gap=0.005, start=0, flags="S", refused=True, src=ATTACKER, dst=VICTIM):
    packets = []
    for number, port in enumerate(random.Random(1).sample(range(1, 10_000), ports)):
        probe = Packet(at(start + number * gap), flags, src=src, dst=dst, sport=51_000, dport=port)
        packets += [probe, probe.reply(probe.time + 300, "RA")] if refused else [probe]
    return packets


def sweep(hosts=30, gap=0.02, **changes):
    ends = [{"src": ATTACKER, "dst": f"10.0.1.{number + 1}"} | changes for number in range(hosts)]
    return [Packet(at(number * gap), **end) for number, end in enumerate(ends)]


def strangers(count):
    rng = random.Random(2)
    return [str(ip_address(rng.randrange(11 << 24, 99 << 24))) for _ in range(count)]


def forged_flood(packets=5_000, rate=5_000, start=0, dst=VICTIM):
    sources = enumerate(strangers(packets))
    return [Packet(at(start + n / rate), "S", src=src, dst=dst, sport=1_024 + n % 60_000) for n, src in sources]


def crowd(sources, packets=3_000, **changes):
    """A flood of SYNs, to which the sources contribute in turn."""
    ends = [{"src": sources[n % len(sources)], "dst": VICTIM, "sport": 1_024 + n} | changes for n in range(packets)]
    return [Packet(at(n / 3_000), "S", **end) for n, end in enumerate(ends)]


def reflection(packets=2_000):
    return [udp(n * 200, 468, src=src, dst=VICTIM, sport=123, dport=4_444) for n, src in enumerate(strangers(packets))]


def ping_flood(packets=3_000):
    return [Packet(n * 500, payload=56, src=ATTACKER, dst=VICTIM, protocol=ICMP, sport=8) for n in range(packets)]


def slowloris(connections=150, seconds=60):
    packets = []
    for number in range(connections):
        opening = conversation(">S <SA >A >PA:230 <A", number * 10_000, src=ATTACKER, dst=VICTIM, sport=40_000 + number)
        packets += opening
        for beat in range(15, seconds, 15):
            trickle = opening[1].reply(opening[0].time + at(beat), "PA", 9)
            packets += [trickle, trickle.reply(trickle.time + 200, "A")]
    return packets


def guessing(connections=30, port=21, src=ATTACKER, dst=VICTIM):
    packets = []
    for number in range(connections):
        ends = {"src": src, "dst": dst, "sport": 40_000 + number, "dport": port}
        asked = f">S <SA >A <PA:20 >A >PA:12 <PA:34 >A >PA:{12 + number % 5} <A"
        packets += conversation(asked, at(3.5 * number), **ends)
        packets += conversation("<PA:22 >A >FA <FA >A", at(3.5 * number + 3), **ends)
    return packets


def in_order(*parts):
    return sorted((packet for part in parts for packet in part), key=lambda packet: packet.time)


def reports(*parts, model=None, flows=None, batch=1_024, snap=1 << 20, **detection):
    engine = Engine(
        model or default_model(), Config(flows=flows or FlowSettings(), detection=DetectionSettings(**detection))
    )
    return list(engine.run(capture(pcap(in_order(*parts), snap=snap), batch)))


def incidents(*parts, **options):
    """The last report of each."""
    return [report for report in reports(*parts, **options) if report.status == "closed"]
