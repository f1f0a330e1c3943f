"""Name events: what one message says about a name or an address. A field that does not apply is zero."""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ids_daemon.arrays import joined_records

NAME_EVENT = np.dtype(
    [
        ("time", "i8"),
        ("address", "u8", (2, 2)),  # The packet's source and destination. For ARP, the sender and the target.
        ("subject", "u8", 2),  # The address that the message is about.
        ("target", "u8", 2),  # The address that ARP or a neighbour solicitation is aimed at.
        ("source_mac", "u8"),  # The frame's, as a 48-bit number.
        ("mac", "u8"),  # The one that the message is about.
        ("name_hash", "u8"),
        ("domain_hash", "u8"),  # The name_hash of the registered domain.
        ("ja4_hash", "u8"),
        ("position", "i4"),  # The packet's index in its batch. For ARP, that of the next record.
        ("name_at", "i4"),
        ("zone", "u4"),
        ("id", "u4"),  # The transaction of DNS or DHCP.
        ("lifetime", "u4"),  # In seconds: a record's TTL, a lease, or how long a router or a prefix is valid.
        ("preferred_lifetime", "u4"),
        ("dhcp_server", "u4"),  # An IPv4 address, like the next.
        ("dhcp_router", "u4"),
        ("port", "u2", 2),
        ("interface", "u2"),
        ("traits", "u2"),  # The packet's.
        ("flags", "u2"),
        ("name_length", "u2"),
        ("domain_at", "u2"),  # Where the registered domain begins within the name.
        ("ja4_length", "u2"),  # The fingerprint's raw fields follow the name in the text.
        ("record_type", "u2"),
        ("answers", "u2"),  # How many records the answer section claims.
        ("size", "u2"),  # The bytes of a DNS message as it was sent.
        ("data_digest", "u2"),  # Of a DNS response's TXT and NULL answers, in any order.
        ("kind", "u1"),
        ("via", "u1"),
        ("protocol", "u1"),
        ("hop_limit", "u1"),
        ("rcode", "u1"),
        ("dhcp_type", "u1"),
        ("prefix_length", "u1"),
        ("netbios_suffix", "u1"),
    ],
    align=True,
)


class Kind(IntEnum):
    QUESTION = 1
    RESPONSE = 2
    """One for each response, before its answers. It has the name and type of the question, or of the first record."""
    ADDRESS = 3
    """The name has the address `subject`. In DNS, it is the name that was asked, whatever aliases lie between."""
    POINTER = 4
    """A PTR record gives `subject` the name."""
    REGISTRATION = 5
    """A host claims a NetBIOS name for `subject`."""
    DHCP = 6
    """`mac` is the client, and `subject` the address that it is given, asks for or has."""
    ARP_REQUEST = 7
    ARP_REPLY = 8
    NEIGHBOUR_SOLICITATION = 9
    NEIGHBOUR_ADVERTISEMENT = 10
    ROUTER_ADVERTISEMENT = 11
    """This and the four before it claim that `subject` is at `mac`. A probe has no subject; NDP may omit the MAC."""
    PREFIX = 12
    """One for each prefix of a router advertisement: `subject` and `prefix_length`."""
    HELLO = 13
    """One for each TLS or QUIC hello, as soon as its server name is whole. If the hello is too, it has the JA4."""
    FINGERPRINT = 14
    """The JA4, and the name again, of a hello that was not whole at its HELLO event."""
    HTTP_HOST = 15
    HTTP_CONNECT = 16
    SENDER = 17
    """`subject` sent a packet from `mac`. Without UNFORWARDED, it is only likely that no router had forwarded it."""


class Via(IntEnum):
    """The protocol of the message."""

    IP = 0
    DNS = 1
    MDNS = 2
    LLMNR = 3
    NBNS = 4
    DHCP = 5
    DHCP6 = 6
    ARP = 7
    NDP = 8
    TLS = 9
    QUIC = 10
    HTTP = 11


