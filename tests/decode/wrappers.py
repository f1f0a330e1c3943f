"""Every way that the decoder knows to carry an IP packet: by name, the link type and a function of its bytes."""

import struct

from scapy.contrib.geneve import GENEVE
from scapy.contrib.gtp import GTP_U_Header, GTPPDUSessionContainer
from scapy.contrib.mpls import MPLS
from scapy.layers.dot11 import Dot11, Dot11QoS, RadioTap
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import GRE, LLC, SNAP, CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Dot3, Ether
from scapy.layers.ppp import PPPoE
from scapy.layers.vxlan import VXLAN

# With addresses given, scapy looks nothing up.
MACS = {"src": "02:00:00:00:00:01", "dst": "02:00:00:00:00:02"}
ETHER = Ether(**MACS)
OUTER = ETHER / IP(src="198.51.100.1", dst="198.51.100.2")


def ethertype(ip):
    return 0x0800 if ip[0] >> 4 == 4 else 0x86DD


def ethernet(ip):
    return bytes(Ether(**MACS, type=ethertype(ip)) / ip)


def vlan(ip, number=100):
    return ETHER / Dot1Q(vlan=number, prio=5, type=ethertype(ip)) / ip


def vxlan(ip, vni=7):
    return OUTER / UDP(sport=50_000, dport=4789) / VXLAN(flags=8, vni=vni) / ethernet(ip)


def geneve(ip, vni=7):
    head = bytearray(bytes(GENEVE(vni=vni, proto=0x6558)))
    head[0] = 2  # Two words of options.
    return OUTER / UDP(sport=50_000, dport=6081) / (bytes(head) + bytes.fromhex("0108 0101 00000000") + ethernet(ip))


def gre(ip, key=7):
    return OUTER / GRE(key_present=1, key=key, chksum_present=1, proto=ethertype(ip)) / ip


def ip_in_ip(ip):
    return ETHER / IP(src="198.51.100.1", dst="198.51.100.2", proto=4 if ip[0] >> 4 == 4 else 41) / ip


def in_udp(port, payload):
    return OUTER / UDP(sport=50_000, dport=port) / payload


def _tagged(tag):
    return lambda ip: ethernet(ip)[:12] + bytes.fromhex(tag) + ethernet(ip)[12:]


def _in_ethernet(header):
    return lambda ip: bytes(ETHER)[:12] + bytes.fromhex(header) + ethernet(ip)


def _ppp(ip):
    return (b"\x00\x21" if ip[0] >> 4 == 4 else b"\x00\x57") + ip


def _snap(ip):
    return LLC(dsap=0xAA, ssap=0xAA, ctrl=3) / SNAP(code=ethertype(ip)) / ip


def _erspan(kind, header):
    return lambda ip: OUTER / GRE(seqnum_present=bool(header), proto=kind) / (header + ethernet(ip))


