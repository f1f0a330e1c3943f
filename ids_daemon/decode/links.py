"""The layers below IP.

Each step takes the offset of a header and returns what follows it and where. What follows is an ethertype, a link
type plus LINK, or the negated reason why decoding stops.
"""

import numpy as np

from ids_daemon.decode.octets import be16, le16, le32, u8
from ids_daemon.decode.records import TO_GROUP, FrameCount, Record
from ids_daemon.jit import inlined, subroutine
from ids_daemon.lookup import mix

LINK = 1 << 16
LINKTYPE_ETHERNET, LINKTYPE_RAW = 1, 101
ETHERNET, RAW_IP = LINK + LINKTYPE_ETHERNET, LINK + LINKTYPE_RAW
_FRAMED_LINKTYPES = (0, 9, 50, 51, 104, 105, 108, 113, 117, 127, 192, 239, 258, 276)
_RAW_LINKTYPES = (101, 12, 14, 228, 229)
SUPPORTED_LINKTYPES = {LINKTYPE_ETHERNET, *_FRAMED_LINKTYPES, *_RAW_LINKTYPES}
(
    _NULL,
    _PPP,
    _PPP_HDLC,
    _PPPOE_LINK,
    _CISCO_HDLC,
    _WIFI,
    _LOOP,
    _COOKED,
    _PFLOG,
    _RADIOTAP,
    _PPI,
    _NFLOG,
    _PKTAP,
    _COOKED2,
) = (LINK + number for number in _FRAMED_LINKTYPES)
_RAW_LINKS = tuple(LINK + number for number in _RAW_LINKTYPES)
_PADDED_WIFI = 2 * LINK

IPV4, IPV6, ARP, BRIDGED_ETHERNET, PPP_FRAME = 0x0800, 0x86DD, 0x0806, 0x6558, 0x880B
VLAN_TAGS, _MPLS_LABELS = (0x8100, 0x88A8, 0x9100), (0x8847, 0x8848)
_PPPOE, _ERSPAN_2, _ERSPAN_3, _LONGEST_802_3 = 0x8864, 0x88BE, 0x22EB, 1500
_VN_TAG, _FABRICPATH, _PROVIDER_BACKBONE, _NSH = 0x8926, 0x8903, 0x88E7, 0x894F
_SIX_BYTE_TAGS = (0x8988, 0x893F, 0x8909)  # Cisco's time tag, the 802.1BR E-tag, and Cisco's security group tag.
_COMMON_ETHERTYPES = (IPV4, IPV6, ARP, _PPPOE, *VLAN_TAGS, *_MPLS_LABELS)
_ERSPAN_FRAME_IS_IP = 2
_SHORTEST_PAYLOAD, _CHECKSUM_BYTES = 46, 4  # Ethernet pads short frames, and some captures keep its checksum.

NOT_IP, TRUNCATED = -FrameCount.NOT_IP.value, -FrameCount.TRUNCATED_HEADER.value
_UNSUPPORTED, _ENCRYPTED = -FrameCount.UNSUPPORTED_LINK_TYPE.value, -FrameCount.ENCRYPTED_WIFI.value


@inlined
def enter_zone(packet: Record, name: int | np.uint64) -> None:
    packet["zone"] = mix(packet["zone"], name) >> np.uint64(32)


@inlined
def enter_vlan(packet: Record, tag: int) -> None:
    vlan = tag & 0x0FFF
    if vlan:  # VLAN 0 carries only a priority.
        enter_zone(packet, vlan)
        if not packet["vlan"]:
            packet["vlan"] = vlan


@inlined
def ethernet(data: np.ndarray, at: int, end: int, packet: Record) -> tuple[int, int]:
    if at + 14 > end:
        return TRUNCATED, at
    # Only broadcast: load balancers give one host a multicast address, and IP multicast shows in the IP header.
    packet["traits"] = TO_GROUP if be16(data, at) == 0xFFFF and be16(data, at + 4) == 0xFFFF else 0
    return be16(data, at + 12), at + 14


