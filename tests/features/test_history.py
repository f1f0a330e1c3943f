import pytest

from ids_daemon.decode.records import SECOND
from tests.traffic import measure, udp


@pytest.mark.parametrize("features", ["kdd", "kyoto"])
def test_a_full_history_counts_what_it_evicts(features):
    packets = [udp(number * SECOND, dst=f"192.0.2.{10 + number}") for number in range(200)]
    assert measure(packets, features)[1].extractor.evictions == 0
    # Each packet brings three new keys, and renews a fourth, its service. The table keeps the latest 64.
    assert measure(packets, features, window_capacity=64)[1].extractor.evictions == 3 * 200 + 1 - 64
