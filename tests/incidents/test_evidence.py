import io

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.l2 import ARP, Ether
from scapy.utils import rdpcap, wrpcap

from ids_daemon.config import EvidenceSettings
from ids_daemon.decode.decoder import Decoder
from ids_daemon.decode.records import SECOND
from ids_daemon.incidents.evidence import EvidenceRecorder
from ids_daemon.sources.file import CaptureFile
from tests.samples import START, notice

LINK = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
ATTACK = LINK / IP(src="192.0.2.1", dst="198.51.100.2")
OTHERS = LINK / IP(src="192.0.2.77", dst="198.51.100.2")
INCIDENT = {"start": START, "time": START + 9 * SECOND}


@pytest.fixture
def recorded(tmp_path):
    def record(frames, **settings):
        for number, frame in enumerate(frames := [frame.copy() for frame in frames]):
            frame.time = START // SECOND + number / 1_000
        wrpcap(str(tmp_path / "frames.pcap"), frames)
        recorder, capture = (
            EvidenceRecorder(EvidenceSettings(**settings)),
            CaptureFile(str(tmp_path / "frames.pcap"), Decoder(7, kept_payload=settings.get("payload_bytes", 0))),
        )
        for batch in capture:
            recorder.remember(batch)
        return recorder

    return record


def test_only_the_headers_of_the_incidents_own_packets_are_kept(recorded):
    secret = b"password"
    ours = [
        ATTACK / TCP(options=[("MSS", 1460)]) / secret,
        ATTACK / UDP(sport=9, dport=4789) / secret,
        ATTACK / ICMP(type=3, code=3) / IP(src="198.51.100.2", dst="192.0.2.1") / UDP() / secret,
        LINK / IP(src="198.51.100.2", dst="192.0.2.1") / TCP() / secret,
        LINK / IP(src="192.0.2.1", dst="198.51.100.2", proto=17, frag=10) / secret,
    ]
    mixed = [frame for own in ours for frame in (LINK / ARP(), OTHERS / TCP(), own)]
    pcap = recorded(mixed).pcap(notice(**INCIDENT).incident)
    frames = rdpcap(io.BytesIO(pcap))
    assert [frame.original for frame in frames] == [
        bytes(own)[:length] for own, length in zip(ours, (58, 42, 42, 54, 34), strict=True)
    ]
    assert [frame.wirelen for frame in frames] == [len(own) for own in ours]


def test_payload_is_kept_on_request(recorded):
    assert recorded([ATTACK / TCP() / b"password"], payload_bytes=4).pcap(notice(**INCIDENT).incident).endswith(b"pass")


def test_evidence_starts_with_the_first_packet_and_grows_to_its_limit(recorded):
    recorder = recorded([ATTACK / TCP(dport=port) for port in range(1, 30)], packets=10)
    pcaps = [recorder.pcap(notice(status=status, **INCIDENT).incident) for status in ("opened", "updated", "closed")]
    assert [[frame.dport for frame in rdpcap(io.BytesIO(pcap))] for pcap in pcaps[:2]] == [
        [*range(1, 6)],
        [*range(1, 11)],
    ]
    assert pcaps[2] is None


def test_with_many_sources_the_attacked_port_selects(recorded):
    recorder = recorded([OTHERS / TCP(dport=80), OTHERS / TCP(dport=22)])
    assert [frame.dport for frame in rdpcap(io.BytesIO(recorder.pcap(notice(sources=900, **INCIDENT).incident)))] == [
        80
    ]