@inlined
def source_mac_offset(layer: int, data: np.ndarray, at: int, end: int) -> int:
    """Where the source MAC lies within the header at this offset, or 0."""
    if layer in (ETHERNET, BRIDGED_ETHERNET):
        return 6
    if layer == _COOKED and at + 16 <= end and be16(data, at + 4) == 6:
        return 6
    return 12 if layer == _COOKED2 and at + 20 <= end and u8(data, at + 11) == 6 else 0


@subroutine
def step_below_ip(layer: int, data: np.ndarray, at: int, end: int, wire_end: int, packet: Record) -> tuple[int, int]:
    """Step over any one header that is not IP."""
    if layer in (ETHERNET, BRIDGED_ETHERNET):
        return ethernet(data, at, end, packet)
    if at + 4 > end:
        return TRUNCATED, at
    if layer in VLAN_TAGS:
        enter_vlan(packet, be16(data, at))
        return be16(data, at + 2), at + 4
    if layer in _RAW_LINKS:
        return _ip_by_version(u8(data, at)), at
    if layer == _COOKED:
        return _cooked(data, at + 14, at + 1, at + 16, end, packet)
    if layer == _COOKED2:
        return _cooked(data, at, at + 10, at + 20, end, packet)
    if layer in (_NULL, _LOOP):
        if be16(data, at + 2) in (IPV4, IPV6):  # Some systems write an ethertype.
            return be16(data, at + 2), at + 4
        family = u8(data, at) | u8(data, at + 3)  # In the byte order of the host that captured it.
        return (RAW_IP if family in (2, 10, 23, 24, 28, 30) else NOT_IP), at + 4
    if layer in _MPLS_LABELS:
        return _mpls(data, at, end, wire_end)
    if layer in (_PPPOE, _PPPOE_LINK):
        return PPP_FRAME, at + 6
    if layer in (PPP_FRAME, _PPP, _PPP_HDLC):
        return _ppp(data, at)
    if layer == _CISCO_HDLC:
        return be16(data, at + 2), at + 4
    if layer == _ERSPAN_2:
        return ETHERNET, at + 8
    if layer == _ERSPAN_3:
        return _erspan_3(data, at, end)
    if layer == _VN_TAG or layer in _SIX_BYTE_TAGS:
        at += 4 if layer == _VN_TAG else 6
        return (TRUNCATED, at) if at + 2 > end else (be16(data, at), at + 2)
    if layer in (_FABRICPATH, _PROVIDER_BACKBONE):
        return ETHERNET, at + (2 if layer == _FABRICPATH else 4)
    if layer == _NSH:
        return next_protocol(u8(data, at + 3)), at + 4 * (u8(data, at + 1) & 0x3F)
    if layer == _PFLOG:
        return RAW_IP, at + ((u8(data, at) + 3) & ~3)
    if layer == _PKTAP:
        return (TRUNCATED, at) if at + 12 > end else (LINK + le16(data, at + 8), at + le16(data, at))
    if layer == _NFLOG:
        return _nflog(data, at + 4, end)
    if layer == _RADIOTAP:
        return _radiotap(data, at, end)
    if layer == _PPI:
        return (TRUNCATED, at) if at + 8 > end else (LINK + le16(data, at + 4), at + le16(data, at + 2))
    if layer in (_WIFI, _PADDED_WIFI):
        return _wifi(data, at, end, layer == _PADDED_WIFI)
    if layer <= _LONGEST_802_3:
        return _snap(data, at, end)
    return (_UNSUPPORTED if layer >= LINK else NOT_IP), at


@inlined
def _ip_by_version(first_byte: int) -> int:
    return IPV4 if first_byte >> 4 == 4 else IPV6 if first_byte >> 4 == 6 else NOT_IP


@inlined
def _cooked(data: np.ndarray, type_at: int, kind_at: int, after: int, end: int, packet: Record) -> tuple[int, int]:
    if after > end:
        return TRUNCATED, after
    packet["traits"] = TO_GROUP if u8(data, kind_at) == 1 else 0
    return be16(data, type_at), after


@inlined
def next_protocol(number: int) -> int:
    """As VXLAN-GPE and NSH number what follows them."""
    return (IPV4, IPV6, ETHERNET, _NSH, _MPLS_LABELS[0])[number - 1] if 1 <= number <= 5 else NOT_IP


