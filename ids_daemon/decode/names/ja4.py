"""The JA4 fingerprint of a hello, after FoxIO's specification (technical_details/JA4.md in FoxIO-LLC/ja4).

The packet path only copies the fields, each as a tag and a 16-bit value. `ja4` sorts and digests them when asked.
"""

import hashlib
import struct
from functools import lru_cache

import numpy as np

from ids_daemon.decode.names.events import Names, Via
from ids_daemon.decode.octets import be16, u8
from ids_daemon.decode.records import Record
from ids_daemon.jit import inlined, subroutine
from ids_daemon.lookup import mix

SERVER_NAME, _SIGNATURE_ALGORITHMS, _ALPN, _SUPPORTED_VERSIONS = 0, 13, 16, 43
_MOST_FIELDS = 1_000
_FIELD = struct.Struct(">BH")
_FIELD_BYTES = _FIELD.size
_TAGS = _CIPHER, _EXTENSION, _SIGNATURE, _VERSION, _PROTOCOL = range(5)
_VERSIONS = {0x0304: "13", 0x0303: "12", 0x0302: "11", 0x0301: "10", 0x0300: "s3", 0x0002: "s2"}


def ja4(names: Names, event: np.void) -> str:
    """Empty if the event has no fingerprint."""
    at = int(event["name_at"]) + int(event["name_length"])
    fields = names.text[at : at + int(event["ja4_length"])].tobytes()
    return ("q" if event["via"] == Via.QUIC else "t") + _fingerprint(fields) if fields else ""


@lru_cache(4_096)
def _fingerprint(fields: bytes) -> str:
    pairs = list(_FIELD.iter_unpack(fields))
    ciphers, extensions, signatures, versions, protocols = (
        [value for of, value in pairs if of == tag] for tag in _TAGS
    )
    version, destination = _VERSIONS.get(versions[0], "00"), "d" if SERVER_NAME in extensions else "i"
    ends = protocols[0].to_bytes(2) if protocols else b"00"
    protocol = ends.decode() if ends.isalnum() else ends.hex()[::3]
    hashed = sorted(extension for extension in extensions if extension not in (SERVER_NAME, _ALPN))
    counts = f"{min(len(ciphers), 99):02}{min(len(extensions), 99):02}"
    return f"{version}{destination}{counts}{protocol}_{_digest(sorted(ciphers))}_{_digest(hashed, signatures)}"


def _digest(*lists: list[int]) -> str:
    text = "_".join(",".join(f"{value:04x}" for value in values) for values in lists if values)
    return hashlib.sha256(text.encode()).hexdigest()[:12] if text else "0" * 12


@subroutine
def keep_fingerprint(writer: Record, version: int, ciphers: np.ndarray, extensions: np.ndarray) -> bool:
    """Write the fields after the name that was just kept, if they fit. The extensions' lengths must add up."""
    event = writer["event"]
    event["ja4_hash"] = mix(np.uint64(0), event["via"])
    for at in range(0, len(ciphers) - 1, 2):
        _add_field(writer, _CIPHER, be16(ciphers, at))
    at = 0
    while at < len(extensions):
        kind, body = be16(extensions, at), extensions[at + 4 : at + 4 + be16(extensions, at + 2)]
        at += 4 + len(body)
        _add_field(writer, _EXTENSION, kind)
        if kind == _SIGNATURE_ALGORITHMS:
            order = np.uint64(0)
            for place in range(2, len(body) - 1, 2):
                _add_field(writer, _SIGNATURE, be16(body, place))
                order = order if _is_grease(be16(body, place)) else mix(order, be16(body, place))
            event["ja4_hash"] += order
        elif kind == _SUPPORTED_VERSIONS:
            highest = 0
            for place in range(1, len(body) - 1, 2):
                highest = highest if _is_grease(be16(body, place)) else max(highest, be16(body, place))
            version = highest or version
        elif kind == _ALPN:
            place = 2
            while place + 3 <= len(body) and u8(body, place) == 2 and _is_grease(be16(body, place + 1)):
                place += 3
            last = place + u8(body, place) if place < len(body) else place
            if place < last < len(body):
                _add_field(writer, _PROTOCOL, u8(body, place + 1) << 8 | u8(body, last))
    _add_field(writer, _VERSION, version)
    if event["ja4_length"] == _MOST_FIELDS * _FIELD_BYTES:
        event["ja4_length"] = event["ja4_hash"] = 0
    writer["text_end"] += event["ja4_length"]
    return event["ja4_length"] > 0


@inlined
def _is_grease(value: int) -> bool:
    return value & 0x0F0F == 0x0A0A and value >> 8 == value & 0xFF


@subroutine
def _add_field(writer: Record, tag: int, value: int) -> None:
    event, text = writer["event"], writer["text"]
    if event["ja4_length"] < _MOST_FIELDS * _FIELD_BYTES and not (tag <= _SIGNATURE and _is_grease(value)):
        to = writer["text_end"] + event["ja4_length"]
        text[to], text[to + 1], text[to + 2] = tag, value >> 8, value & 0xFF
        event["ja4_length"] += _FIELD_BYTES
        event["ja4_hash"] += mix(np.uint64(tag << 16), value << 32)  # A sum, since the order must not matter.
