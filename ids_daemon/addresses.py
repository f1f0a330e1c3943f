"""Sets of addresses, as sorted ranges, so that a look-up among thousands of networks stays cheap."""

import ipaddress
from collections.abc import Iterable

import numpy as np

from ids_daemon.capture.records import PRIVATE_NETWORKS, address_halves, ip_address
from ids_daemon.jit import inlined

FIRST, LAST = range(2)


class AddressSet:
    """An address is two uint64 halves, as in a packet record."""

    def __init__(self, first: np.ndarray, last: np.ndarray) -> None:
        """From the first and last address of each range. The ranges may overlap and come in any order."""
        first, last = np.sort(_sortable(first)), np.sort(_sortable(last))
        begins, ends = np.ones((2, len(first)), bool)
        following, preceding = (part.view(">u8").reshape(-1, 2) for part in (first[1:], last[:-1]))
        adjacent = (following[:, 0] == preceding[:, 0]) & (following[:, 1] - preceding[:, 1] == 1)
        begins[1:] = ends[:-1] = (first[1:] > last[:-1]) & ~adjacent
        self._first, self._last = first[begins], last[ends]
        self.ranges = np.stack([self._first, self._last], axis=1).view(">u8").astype(np.uint64).reshape(-1, 2, 2)
        """By range, FIRST or LAST, and half. They ascend, and none overlaps another."""

    @classmethod
    def of(cls, networks: Iterable[ipaddress.IPv4Network | ipaddress.IPv6Network]) -> "AddressSet":
        ends = [address_halves(network[end]) for network in networks for end in (0, -1)]
        ranges = np.array(ends, np.uint64).reshape(-1, 2, 2)
        return cls(ranges[:, FIRST], ranges[:, LAST])

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> "AddressSet":
        """The reverse of `texts`."""
        ends = [address_halves(ipaddress.ip_address(text.split("-", 1)[end])) for text in texts for end in (0, -1)]
        ranges = np.array(ends, np.uint64).reshape(-1, 2, 2)
        return cls(ranges[:, FIRST], ranges[:, LAST])

    @classmethod
    def everything(cls) -> "AddressSet":
        return cls(np.zeros(2, np.uint64), ~np.zeros(2, np.uint64))

    def texts(self) -> list[str]:
        """Each range as one address, or as `FIRST-LAST`."""
        single = (self._first == self._last).tolist()
        return [
            str(ip_address(first)) if one else f"{ip_address(first)}-{ip_address(last)}"
            for (first, last), one in zip(self.ranges, single, strict=True)
        ]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AddressSet) and np.array_equal(self.ranges, other.ranges)

    def contains(self, halves: np.ndarray) -> np.ndarray:
        """For each address of an array of shape (n, 2), whether it is in the set."""
        wanted = _sortable(halves)
        return np.searchsorted(self._first, wanted, "right") > np.searchsorted(self._last, wanted, "left")

    def __contains__(self, address: str) -> bool:
        return bool(self.contains(np.array(address_halves(ipaddress.ip_address(address)), np.uint64))[0])


@inlined
def in_ranges(ranges: np.ndarray, address: np.ndarray) -> bool:
    """Whether the `ranges` of an AddressSet hold the address."""
    wanted, low, high = (address[0], address[1]), 0, len(ranges)
    while low < high:
        middle = (low + high) // 2
        if (ranges[middle, LAST, 0], ranges[middle, LAST, 1]) < wanted:
            low = middle + 1
        else:
            high = middle
    return low < len(ranges) and (ranges[low, FIRST, 0], ranges[low, FIRST, 1]) <= wanted


def _sortable(halves: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(halves, ">u8").reshape(-1, 2).view("S16")[:, 0]


PRIVATE_ADDRESSES = AddressSet.of(PRIVATE_NETWORKS)
