"""Removing the protection of a client's Initial packets (RFC 9001 and 9369). Their keys are no secret."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from ids_daemon.decode.names.quic import MAX_DATAGRAM_BYTES, MAX_ID_BYTES, VERSION_1, VERSION_2

_MOST_PACKETS = 8
_SAMPLE_AT, _SAMPLE_BYTES, _TAG_BYTES = 4, 16, 16
_HASH = SHA256()


class _Version(NamedTuple):
    salt: bytes
    label: bytes
    initial_type: int


_VERSIONS = {
    VERSION_1: _Version(bytes.fromhex("38762cf7f55934b34d179ae6a4c80cadccbb7f0a"), b"quic", 0),
    VERSION_2: _Version(bytes.fromhex("0dede3def700a6db819381be6e269dcbf9bd2ed9"), b"quicv2", 1),
}


class _Initial(NamedTuple):
    version: _Version
    destination_id: bytes
    has_token: bool
    header: bytes
    """Up to the packet number."""
    protected: bytes
    length: int
    """How long `protected` was when it was sent."""


class _Keys(NamedTuple):
    payload: bytes
    iv: int
    header: CipherContext


def decrypt_datagram(state: np.void, data: np.ndarray) -> None:
    """Answer the request in a QUIC_STATE record."""
    at, end = int(state["at"]), int(state["end"])
    datagram, frames, decryptions = data[at : min(end, at + MAX_DATAGRAM_BYTES)].tobytes(), b"", 0
    known = state["id"][: state["id_length"]].tobytes() if state["id_length"] >= 0 else None
    state["new_connection"] = False
    for initial in islice(_initials(datagram, int(state["size"])), _MOST_PACKETS):
        # The keys stay those of the first ID when the server picks another, but a Retry changes them.
        for connection_id in dict.fromkeys(
            (initial.destination_id if known is None else known, initial.destination_id)
        ):
            decryptions += 1
            if plain := _decrypt(initial, _client_keys(initial.version, connection_id)):
                if connection_id != known:
                    state["new_connection"], known = not initial.has_token, connection_id
                    state["id"][: len(known)], state["id_length"] = np.frombuffer(known, np.uint8), len(known)
                frames += plain
                break
    state["frames"][: len(frames)] = np.frombuffer(frames, np.uint8)
    state["frames_length"], state["decryptions"] = len(frames), decryptions


def _initials(datagram: bytes, size: int) -> Iterator[_Initial]:
    """A client puts its Initials before the other packets of a datagram."""
    start = 0
    while version := _VERSIONS.get(int.from_bytes(datagram[start + 1 : start + 5])):
        if datagram[start] & 0xB0 != 0x80 | version.initial_type << 4:
            return
        try:
            source_id_at = start + 6 + datagram[start + 5]
            token, at = _varint(datagram, source_id_at + 1 + datagram[source_id_at])
            length, at = _varint(datagram, at + token)
        except IndexError:
            return
        destination_id, protected = datagram[start + 6 : source_id_at], datagram[at : at + length]
        if len(destination_id) > MAX_ID_BYTES or at + length > size or len(protected) < _SAMPLE_AT + _SAMPLE_BYTES:
            return
        yield _Initial(version, destination_id, token > 0, datagram[start:at], protected, length)
        start = at + length


def _varint(datagram: bytes, at: int) -> tuple[int, int]:
    width = 1 << (datagram[at] >> 6)
    return int.from_bytes(datagram[at : at + width]) & (1 << 8 * width - 2) - 1, at + width


def _decrypt(initial: _Initial, keys: _Keys) -> bytes:
    """Empty if the keys are wrong. A packet that the capture cut has no tag to tell that by."""
    mask = keys.header.update(initial.protected[_SAMPLE_AT : _SAMPLE_AT + _SAMPLE_BYTES])
    first = initial.header[0] ^ mask[0] & 0x0F
    width = (first & 3) + 1
    number = int.from_bytes(initial.protected[:width]) ^ int.from_bytes(mask[1 : 1 + width])
    nonce = (keys.iv ^ number).to_bytes(12)
    if len(initial.protected) < initial.length:
        if first & 0x0C or number > 0xFF:  # Reserved bits are zero, and a hello comes in the first few packets.
            return b""
        decryptor = Cipher(algorithms.AES(keys.payload), modes.GCM(nonce)).decryptor()
        return decryptor.update(initial.protected[width : initial.length - _TAG_BYTES])
    header = bytes([first]) + initial.header[1:] + number.to_bytes(width)
    try:
        return AESGCM(keys.payload).decrypt(nonce, initial.protected[width:], header)
    except InvalidTag:
        return b""


@lru_cache(64)
def _client_keys(version: _Version, connection_id: bytes) -> _Keys:
    extract = HMAC(version.salt, _HASH)
    extract.update(connection_id)
    secret = _expand(extract.finalize(), b"client in", 32)
    header_key = _expand(secret, version.label + b" hp", 16)
    return _Keys(
        _expand(secret, version.label + b" key", 16),
        int.from_bytes(_expand(secret, version.label + b" iv", 12)),
        Cipher(algorithms.AES(header_key), modes.ECB()).encryptor(),
    )


def _expand(secret: bytes, label: bytes, length: int) -> bytes:
    """TLS 1.3's HKDF-Expand-Label, with no context."""
    return HKDFExpand(_HASH, length, bytes([0, length, 6 + len(label)]) + b"tls13 " + label + b"\0").derive(secret)