def _nflog(order):
    def attribute(kind, value):
        return struct.pack(order + "HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)

    return lambda ip: b"\x02\0\0\0" + attribute(10, b"note\0") + attribute(9, ip)


def _in_ipv6(ip):
    return ETHER / IPv6(src="2001:db8::a", dst="2001:db8::b", nh=4 if ip[0] >> 4 == 4 else 41) / ip


def _gtp(ip):
    header = GTP_U_Header(gtp_type=255, E=1, next_ex=0x85) / GTPPDUSessionContainer(type=1)
    return OUTER / UDP(sport=2152, dport=2152) / header / ip


WRAPPERS = {
    "ethernet": (1, ethernet),
    "ethernet with a trailer": (1, lambda ip: ethernet(ip) + b"\xff" * 10),
    "802.3": (1, lambda ip: Dot3(**MACS) / _snap(ip)),
    "vlan": (1, vlan),
    "stacked vlans": (1, lambda ip: ETHER / Dot1AD(vlan=1) / Dot1Q(vlan=2) / Dot1Q(vlan=3, type=ethertype(ip)) / ip),
    "mpls": (1, lambda ip: ETHER / MPLS(s=0) / MPLS(s=1) / ip),
    "pseudowire": (1, lambda ip: ETHER / MPLS(s=1) / (bytes(4) + ethernet(ip))),
    **{
        f"pseudowire without a control word, to a MAC that begins {first:02x}": (
            1,
            lambda ip, first=first: bytes(ETHER / MPLS(s=1)) + bytes([first]) + ethernet(ip)[1:],
        )
        for first in (0x00, 0x02, 0x44, 0x60, 0xA4)
    },
    "cisco time tag": (1, _tagged("8988 0000 0000 0000")),
    "vn-tag": (1, _tagged("8926 0000 0021 8100 000a")),
    "e-tag": (1, _tagged("893f 0000 0021 0000")),
    "security group tag": (1, _tagged("8909 0101 0001 0007")),
    "fabricpath": (1, _in_ethernet("8903 0060")),
    "provider backbone": (1, _in_ethernet("88e7 0000 0007")),
    "nsh": (1, _in_ethernet("894f 0fc2 0203 0000 01ff")),
    "tzsp": (1, lambda ip: in_udp(37008, bytes.fromhex("0100 0001 00 0a02 0101 01") + ethernet(ip))),
    "vxlan-gpe": (1, lambda ip: in_udp(4790, bytes.fromhex("0c00 0003 0000 0700") + ethernet(ip))),
    "vxlan-gpe of ip": (1, lambda ip: in_udp(4790, bytes([12, 0, 0, 1 if ip[0] >> 4 == 4 else 2, 0, 0, 7, 0]) + ip)),
    "erspan 3 of ip": (
        1,
        lambda ip: OUTER / GRE(seqnum_present=1, proto=0x22EB) / (b"\x20" + bytes(9) + b"\x08\0" + ip),
    ),
    "pflog": (117, lambda ip: b"\x3d".ljust(64, b"\0") + ip),
    "pktap": (258, lambda ip: struct.pack("<III", 108, 1, 1).ljust(108, b"\0") + ethernet(ip)),
    "pppoe": (1, lambda ip: Ether(**MACS, type=0x8864) / PPPoE(sessionid=1) / _ppp(ip)),
    "gre": (1, gre),
    "nvgre": (1, lambda ip: OUTER / GRE(key_present=1, key=0x700 + len(ip) % 256, proto=0x6558) / ethernet(ip)),
    "erspan 1": (1, _erspan(0x88BE, b"")),
    "erspan 2": (1, _erspan(0x88BE, b"\x10" + bytes(7))),
    "erspan 3": (1, _erspan(0x22EB, b"\x20" + bytes(11))),
    "erspan 3 with a subheader": (1, _erspan(0x22EB, b"\x20" + bytes(10) + b"\x01" + bytes(8))),
    "vxlan": (1, vxlan),
    "geneve": (1, geneve),
    "gtp": (1, _gtp),
    "ip in ip": (1, ip_in_ip),
    "ip in ipv6": (1, _in_ipv6),
    "vxlan in gre": (1, lambda ip: gre(bytes(vxlan(ip))[14:])),
    "bsd loopback": (0, lambda ip: struct.pack("<I", 2 if ip[0] >> 4 == 4 else 30) + ip),
    "bsd loopback with an ethertype": (0, lambda ip: struct.pack("!HH", 0x0F00, ethertype(ip)) + ip),
    "openbsd loopback": (108, lambda ip: struct.pack("!I", 2 if ip[0] >> 4 == 4 else 24) + ip),
    "ppp": (9, lambda ip: b"\xff\x03" + _ppp(ip)),
    "cisco hdlc": (104, lambda ip: struct.pack("!HH", 0x0F00, ethertype(ip)) + ip),
    "raw": (101, lambda ip: ip),
    "cooked": (113, lambda ip: CookedLinux(proto=ethertype(ip)) / ip),
    "cooked 2": (276, lambda ip: CookedLinuxV2(proto=ethertype(ip)) / ip),
    "nflog": (239, _nflog("<")),
    "nflog big-endian": (239, _nflog(">")),
    "wifi": (105, lambda ip: Dot11(type=2) / _snap(ip)),
    "radiotap": (127, lambda ip: RadioTap(present="TSFT+Flags") / Dot11(type=2, subtype=8) / Dot11QoS() / _snap(ip)),
    "ppi": (192, lambda ip: struct.pack("<HHI", 0, 8, 1) + ethernet(ip)),
}
