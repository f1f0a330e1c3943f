"""UNSW-NB15: the two partitions with a header, and the four full files without one."""

from ids_daemon.model.classes import NORMAL
from ids_daemon.training.tables.layout import Layout

# Under the partitions' names.
_FULL_FILE_ORDER = """
    src_ip src_port dest_ip dest_port proto state dur sbytes dbytes sttl dttl sloss dloss service sload dload spkts
    dpkts swin dwin stcpb dtcpb smean dmean trans_depth response_body_len sjit djit stime ltime sinpkt dinpkt tcprtt
    synack ackdat is_sm_ips_ports ct_state_ttl ct_flw_http_mthd is_ftp_login ct_ftp_cmd ct_srv_src ct_srv_dst
    ct_dst_ltm ct_src_ltm ct_src_dport_ltm ct_dst_sport_ltm ct_dst_src_ltm attack_cat label
"""
_NAMES = _FULL_FILE_ORDER.split()
_TIMES_AND_SEQUENCE_NUMBERS = ("stime", "ltime", "stcpb", "dtcpb")


def _names_for_row(cells: list[str]) -> list[str] | None:
    return _NAMES if len(cells) == len(_NAMES) and cells[-1] in ("0", "1") and cells[0].count(".") == 3 else None


LAYOUT = Layout(
    "unsw",
    [name for name in [*_NAMES[4:-2], "rate"] if name not in _TIMES_AND_SEQUENCE_NUMBERS],
    categorical=("proto", "state", "service"),
    ignored=_TIMES_AND_SEQUENCE_NUMBERS,
    names_for_row=_names_for_row,
    classes={"": NORMAL, "backdoors": "backdoor"},
)
