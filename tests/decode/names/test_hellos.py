"""TLS, QUIC, JA4 and HTTP."""

from itertools import permutations

import pytest

from ids_daemon.decode.names import quic_crypto
from ids_daemon.decode.names.events import Kind, Via
from ids_daemon.decode.records import SECOND
from tests.decode.names.messages import QUIC_2, crypto, hello, initial, read, reply, tcp, tls, udp

NAME, JA4 = b"example.org", "13d1516h2_8daaf6152771_e5627efa2ab1"
LONG = hello(padding=1_700)
SYN = tcp(seq=999, flags=2)


def fingerprint(**changes):
    (found,), problems = read([tcp(tls(hello(**changes)))], "ja4")
    assert not problems
    return found


def quic(*packets, **ends):
    return udp(b"".join(packets), **{"dport": 443} | ends)


def outcome(frames, **options):
    """The names of the HELLO events, all fingerprints, and the problems."""
    events, problems = read(frames, "kind", "name", "ja4", **options)
    return [name for kind, name, _ in events if kind == Kind.HELLO], [ja4 for *_, ja4 in events if ja4], problems


def test_the_examples_of_the_ja4_specification():
    assert fingerprint() == "t" + JA4
    assert fingerprint(signatures="").endswith("_6d807ffa2a79")
    assert fingerprint(ciphers="", extensions="", version=0x0300) == "ts3i000000_000000000000_000000000000"
    assert fingerprint(extensions="0000,0010").startswith("t12d1502h2_8daaf6152771_000000000000")
    assert fingerprint(ciphers="0001" * 120, version=0x0305, extensions="0017").startswith("t00i990100_")


@pytest.mark.parametrize(
    ("alpn", "shown"),
    [
        ("ab", "ab"),
        ("abcd", "ad"),
        ("30ab", "3b"),
        ("3031abcd", "3d"),
        ("30abcd31", "01"),
        ("78", "xx"),
        ("", "00"),
        ("1a1a", "h1"),
    ],
)
def test_the_protocol_in_a_fingerprint(alpn, shown):
    assert fingerprint(alpn=bytes.fromhex(alpn))[8:10] == shown


def test_the_hash_of_a_fingerprint_is_equal_when_its_text_is():
    variants = [{}, {"name": b"other"}, {"signatures": "0403,0804"}, {"signatures": "0804,0403"}, {"alpn": b"h3"}]
    variants += [{"signatures": "0403,5a5a,0804"}, {"extensions": "0005,0017"}, {"extensions": "0017,1a1a,0005"}]
    events, _ = read([tcp(tls(hello(**each)), sport=port) for port, each in enumerate(variants)], "ja4", "ja4_hash")
    assert len(set(events)) == len(dict(events)) == len({hashed for _, hashed in events}) == 5


@pytest.mark.parametrize(("sent", "name"), [(b"A.Example.", b"a.example"), (b"192.0.2.1", b""), (b"2001:db8::a", b"")])
def test_a_server_name_is_folded_and_an_address_is_none(sent, name):
    assert read([tcp(tls(hello(sent)), dport=9)], "via", "name") == ([(Via.TLS, name)], {})


@pytest.mark.parametrize("start", [1_000, 2**32 - 500])
def test_segments_come_in_any_order_twice_and_overlapping(start):
    stream = tls(LONG, 700)
    segments = [tcp(stream[at:end], start + at) for at, end in ((0, 3), (3, 150), (100, 1_400), (1_400, None))]
    for order in permutations(segments):
        assert outcome([tcp(seq=start - 1, flags=2), *order, *order]) == ([NAME], ["t" + JA4], {})


def test_the_name_comes_with_the_first_segment_and_the_fingerprint_with_the_last():
    frames = [tcp(tls(LONG)[:1_400]), tcp(tls(LONG)[1_400:], 2_400)]
    assert read(frames, "kind", "position", "name", "ja4")[0] == [
        (Kind.HELLO, 0, NAME, ""),
        (Kind.FINGERPRINT, 1, NAME, "t" + JA4),
    ]
    assert outcome([(0, frames[0]), (11 * SECOND, frames[1])]) == ([NAME], [], {})


def test_a_cut_hello_gives_a_whole_name_or_nothing():
    frame = tcp(tls(LONG))
    after_name = frame.index(NAME) + len(NAME)
    assert outcome([frame], snap=after_name) == ([NAME], [], {"cut_short": 1})
    assert outcome([frame], snap=after_name - 1) == ([], [], {"cut_short": 1})


def test_a_hello_may_follow_other_data_ride_on_a_syn_or_reuse_the_ports():
    connect = b"CONNECT proxied.example:443 HTTP/1.1\r\n\r\n"
    frames = [SYN, tcp(connect), tcp(tls(hello(b"a")), 1_000 + len(connect)), tcp(tls(hello(b"b")), 90_000, flags=2)]
    assert read(frames, "name") == ([b"proxied.example", b"a", b"b"], {})


def test_a_hello_whose_lengths_disagree_is_counted():
    assert outcome([tcp(tls(hello()[:-1] + b"\1"))]) == ([NAME], [], {"tls_hello": 1})
    assert outcome([tcp(tls(b"\1\0\0\x29\3\3" + bytes(39)))]) == ([], [], {"tls_hello": 1})


def test_endless_hellos_are_given_up():
    stream = tls(hello(padding=20_000))
    large = [tcp(stream[at : at + 1_000], 1_000 + at) for at in range(0, len(stream), 1_000)]
    tiny = [tcp(stream[at : at + 20], 1_000 + at) for at in range(0, len(stream), 20)]
    assert outcome(large) == outcome(tiny) == ([NAME], [], {"hello_too_long": 1})
    assert outcome([tcp(tls(hello(ciphers="0001" * 2_000)))]) == ([NAME], [], {"hello_too_long": 1})


