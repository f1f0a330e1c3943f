"""Reading the plain status code with which a server refuses or accepts a login. Nothing else of the payload is read."""

import numpy as np

from ids_daemon.decode.octets import be16, be32, le16, le32, u8
from ids_daemon.decode.records import TCP, UDP, Record
from ids_daemon.jit import inlined, subroutine

# SERVED is any successful answer of HTTP, SIP or RTSP. It shows a login only after refusals.
NO_STATUS, REFUSED, ACCEPTED, SERVED, SSH_BANNER = range(5)

_POP3, _NETBIOS, _IMAP, _SMB, _MYSQL, _POSTGRESQL, _REDIS = 110, 139, 143, 445, 3_306, 5_432, 6_379
_FTP = 21
_SHORTEST = 4
_LONGEST_IMAP_TAG = 12
_HTTP, _RTSP, _SIP, _SSH = map(int.from_bytes, (b"HTTP", b"RTSP", b"SIP/", b"SSH-"))
_FTP_REFUSAL, _SMTP_REFUSAL = map(int.from_bytes, (b"530 ", b"535 "))
_ACCEPTANCES = tuple(map(int.from_bytes, (b"230 ", b"230-", b"235 ")))
_SMB1, _SMB2, _POSTGRESQL_REFUSAL = map(int.from_bytes, (b"\xffSMB", b"\xfeSMB", b"\0C28"))
_SMB1_SESSION_SETUP, _SMB2_SESSION_SETUP = 0x73, 1
_LOGON_FAILURE, _ACCOUNT_LOCKED_OUT = 0xC000006D, 0xC0000234
_MYSQL_ACCESS_DENIED = 1_045

# How servers begin an answer, in lower case. IMAP's begin after the tag. The first that fits counts.
_PHRASES = np.array(
    [
        (port, status, len(text), [*text.ljust(16)])
        for port, status, texts in (
            (_POP3, REFUSED, (b"-err [auth", b"-err auth", b"-err login", b"-err logon", b"-err invalid pas")),
            (_POP3, ACCEPTED, (b"+ok logged", b"+ok maildrop", b"+ok mailbox", b"+ok user success")),
            (_IMAP, REFUSED, (b" no [auth", b" no auth", b" no login")),
            (_IMAP, ACCEPTED, (b" ok login", b" ok logged", b" ok authenticat", b" list", b" flags", b" status")),
            (_REDIS, REFUSED, (b"-wrongpass", b"-err invalid pas")),
            # "+OK" also answers QUIT, so it takes the result of a command.
            (_REDIS, ACCEPTED, (b"+pong", b":", b"$", b"*", b"%")),
        )
        for text in texts
    ],
    [("port", "u2"), ("status", "u1"), ("length", "u1"), ("text", "u1", 16)],
)


@inlined
def login_status(data: np.ndarray, at: int, end: int, packet: Record) -> int:
    """`at` is where the payload begins. The flow table believes the result only from a server."""
    end, port = min(end, at + packet["payload"]), packet["port"][0]
    if at + _SHORTEST > end or packet["protocol"] not in (TCP, UDP):
        return NO_STATUS
    word = be32(data, at)
    if word in (_HTTP, _RTSP, _SIP):
        return _numbered_status(data, at + (8 if word == _SIP else 9), end, word == _SIP)
    if packet["protocol"] != TCP:
        return NO_STATUS
    if word == _SSH:
        return SSH_BANNER
    if word == _SMTP_REFUSAL or (word == _FTP_REFUSAL and port % 100 == _FTP):  # SMTP's 530 only asks for a login.
        return REFUSED
    if word in _ACCEPTANCES:
        return ACCEPTED
    if port in (_POP3, _NETBIOS, _IMAP, _SMB, _MYSQL, _POSTGRESQL, _REDIS):
        return _status_by_port(data, at, end, port)
    return NO_STATUS


@inlined
def _numbered_status(data: np.ndarray, at: int, end: int, sip: bool) -> int:
    if at + 3 > end:
        return NO_STATUS
    code = 100 * u8(data, at) + 10 * u8(data, at + 1) + u8(data, at + 2) - 111 * ord("0")
    if code in (401, 407) or (sip and code == 403):
        return REFUSED
    return SERVED if 200 <= code < 300 or code == 304 else NO_STATUS


@subroutine
def _status_by_port(data: np.ndarray, at: int, end: int, port: int) -> int:
    if port in (_SMB, _NETBIOS):
        return _smb(data, at + 4, end)
    if port == _MYSQL:
        return _mysql(data, at, end)
    if port == _POSTGRESQL:
        return _postgresql(data, at, end)
    if port == _IMAP:
        last = min(end - 1, at + _LONGEST_IMAP_TAG)
        while at < last and u8(data, at) != ord(" "):
            at += 1
    for phrase in _PHRASES:
        if phrase["port"] == port and at + phrase["length"] <= end and _spells(data, at, phrase):
            return np.int64(phrase["status"])  # type: ignore[return-value]
    return NO_STATUS


@inlined
def _spells(data: np.ndarray, at: int, phrase: Record) -> bool:
    for place in range(phrase["length"]):
        letter = u8(data, at + place)
        if letter + (32 if ord("A") <= letter <= ord("Z") else 0) != phrase["text"][place]:
            return False
    return True


@inlined
def _smb(data: np.ndarray, at: int, end: int) -> int:
    if at + 14 > end:
        return NO_STATUS
    if be32(data, at) == _SMB2 and le16(data, at + 12) == _SMB2_SESSION_SETUP:
        status = le32(data, at + 8)
    elif be32(data, at) == _SMB1 and u8(data, at + 4) == _SMB1_SESSION_SETUP:
        status = le32(data, at + 5)
    else:
        return NO_STATUS
    return ACCEPTED if status == 0 else REFUSED if status in (_LOGON_FAILURE, _ACCOUNT_LOCKED_OUT) else NO_STATUS


@inlined
def _mysql(data: np.ndarray, at: int, end: int) -> int:
    """The greeting has the sequence number 0, and the answer to a query 1."""
    if at + 7 > end or u8(data, at + 2) or not 2 <= u8(data, at + 3) <= 6:
        return NO_STATUS
    if u8(data, at + 4) == 0xFF:
        return REFUSED if le16(data, at + 5) == _MYSQL_ACCESS_DENIED else NO_STATUS
    fast_login = le16(data, at) == 2 and be16(data, at + 4) == 0x0103
    return ACCEPTED if u8(data, at + 4) == 0 or fast_login else NO_STATUS


@inlined
def _postgresql(data: np.ndarray, at: int, end: int) -> int:
    if u8(data, at) == ord("R") and at + 9 <= end and be16(data, at + 1) == 0:
        return ACCEPTED if be32(data, at + 5) in (0, 12) else NO_STATUS  # AuthenticationOk, or SASL's final message.
    if u8(data, at) == ord("E"):  # Errors of class 28 are refused logins.
        for place in range(at + 5, min(end - 3, at + 32)):
            if be32(data, place) == _POSTGRESQL_REFUSAL:
                return REFUSED
    return NO_STATUS
