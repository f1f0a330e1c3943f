import random
from ipaddress import ip_address, ip_network

import numba
import numpy as np
import pytest

from ids_daemon.addresses import AddressSet, address_halves
from ids_daemon.lookup import in_ranges


@numba.njit
def in_a_kernel(ranges, address):
    return in_ranges(ranges, address)


@pytest.mark.parametrize("count", [0, 1, 2, 60])
def test_every_look_up_agrees_with_the_standard_library(count):
    rng = random.Random(count)

    def address():
        return rng.choice([f"10.0.{rng.randrange(8)}.{rng.randrange(256)}", f"fd00:0:0:{rng.randrange(64):x}::"])

    networks = [
        ip_network(f"{text}/{rng.randint(62, 66) if ':' in text else rng.randint(24, 32)}", strict=False)
        for text in (address() for _ in range(count))
    ]
    edges = [network[end] + step for network in networks for end in (0, -1) for step in (-1, 0, 1)]
    probes = [*edges, *(ip_address(address()) for _ in range(200))]
    expected = [any(probe in network for network in networks) for probe in probes]
    halves, addresses = np.array(list(map(address_halves, probes)), np.uint64), AddressSet.of(networks)
    assert addresses.contains(halves).tolist() == expected
    assert [str(probe) in addresses for probe in probes] == expected
    assert [in_a_kernel(addresses.ranges, one) for one in halves] == expected


def test_ranges_are_sorted_and_merged():
    ranges = AddressSet.of(map(ip_network, ["fd00::/64", "::8/126", "::/124", "::1/128"])).ranges
    assert ranges.tolist() == [[[0, 0], [0, 15]], [[0xFD00 << 48, 0], [0xFD00 << 48, 2**64 - 1]]]
    assert "::" in AddressSet.everything()
    assert "255.255.255.255" in AddressSet.everything()


def test_neighbours_are_joined_and_the_text_form_reads_back():
    addresses = AddressSet.from_texts(["fd00::1", "10.0.0.3", "10.0.0.0", "10.0.0.1-10.0.0.2", "10.0.0.5"])
    assert addresses.texts() == ["10.0.0.0-10.0.0.3", "10.0.0.5", "fd00::1"]
    assert AddressSet.from_texts(addresses.texts()) == addresses != AddressSet.everything()