UNFORWARDED = 1 << 0
"""The hop limit is one that hosts start with, or the destination is a group that routers do not forward."""
LISTED_SUFFIX = 1 << 1
"""The name ends in a suffix of the Public Suffix List, unlike `printer` or `nas.lan`."""
GROUP_NAME = 1 << 2
"""The NetBIOS name belongs to a workgroup or domain, not to one host."""
RELAYED = 1 << 3
"""The DHCP message passes through a relay."""
ROUTER, SOLICITED, OVERRIDE = 1 << 4, 1 << 5, 1 << 6
"""The flags of a neighbour advertisement."""
ON_LINK, AUTONOMOUS = 1 << 7, 1 << 8
"""The flags of a prefix."""
ITERATIVE = 1 << 9
"""The DNS question does not ask for recursion, as when a resolver asks an authoritative server."""
POLICY = 1 << 10
"""A TXT answer of the DNS response begins with `v=`, as those of SPF, DKIM and DMARC do."""


class Problem(IntEnum):
    """Why a message was not read to its end. Those before CUT_SHORT are malformed, and the rest met a limit."""

    NONE = 0
    DNS_LENGTH = 1
    DNS_LABEL = 2
    DNS_POINTER = 3
    DNS_RECORD = 4
    NAME_TOO_LONG = 5
    NETBIOS_NAME = 6
    DHCP_HEADER = 7
    DHCP_OPTION = 8
    NDP_FORMAT = 9
    NDP_OFF_LINK = 10
    TLS_HELLO = 11
    QUIC_DECRYPTION = 12
    QUIC_FRAME = 13
    CUT_SHORT = 14
    TOO_MANY_RECORDS = 15
    HELLO_TOO_LONG = 16
    HELLO_EVICTED = 17
    QUIC_RATE_LIMIT = 18
    SENDER_RATE_LIMIT = 19


class Names(NamedTuple):
    events: np.ndarray
    text: np.ndarray
    r"""The names, without a final dot. A backslash is `\092`, and a dot within a label is `\046`.

    They are in lower case, except what hosts call themselves in DHCP and in mDNS, LLMNR and NBNS address records.
    """
    problems: np.ndarray
    """How many messages had each Problem."""

    def name(self, event: np.void) -> bytes:
        """An attacker's bytes, which need escaping before they are shown."""
        at = int(event["name_at"])
        return self.text[at : at + int(event["name_length"])].tobytes()

    def domain(self, event: np.void) -> bytes:
        return self.name(event)[event["domain_at"] :]

    def problem_counts(self) -> Counter[str]:
        return +problems_by_reason(self.problems)


def problems_by_reason(counts: np.ndarray) -> Counter[str]:
    return Counter({problem.name.lower(): int(counts[problem]) for problem in Problem if problem})


NO_NAMES = Names(np.empty(0, NAME_EVENT), np.empty(0, np.uint8), np.zeros(len(Problem), np.int64))
NO_NAMES.problems.flags.writeable = False


def records_before(events: np.ndarray) -> np.ndarray:
    """For each event: how many records of its batch have come by then. That includes its own packet's."""
    return events["position"] + (events["via"] != Via.ARP.value)


def join_names(parts: Sequence[Names]) -> Names:
    """A copy of them all, one after another. Positions stay as they are."""
    events = joined_records([part.events for part in parts])
    if len(parts) > 1:
        starts = np.cumsum([0, *(len(part.text) for part in parts[:-1])], dtype=np.int32)
        events["name_at"] += np.repeat(starts, [len(part.events) for part in parts])
    return Names(events, np.concatenate([part.text for part in parts]), np.sum([part.problems for part in parts], 0))


def select_names(names: Names, places: np.ndarray) -> Names:
    """A copy of some events, with only the text that they use, and no problems."""
    if not len(places):
        return NO_NAMES
    events, size = names.events.take(places), len(names.text) + 1
    starts = events["name_at"]
    ends = starts + events["name_length"] + events["ja4_length"]
    used = np.cumsum(np.bincount(starts, minlength=size) - np.bincount(ends, minlength=size)) > 0
    events["name_at"] = (np.cumsum(used) - used)[starts]
    return Names(events, names.text[used[:-1]], NO_NAMES.problems)
