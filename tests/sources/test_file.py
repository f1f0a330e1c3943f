import bz2
import gzip
import lzma
import struct
import tracemalloc

import pytest

from ids_daemon.decode.records import FrameCount
from ids_daemon.errors import UserError
from ids_daemon.files import zstd
from ids_daemon.sources.formats import MAX_BLOCK_BYTES, MAX_INTERFACES, MAX_PACKET_BYTES
from tests.traffic import EPOCH, block, capture, connection, decoded, flows, pcap, pcapng, udp

PACKETS = connection(123)
COMPRESSORS = {"gzip": gzip.compress, "bzip2": bz2.compress, "xz": lzma.compress, "zstd": zstd.compress}
SAVED = {
    "big-endian": pcap(PACKETS, order=">"),
    "nanoseconds": pcap(PACKETS, nano=True),
    "link type with a checksum length": pcap(PACKETS, link=0x24000001),
    "pcapng": pcapng(PACKETS),
    "pcapng big-endian": pcapng(PACKETS, order=">"),
    "pcapng nanoseconds": pcapng(PACKETS, resolution=9),
    "pcapng binary fractions": pcapng(PACKETS, resolution=0x80 | 30),
    "pcapng picoseconds after an offset": pcapng(PACKETS, resolution=12, offset=EPOCH // 10**6),
    "pcapng sections": pcapng(PACKETS[:4]) + pcapng([(p.time, p.ip()) for p in PACKETS[4:]], 101, ">", 9),
    "pcapng with a large unknown block": pcapng(PACKETS[:4]) + block(0xBAD, bytes(3 << 20)) + pcapng(PACKETS[4:]),
    "pzstd": struct.pack("<III", 0x184D2A50, 4, 0) + zstd.compress(pcap(PACKETS)),
    **{name: pack(pcap(PACKETS)) for name, pack in COMPRESSORS.items()},
    **{f"{name} in two": pack(pcap(PACKETS)[:99]) + pack(pcap(PACKETS)[99:]) for name, pack in COMPRESSORS.items()},
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_to_save_gives_the_same_flow(name):
    reader = capture(SAVED[name])
    assert decoded(reader)[0]["time"].tolist() == [EPOCH + packet.time for packet in PACKETS]
    assert (reader.cut_off, reader.damage) == (False, None)
    assert flows(SAVED[name]) == flows(PACKETS)


@pytest.mark.parametrize("save", [pcap, pcapng])
def test_a_cut_anywhere_gives_the_packets_before_it(save):
    content, ends = save(PACKETS), [len(save(PACKETS[:count])) for count in range(len(PACKETS) + 1)]
    for cut in range(ends[0], len(content)):
        reader = capture(content[:cut])
        assert len(decoded(reader)[0]) == sum(end <= cut for end in ends[1:])
        assert (reader.cut_off, reader.damage) == (cut not in ends, None)


@pytest.mark.parametrize("name", COMPRESSORS)
def test_a_compressed_stream_that_is_cut_between_packets_says_so(name):
    pack = COMPRESSORS[name]
    reader = capture(pack(pcap(PACKETS)) + pack(pcap([udp(0)])[24:])[:12])
    assert len(decoded(reader)[0]) == len(PACKETS)
    assert reader.cut_off


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (pcap(PACKETS) + struct.pack("<4I", 0, 0, MAX_PACKET_BYTES + 1, 60), "limit is 1,048,576"),
        (pcapng([*PACKETS, bytes(MAX_PACKET_BYTES + 1)]), "limit of 1,048,576"),
        (pcapng(PACKETS) + struct.pack("<3I", 6, MAX_BLOCK_BYTES + 4, 0), "limit of 16,777,216"),
        (pcapng(PACKETS) + struct.pack("<3I", 6, 0, 0), "inconsistent"),
        (pcapng(PACKETS) + block(1, bytes(8)) * MAX_INTERFACES, "more than 4,096 interfaces"),
        (pcapng(PACKETS) + block(6, struct.pack("<5I", 1, 0, 0, 0, 0)), "does not describe"),
        (pcapng(PACKETS) + pcapng([], resolution=100), "time resolution"),
        (gzip.compress(pcap(PACKETS))[:-8] + bytes(8), "CRC"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named_and_what_came_before_is_kept(content, fault):
    reader = capture(content)
    assert len(decoded(reader)[0]) == len(PACKETS)
    assert fault in reader.damage


@pytest.mark.parametrize("save", [pcap, pcapng])
def test_a_packet_at_the_limit_is_read(save):
    assert len(decoded(capture(save([bytes(udp(0)).ljust(MAX_PACKET_BYTES), udp(1)])))[0]) == 2


@pytest.mark.parametrize(("content", "fault"), [(b"", "is empty"), (b"ab", "not a pcap"), (b"src,dst\n", "not a pcap")])
def test_other_files_are_refused(content, fault):
    with pytest.raises(UserError, match=fault):
        list(capture(content))


def test_a_capture_ten_times_as_long_takes_no_more_memory():
    def peak(repeats):
        reader = capture(pcap([]) + pcap(PACKETS)[24:] * repeats)
        tracemalloc.start()
        assert sum(batch.frame_counts[FrameCount.FRAMES] for batch in reader) == repeats * len(PACKETS)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(1)
    assert peak(20_000) < 1.1 * peak(2_000)
