"""Hand-made TCP sessions with real payloads and sequence numbers, as timed frames."""

import struct
from itertools import count

from ids_daemon.config import Config, DetectionSettings, FlowSettings
from ids_daemon.decode.records import ICMP, TCP
from ids_daemon.engine import Engine
from tests.attacks import ATTACKER, VICTIM, at, default_model
from tests.decode.names import messages
from tests.traffic import FLAGS, Packet, capture, pcap

_PORTS = count()
SSH_START = (b"SSH-2.0-client\r\n", b"SSH-2.0-server\r\n", 904, 1_088, 48, 524, 60, 44, 60, 76)
WRONG_PASSWORD = (84, 2.0, 76)
RIGHT_PASSWORD = (84, 28)


def session(time, *turns, client=ATTACKER, server=VICTIM, port=22, close=True):
    """The turns alternate, the client's first. Each is bytes or a size, and 0 skips one. A float is a pause."""
    frames, ends, numbers = [], ((client, 20_000 + next(_PORTS) % 40_000), (server, port)), [7_000, 90_000]

    def send(side, flags, payload=b""):
        nonlocal time
        time += 0.001
        (src, sport), (dst, dport) = ends[side], ends[1 - side]
        bits = sum(1 << FLAGS.index(flag) for flag in flags)
        head = struct.pack("!HHIIBBHI", sport, dport, numbers[side], numbers[1 - side], 0x50, bits, 60_000, 0)
        frames.append((at(time), messages.ip(TCP, head + payload, src, dst)))
        numbers[side] += len(payload) + bool(bits & 3)

    for side, flags in enumerate(("S", "SA", "A")):
        send(side % 2, flags)
    side = 0
    for turn in turns:
        if isinstance(turn, float):
            time += turn
            continue
        if turn:
            send(side, "PA", bytes(turn))
        side = 1 - side
    for side, flags in enumerate(("FA", "FA", "A") if close else ()):
        send(side % 2, flags)
    return frames


def icmp_error(time, kind, sender, about):
    return at(time), messages.ip(ICMP, bytes([kind, 3 * (kind == 3)]) + bytes(6) + about.ip()[:28], sender, about.src)


def replayed(*parts, model=None, batch=1_024, flows=None, **detection):
    """Every report. A part is a list of Packets or of timed frames."""
    frames = [(one.time, one) if isinstance(one, Packet) else one for part in parts for one in part]
    config = Config(flows=flows or FlowSettings(), detection=DetectionSettings(**detection))
    content = pcap(sorted(frames, key=lambda frame: frame[0]))
    return list(Engine(model or default_model(), config).run(capture(content, batch)))


def alerts(*parts, **options):
    return [report for report in replayed(*parts, **options) if report.is_alert]


def closed(*parts, **options):
    return [report for report in replayed(*parts, **options) if report.status == "closed"]
