"""A host is one integer: an IPv4 address, plus the `IPV6` bit if it stands for an IPv6 address derived from that."""

import ipaddress

import numpy as np

from ids_daemon.jit import inlined, kernel

IPV6 = 1 << 32
_PUBLIC_FIRST_BYTES = np.setdiff1d(np.arange(11, 224), [100, 127, 169, 172, 192, 198, 203])


def host(address: str) -> int:
    return int(ipaddress.IPv4Address(address))


def public_hosts(rng: np.random.Generator, size: int) -> np.ndarray:
    first_bytes = rng.choice(_PUBLIC_FIRST_BYTES, size)
    return first_bytes << 24 | rng.integers(0, 1 << 16, size) << 8 | rng.integers(1, 255, size)


def neighbours(subnet: int, positions: np.ndarray) -> np.ndarray:
    """The hosts at these positions after the start of a subnet, skipping network and broadcast addresses."""
    return subnet + positions // 254 * 256 + positions % 254 + 1


def halves(hosts: np.ndarray) -> np.ndarray:
    """The high and low 64 bits of each host's address, with IPv4 as ::ffff:a.b.c.d."""
    words = np.empty((len(hosts), 2), np.int64)
    _fill_halves(np.ascontiguousarray(hosts, np.int64), words)
    return words.view(np.uint64)


def from_halves(addresses: np.ndarray) -> np.ndarray:
    return (addresses[:, 1] & np.uint64(IPV6 - 1)).astype(np.int64) | (addresses[:, 0] != 0) * IPV6


@inlined
def is_multicast(host: int) -> bool:
    return host >> 28 & 0xF == 0xE


@inlined
def address_halves(host: int) -> tuple[int, int]:
    """Signed, so that they mix with other integers in kernels."""
    low, first_byte = host & 0xFFFFFFFF, host >> 24 & 0xFF
    if host < IPV6:
        return 0, 0xFFFF << 32 | low
    if is_multicast(host):
        return (0xFF02 - 0x10000) << 48, low
    private = first_byte == 10 or first_byte == 172 or first_byte == 192
    return (0xFD00 - 0x10000 if private else 0x2A00) << 48 | low >> 8, low


@kernel
def _fill_halves(hosts: np.ndarray, words: np.ndarray) -> None:
    for index in range(hosts.size):
        words[index, 0], words[index, 1] = address_halves(hosts[index])