def test_unfinished_hellos_make_room_for_new_ones():
    flood = [(port, tcp(tls(LONG)[:100], sport=port)) for port in range(10_000, 15_000)]
    last = [(20_000, tcp(tls(LONG)[:100])), (20_001, tcp(tls(LONG)[100:], 1_100))]
    assert outcome(flood + last) == ([NAME], ["t" + JA4], {"hello_evicted": 5_001 - 1_024})


@pytest.mark.parametrize(
    ("version", "key", "iv"),
    [
        (1, "1f369613dd76d5467730efcbe3b1a22d", 0xFA044B2F42A3FD3B46FB255C),
        (QUIC_2, "8b1a0bc121284290a29e0971b5cd045d", 0x91F73E2351D8FA91660E909F),
    ],
)
def test_the_keys_of_rfc_9001_and_9369(version, key, iv):
    keys = quic_crypto._client_keys(quic_crypto._VERSIONS[version], bytes.fromhex("8394c8f03e515708"))
    assert (keys.payload.hex(), keys.iv) == (key, iv)


@pytest.mark.parametrize("version", [1, QUIC_2])
def test_initials_come_in_any_order_twice_and_overlapping(version):
    pieces = [crypto(LONG, 140, 900) + b"\0\1" + crypto(LONG, 0, 150), crypto(LONG, 800, 1_500), crypto(LONG, 1_500)]
    for order in permutations(quic(initial(piece, number, version=version)) for number, piece in enumerate(pieces)):
        assert outcome([*order, *order]) == ([NAME], ["q" + JA4], {})


def test_initials_may_share_a_datagram():
    packets = initial(crypto(hello(), 99), size=0), initial(crypto(hello(), 0, 99), 1, size=0), b"\xe0" + bytes(1_000)
    assert outcome([quic(*packets, dport=8_853)]) == ([NAME], ["q" + JA4], {})


@pytest.mark.parametrize("change", [{"to_id": b"the server's"}, {"first_id": b"from a retry", "token": b"token"}])
def test_the_keys_outlast_a_new_id_but_not_a_retry(change):
    rest = initial(b"\3\0\0\1\0\0\0\0\0\0" + crypto(LONG, 1_000), 1, **change)
    assert outcome([quic(initial(crypto(LONG, 0, 1_000))), quic(rest)]) == ([NAME], ["q" + JA4], {})


def test_only_a_clients_unfinished_hello_is_decrypted(monkeypatch):
    calls, decrypt = [], quic_crypto.decrypt_datagram
    monkeypatch.setattr(quic_crypto, "decrypt_datagram", lambda *arguments: calls.append(decrypt(*arguments)))
    first, answer = quic(initial(crypto(hello()))), reply(initial(b"\1", to_id=b"", side=b"server in"), 443)
    assert outcome([first, answer, first]) == ([NAME], ["q" + JA4], {}) and len(calls) == 1


def test_a_cut_initial_gives_its_name():
    assert outcome([quic(initial(crypto(LONG, 0, 1_100)))], snap=400) == ([NAME], [], {"cut_short": 1})


def test_bad_initials_are_counted():
    assert outcome([quic(initial(crypto(hello()))[:-1] + b"?")]) == ([], [], {"quic_decryption": 1})
    assert outcome([quic(initial(b"\x08"))]) == ([], [], {"quic_frame": 1})
    assert outcome([quic(initial(b"\6" + b"\xff" * 8 + b"\1x\2\0\0" + b"\xff" * 8))]) == ([], [], {"quic_frame": 1})


def test_a_flood_of_initials_is_limited_and_hides_no_other_source():
    packet = initial(crypto(hello()))
    frames = [(port, quic(packet, sport=port)) for port in range(10_000, 11_000)]
    frames += [(12_000, quic(packet, src="192.0.2.77")), (2 * SECOND, quic(packet))]
    assert read(frames, "position") == ([*range(400), 1_000, 1_001], {"quic_rate_limit": 600})


@pytest.mark.parametrize(
    ("request_", "events"),
    [
        (b"GET / HTTP/1.1\r\nX-Host: no\r\nhOsT:  Example.org:8080 \r\n\r\n", [(Kind.HTTP_HOST, NAME)]),
        (b"POST / HTTP/1.0\nHost:example.org\n\n", [(Kind.HTTP_HOST, NAME)]),
        (b"CONNECT example.org:443 HTTP/1.1\r\nHost: other\r\n\r\n", [(Kind.HTTP_CONNECT, NAME)]),
        (b"CONNECT [2001:db8::1]:443 HTTP/1.1\r\n\r\n", [(Kind.HTTP_CONNECT, b"")]),
        (b"GET / HTTP/1.1\r\nHost: 192.0.2.1:80\r\n\r\n", [(Kind.HTTP_HOST, b"")]),
        (b"GET / HTTP/1.1\r\nHost: 1.2.3.4.nip.io\r\n\r\n", [(Kind.HTTP_HOST, b"1.2.3.4.nip.io")]),
        (b"POST / HTTP/1.0\r\n\r\nHost: in.the.body\r\n", []),
        (b"OPTIONS * RTSP/1.0\r\nHost: example.org\r\n\r\n", []),
        (b"GET / HTTP/1.1\r\nHost: example.o", []),
    ],
)
def test_http_on_any_port(request_, events):
    assert read([tcp(request_, dport=9_999)], "kind", "name")[0] == events
