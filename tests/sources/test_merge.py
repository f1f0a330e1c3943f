import numpy as np

from ids_daemon.decode.records import PACKET, SECOND, Batch, FrameCount
from ids_daemon.sources.live import TimeMerge


def batch(*seconds):
    packets = np.zeros(len(seconds), PACKET)
    packets["time"] = np.array(seconds) * SECOND
    return Batch(packets, np.full(len(FrameCount), len(seconds)))


def released(merge, *seconds):
    merged = merge.release(*(second * SECOND for second in seconds))
    return (merged.packets["time"] // SECOND).tolist(), merged.frame_counts[FrameCount.FRAMES]


def test_packets_wait_until_every_ring_has_reached_their_time():
    merge = TimeMerge()
    merge.add(batch(1, 3, 5))
    merge.add(batch(2))
    assert released(merge, 3, 5) == ([1, 2, 3], 4)
    merge.add(batch(4, 6))
    assert released(merge) == ([4, 5, 6], 2)
    assert merge.release() is None


def test_packets_from_before_the_clock_was_set_back_are_not_stranded():
    merge = TimeMerge()
    merge.add(batch(1_000, 7, 10))
    assert released(merge, 9, 10) == ([1_000, 7], 3)
