"""Hand-made packets and capture files, and the flows that the sensor finds in them."""

import io
import struct
from dataclasses import dataclass, replace
from ipaddress import ip_address

import numpy as np
import polars as pl

from ids_daemon.app.export import flow_frames
from ids_daemon.config import FlowSettings
from ids_daemon.decode.decoder import Decoder
from ids_daemon.decode.records import ICMP, PACKET, SECOND, TCP, UDP, FrameCount
from ids_daemon.features.meter import Meter
from ids_daemon.sources.file import CaptureFile

EPOCH = 1_499_275_800 * SECOND  # 2017-07-05 17:30 UTC.
CLIENT, SERVER = "192.0.2.1", "192.0.2.2"
FLAGS = "FSRPAUEC"
MACS = bytes.fromhex("020000000002 020000000001")


@dataclass(frozen=True)
class Packet:
    time: int
    """Microseconds after EPOCH."""
    flags: str = ""
    payload: int = 0
    src: str = CLIENT
    dst: str = SERVER
    sport: int = 40_000
    """For ICMP, the type."""
    dport: int = 80
    protocol: int = TCP
    window: int = 8_192
    seq: int = 0
    options: int = 0
    ip_id: int = 0

    @property
    def header(self):
        return 20 + self.options if self.protocol == TCP else 8

    def reply(self, time, flags="", payload=0, **changes):
        ends = {"src": self.dst, "dst": self.src, "sport": self.dport, "dport": self.sport}
        return replace(self, time=time, flags=flags, payload=payload, **(ends | changes))

    def ip(self):
        if self.protocol == TCP:
            bits = self.header << 10 | sum(1 << FLAGS.index(flag) for flag in self.flags)
            head = struct.pack("!HHIIHH", self.sport, self.dport, self.seq, 0, bits, self.window)
        elif self.protocol == ICMP:
            head = bytes([self.sport, 0])
        else:
            head = struct.pack("!HHH", self.sport, self.dport, 8 + self.payload)
        body = head.ljust(self.header + self.payload, b"\0")
        ends = ip_address(self.src).packed + ip_address(self.dst).packed
        if ":" in self.src:
            return struct.pack("!IHBB", 6 << 28, len(body), self.protocol, 64) + ends + body
        return struct.pack("!HHHHBBH", 0x4500, 20 + len(body), self.ip_id, 0, 64, self.protocol, 0) + ends + body

    def __bytes__(self):
        return MACS + (b"\x86\xdd" if ":" in self.src else b"\x08\x00") + self.ip()


def udp(time, payload=10, **changes):
    return Packet(time, payload=payload, **({"protocol": UDP, "dport": 53} | changes))


def conversation(script, start=0, gap=1_000, **changes):
    """`script` is like ">S <SA >PA:100": who sends, the flags, and any payload."""
    packets = []
    for number, word in enumerate(script.split()):
        flags, _, payload = word[1:].partition(":")
        sent = Packet(start + number * gap, flags, int(payload or 0), ip_id=number, **changes)
        packets.append(sent if word[0] == ">" else sent.reply(sent.time, flags, sent.payload))
    return packets


def connection(start=0, **changes):
    """Ten packets, with 100 bytes from the client and 300 from the server."""
    return conversation(">S <SA >A >PA:100 <PA:300 >A >FA <A <FA >A", start, **changes)


def _timed(frames):
    """A frame is a Packet, a pair of time and frame, or anything else with bytes, which are 1 ms apart."""
    for number, frame in enumerate(frames):
        if not isinstance(frame, tuple):
            frame = (frame.time if isinstance(frame, Packet) else 1_000 * number, frame)
        yield EPOCH + frame[0], bytes(frame[1])


def pcap(frames, link=1, snap=1 << 20, order="<", nano=False):
    parts = [struct.pack(order + "IHHiIII", 0xA1B23C4D if nano else 0xA1B2C3D4, 2, 4, 0, 0, snap, link)]
    for time, frame in _timed(frames):
        stamp = time // SECOND, time % SECOND * (1_000 if nano else 1)
        parts += [struct.pack(order + "IIII", *stamp, min(len(frame), snap), len(frame)), frame[:snap]]
    return b"".join(parts)


def block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    length = struct.pack(order + "I", len(body) + 12)
    return struct.pack(order + "I", kind) + length + body + length


def pcapng(frames, link=1, order="<", resolution=6, offset=0):
    units = 2 ** (resolution & 0x7F) if resolution & 0x80 else 10**resolution
    parts = [
        block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1), order),
        block(1, struct.pack(order + "HHIHHB3xHHq", link, 0, 0, 9, 1, resolution, 14, 8, offset), order),
    ]
    for time, frame in _timed(frames):
        stamp = divmod(-(-(time - offset * SECOND) * units // SECOND), 1 << 32)
        parts.append(block(6, struct.pack(order + "5I", 0, *stamp, len(frame), len(frame)) + frame, order))
    return b"".join(parts)


def capture(content, batch_packets=1_024):
    return CaptureFile("test", Decoder(batch_packets), io.BufferedReader(io.BytesIO(content)))


def decoded(batches):
    """All the records, and the frame counts."""
    batches = list(batches)
    packets = np.concatenate([np.empty(0, PACKET), *(batch.packets for batch in batches)])
    return packets, sum((batch.frame_counts for batch in batches), np.zeros(len(FrameCount), np.int64))


def measure(content, features="cic", batch_packets=1_024, seed=1, **settings):
    """The exported table, and the meter that made it. `content` is a capture, or frames for a pcap."""
    meter = Meter(features, FlowSettings(**{"capacity": 8_192, "window_capacity": 1 << 16} | settings), True)
    meter.table.state["seed"] = seed
    batches = capture(content if isinstance(content, bytes) else pcap(content), batch_packets)
    return pl.concat(flow_frames(features, meter.measure_all(batches))), meter


def flows(content, features="cic", **options):
    """Rows as dictionaries, in the order in which the flows began."""
    table = measure(content, features, **options)[0]
    return table.sort("Timestamp" if features == "cic" else "start_time").to_dicts()


def values(rows, *names):
    return [tuple(row[name] for name in names) if len(names) > 1 else row[names[0]] for row in rows]


def packet_counts(rows):
    return [row["Total Fwd Packet"] + row["Total Bwd packets"] for row in rows]
