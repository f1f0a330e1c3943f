"""KDD'99 and NSL-KDD."""

from ids_daemon.model.classes import NORMAL
from ids_daemon.training.tables.layout import Layout

_NAMES = """
    duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent
    hot num_failed_logins logged_in num_compromised root_shell su_attempted num_root num_file_creations num_shells
    num_access_files num_outbound_cmds is_host_login is_guest_login
    count srv_count serror_rate srv_serror_rate rerror_rate srv_rerror_rate same_srv_rate diff_srv_rate
    srv_diff_host_rate
    dst_host_count dst_host_srv_count dst_host_same_srv_rate dst_host_diff_srv_rate dst_host_same_src_port_rate
    dst_host_srv_diff_host_rate dst_host_serror_rate dst_host_srv_serror_rate dst_host_rerror_rate
    dst_host_srv_rerror_rate
"""
COLUMNS = _NAMES.split()

ATTACKS = {
    "dos": "back land neptune pod smurf teardrop apache2 mailbomb processtable udpstorm",
    "probe": "ipsweep nmap portsweep satan mscan saint",
    "r2l": "ftp_write guess_passwd imap multihop phf spy warezclient warezmaster "
    "named sendmail snmpgetattack snmpguess worm xlock xsnoop",
    "u2r": "buffer_overflow loadmodule perl rootkit httptunnel ps sqlattack xterm",
}
COSTS = {
    NORMAL: {NORMAL: 0, "probe": 1, "dos": 2, "u2r": 2, "r2l": 2},
    "probe": {NORMAL: 1, "probe": 0, "dos": 2, "u2r": 2, "r2l": 2},
    "dos": {NORMAL: 2, "probe": 1, "dos": 0, "u2r": 2, "r2l": 2},
    "u2r": {NORMAL: 3, "probe": 2, "dos": 2, "u2r": 0, "r2l": 2},
    "r2l": {NORMAL: 4, "probe": 2, "dos": 2, "u2r": 2, "r2l": 0},
}
"""The 1999 cup's cost of each prediction, by true class."""


def _names_for_row(cells: list[str]) -> list[str] | None:
    if len(cells) in (41, 42, 43) and cells[1].lower() in ("tcp", "udp", "icmp"):
        return [*COLUMNS, "label", "difficulty"][: len(cells)]
    return None


LAYOUT = Layout(
    "kdd",
    COLUMNS,
    categorical=("protocol_type", "service", "flag"),
    ignored=("difficulty", "difficulty_level", "level"),
    names_for_row=_names_for_row,
    classes={attack: name for name, attacks in ATTACKS.items() for attack in attacks.split()},
)