@inlined
def claimed_ip_length(data: np.ndarray, at: int, end: int) -> int:
    """The length that an IP header at this offset would give its packet, or 0 if there can be none."""
    version = u8(data, at) >> 4 if at + 6 <= end else 0
    return be16(data, at + 2) if version == 4 else 40 + be16(data, at + 4) if version == 6 else 0


@inlined
def _erspan_3(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    if at + 12 > end:
        return TRUNCATED, at
    frame_type, has_subheader = u8(data, at + 10) >> 2 & 0x1F, u8(data, at + 11) & 1
    return (RAW_IP if frame_type == _ERSPAN_FRAME_IS_IP else ETHERNET), at + 12 + 8 * has_subheader


@inlined
def _mpls(data: np.ndarray, at: int, end: int, wire_end: int) -> tuple[int, int]:
    """MPLS does not say what it carries: IP, or Ethernet with or without a control word before it."""
    if not u8(data, at + 2) & 1:
        return _MPLS_LABELS[0], at + 4
    at += 4
    if at >= end:
        return TRUNCATED, at
    bare_ethernet = _is_ethertype(data, at + 12, end)
    if _ip_fills_frame(data, at, end, wire_end) and not (
        bare_ethernet and _ip_fills_frame(data, at + 14, end, wire_end)
    ):
        return RAW_IP, at
    if u8(data, at) >> 4 == 0 and (_is_ethertype(data, at + 16, end) or not bare_ethernet):
        return ETHERNET, at + 4
    return (ETHERNET if bare_ethernet else RAW_IP), at


@inlined
def _ip_fills_frame(data: np.ndarray, at: int, end: int, wire_end: int) -> bool:
    length = claimed_ip_length(data, at, end)
    return length > 0 and length <= wire_end - at <= max(length, _SHORTEST_PAYLOAD) + _CHECKSUM_BYTES


@inlined
def _is_ethertype(data: np.ndarray, at: int, end: int) -> bool:
    return at + 2 <= end and be16(data, at) in _COMMON_ETHERTYPES


@inlined
def _ppp(data: np.ndarray, at: int) -> tuple[int, int]:
    if be16(data, at) == 0xFF03:
        at += 2
    if u8(data, at) == 0:  # The protocol's leading zero is optional.
        at += 1
    return (RAW_IP if u8(data, at) in (0x21, 0x57) else NOT_IP), at + 1


@inlined
def _nflog(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    payload_attribute = 9
    while at + 4 <= end:
        big_endian = u8(data, at + 2) == 0 and u8(data, at + 3) != 0  # Types are small, which shows the byte order.
        length = be16(data, at) if big_endian else le16(data, at)
        if u8(data, at + 2 + big_endian) == payload_attribute:
            return RAW_IP, at + 4
        if length < 4:
            return NOT_IP, at
        at += (length + 3) & ~3
    return TRUNCATED, at


@inlined
def _radiotap(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    length = le16(data, at + 2)
    if length < 8 or at + length > end:
        return TRUNCATED, at
    present, field = le32(data, at + 4), 8
    while field + 4 <= length and u8(data, at + field - 1) & 0x80:
        field += 4
    if present & 1:  # An aligned timestamp comes before the flags.
        field = ((field + 7) & ~7) + 8
    padded = present & 2 and field < length and u8(data, at + field) & 0x20
    return (_PADDED_WIFI if padded else _WIFI), at + length


@inlined
def _wifi(data: np.ndarray, at: int, end: int, padded: bool) -> tuple[int, int]:
    kind, flags = u8(data, at), u8(data, at + 1)
    if kind & 0x4F != 0x08:  # Management, control and empty data frames.
        return NOT_IP, at
    if flags & 0x40:
        return _ENCRYPTED, at
    length, subframe = (30 if flags & 3 == 3 else 24), 0
    if kind & 0x80:
        if at + length >= end:
            return TRUNCATED, at
        subframe = 14 if u8(data, at + length) & 0x80 else 0
        length += 6 if flags & 0x80 else 2
    return _snap(data, at + ((length + 3) & ~3 if padded else length) + subframe, end)


@inlined
def _snap(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    if at + 8 > end or be16(data, at) != 0xAAAA or be16(data, at + 4) not in (0, 0xF8):
        return NOT_IP, at
    return be16(data, at + 6), at + 8
