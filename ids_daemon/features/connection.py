"""A flow as the KDD'99 and Kyoto data sets name it: protocol, service and connection state."""

import numpy as np

from ids_daemon.decode.records import FIN, ICMP, ICMP6, TCP, UDP, Record
from ids_daemon.flows.update import SAW_SYN, SAW_SYN_ACK, established
from ids_daemon.jit import inlined

PROTOCOLS = ("tcp", "udp", "icmp", "other")

STATES = ("SF", "OTH", "S0", "S1", "S2", "S3", "SH", "REJ", "RSTO", "RSTR", "RSTOS0", "RSTRH", "SHR")
# Zeek's connection states. The order matters: `error_of` and the `kdd` set use ranges of them.
_SF, OTH, _S0, S1, _S2, S3, _SH, _REJ, _RSTO, _RSTR, _RSTOS0, RSTRH, _SHR = range(len(STATES))
NO_ERROR, SYN_ERROR, REJECT_ERROR = range(3)

# The data sets do not say how they named services. These follow the well-known ports.
_KDD_TCP = {
    **{5: "rje", 7: "echo", 9: "discard", 11: "systat", 13: "daytime", 15: "netstat", 20: "ftp_data", 21: "ftp"},
    **{22: "ssh", 23: "telnet", 25: "smtp", 37: "time", 42: "name", 43: "whois", 53: "domain", 57: "mtp"},
    **{70: "gopher", 71: "remote_job", 79: "finger", 80: "http", 84: "ctf", 87: "link", 95: "supdup"},
    **{101: "hostnames", 102: "iso_tsap", 105: "csnet_ns", 109: "pop_2", 110: "pop_3", 111: "sunrpc", 113: "auth"},
    **{117: "uucp_path", 119: "nntp", 137: "netbios_ns", 138: "netbios_dgm", 139: "netbios_ssn", 143: "imap4"},
    **{150: "sql_net", 175: "vmnet", 179: "bgp", 194: "IRC", 210: "Z39_50", 389: "ldap", 433: "nnsp"},
    **{443: "http_443", 512: "exec", 513: "login", 514: "shell", 515: "printer", 520: "efs", 530: "courier"},
    **{540: "uucp", 543: "klogin", 544: "kshell", 2784: "http_2784", 5190: "aol", 6667: "IRC", 8001: "http_8001"},
    **dict.fromkeys(range(6000, 6064), "X11"),
}
_KDD_UDP = {53: "domain_u", 69: "tftp_u", 123: "ntp_u"}
_KDD_ICMP = {0: "ecr_i", 3: "urp_i", 5: "red_i", 8: "eco_i", 11: "tim_i"}
_KDD_ICMP6 = {1: "urp_i", 3: "tim_i", 128: "eco_i", 129: "ecr_i", 137: "red_i"}
_KYOTO_TCP = {21: "ftp", 22: "ssh", 25: "smtp", 53: "dns", 80: "http", 443: "ssl", 3389: "rdp", 5060: "sip"}
_KYOTO_UDP = {53: "dns", 67: "dhcp", 161: "snmp", 5060: "sip"}
_FIRST_PRIVATE_PORT = 49_152
_ROW_OF_TCP, _ROW_OF_UDP, _ROW_OF_ICMP, _ROW_OF_ICMP6, _ROW_OF_HOST_UNREACHABLE = range(5)


def _service_table(*names_by_port: dict[int, str], private: str) -> tuple[tuple[str, ...], np.ndarray]:
    """The service names, and a table of indices into them, by `_ROW_OF_...` and then by port or ICMP type."""
    names = tuple(dict.fromkeys(["other", private, *(name for row in names_by_port for name in row.values())]))
    table = np.zeros((_ROW_OF_HOST_UNREACHABLE + 1, 1 << 16), np.uint8)
    table[: _ROW_OF_UDP + 1, _FIRST_PRIVATE_PORT:] = names.index(private)
    for row, by_port in enumerate(names_by_port):
        table[row, list(by_port)] = [names.index(name) for name in by_port.values()]
    return names, table


KDD_SERVICES, KDD_SERVICE_TABLE = _service_table(
    _KDD_TCP, _KDD_UDP, _KDD_ICMP, _KDD_ICMP6, {0: "urh_i"}, private="private"
)
KYOTO_SERVICES, KYOTO_SERVICE_TABLE = _service_table(_KYOTO_TCP, _KYOTO_UDP, private="other")


@inlined
def protocol_of(flow: Record) -> int:
    protocol = flow["protocol"]
    return 0 if protocol == TCP else 1 if protocol == UDP else 2 if protocol in (ICMP, ICMP6) else 3


@inlined
def service_of(flow: Record, table: np.ndarray) -> int:
    protocol = flow["protocol"]
    if protocol in (TCP, UDP):
        return table[_ROW_OF_TCP if protocol == TCP else _ROW_OF_UDP, flow["port"][1 - flow["client"]]]
    if protocol == ICMP and flow["port"][0] == 3 and flow["icmp_code"] == 1:
        return table[_ROW_OF_HOST_UNREACHABLE, 0]
    if protocol in (ICMP, ICMP6):
        return table[_ROW_OF_ICMP if protocol == ICMP else _ROW_OF_ICMP6, flow["port"][flow["client"]]]
    return table[_ROW_OF_TCP, 0]


@inlined
def state_of(flow: Record) -> int:
    if flow["protocol"] != TCP:
        return _SF
    client = np.int64(flow["client"])
    client_fin, server_fin = flow["flags"][client] & FIN, flow["flags"][1 - client] & FIN
    client_reset, server_reset = flow["resetter"] == client, flow["resetter"] == 1 - client
    if not flow["state"] & SAW_SYN:
        if flow["state"] & SAW_SYN_ACK and not established(flow):
            return RSTRH if server_reset else OTH
        if flow["state"] & SAW_SYN_ACK and not flow["packets"][client]:
            return RSTRH if server_reset else _SHR if server_fin else OTH
        return OTH
    if not flow["state"] & SAW_SYN_ACK:
        return _REJ if server_reset else _RSTOS0 if client_reset else _SH if client_fin else _S0
    if client_reset or server_reset:
        return _RSTO if client_reset else _RSTR
    if client_fin:
        return _SF if server_fin else _S2
    return S3 if server_fin else S1


@inlined
def error_of(state: int) -> int:
    return SYN_ERROR if _S0 <= state <= _SH else REJECT_ERROR if _REJ <= state <= _RSTOS0 else NO_ERROR
