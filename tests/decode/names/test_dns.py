import struct
from ipaddress import ip_address

import pytest
from scapy.layers.inet import fragment
from scapy.layers.l2 import Ether

from ids_daemon.decode.names.events import GROUP_NAME, Kind, Via
from tests.decode.names.messages import (
    AAAA,
    CNAME,
    NB,
    PTR,
    QUESTION_NAME,
    TXT,
    A,
    dns,
    labels,
    netbios,
    read,
    record,
    reply,
    tcp,
    udp,
    vector,
)  # fmt: skip

NAME = "www.example.org"


def test_a_question_has_its_type_id_and_size():
    message = dns("WWW.Example.co.UK", TXT)
    assert read([udp(message)], "kind", "via", "name", "domain", "record_type", "id", "size") == (
        [(Kind.QUESTION, Via.DNS, b"www.example.co.uk", b"example.co.uk", TXT, 0x1234, len(message))],
        {},
    )


def test_a_failure_is_a_response_under_the_name_that_was_asked():
    assert read([reply(dns(NAME, bits=0x8183))], "kind", "name", "rcode")[0] == [(Kind.RESPONSE, NAME.encode(), 3)]


def test_every_byte_is_kept_or_folded_or_escaped_wherever_it_lies():
    sent = [(b"x" * (byte % 11) + bytes([byte])).ljust(length, b"Y") for byte in range(256) for length in (0, 20)]
    expected = [label.lower().replace(b"\\", b"\\092").replace(b".", b"\\046") for label in sent]
    assert read([udp(dns(vector(label, 1) + b"\0")) for label in sent], "name") == (expected, {})


def test_dots_and_backslashes_in_a_label_stay_apart_from_the_dots_between():
    names, _ = read([udp(dns(b"\3a.b\4\\\xc4\0\n\3org\0")), udp(dns(b"\0"))], "name", "domain")
    assert names == [(b"a\\046b.\\092\xc4\0\n.org", b"\\092\xc4\0\n.org"), (b"", b"")]


@pytest.mark.parametrize("step", [1, -1])
def test_answers_follow_aliases_in_any_order_and_strangers_are_left_out(step):
    answers = [
        record(QUESTION_NAME, CNAME, "one.example.net"),
        record("ONE.example.net", CNAME, "two.example.net"),
        record("two.example.net", AAAA, "2001:db8::9", ttl=20),
        record("bank.example", A, "192.0.2.66"),
    ]
    frame = reply(dns(NAME, AAAA, answers[::step], [record(QUESTION_NAME, A, "192.0.2.67")]))
    events, problems = read([frame], "kind", "name", "subject", "lifetime")
    assert (events[1:], problems) == ([(Kind.ADDRESS, NAME.encode(), "2001:db8::9", 20)], {})


def test_a_blocked_name_has_the_address_zero():
    assert read([reply(dns(NAME, A, [record(NAME, A, "0.0.0.0")]))], "subject")[0] == ["::", "0.0.0.0"]


def test_aliases_that_loop_end():
    answers = [record(NAME, CNAME, "b.example"), record("b.example", CNAME, NAME), record(NAME, A, "192.0.2.9")]
    assert read([reply(dns(NAME, A, answers))], "kind") == ([Kind.RESPONSE, Kind.ADDRESS], {})


@pytest.mark.parametrize("address", ["192.0.2.130", "2001:db8::abcd:1"])
def test_a_pointer_names_an_address_also_through_a_delegation(address):
    answers = [record(QUESTION_NAME, CNAME, "130.sub.example"), record("130.sub.example", PTR, "Host.example")]
    events, _ = read([reply(dns(ip_address(address).reverse_pointer, PTR, answers))], "kind", "name", "subject")
    assert events[1:] == [(Kind.POINTER, b"host.example", address)]


@pytest.mark.parametrize("name", ["2.0.192.in-addr.arpa", "256.2.0.192.in-addr.arpa", "1.2.0.192.in-addr.arpb", "_ipp"])
def test_other_pointers_name_no_address(name):
    assert read([reply(dns(name, PTR, [record(name, PTR, "host")]))], "kind") == ([Kind.RESPONSE], {})


@pytest.mark.parametrize(("port", "via"), [(5353, Via.MDNS), (5355, Via.LLMNR)])
def test_on_the_local_link_each_record_has_its_own_name(port, via):
    first, second = record("a.local", A, "192.0.2.8", klass=0x8001), record("b.local", A, "192.0.2.9")
    events, _ = read([reply(dns(None, A, [first], [second]), port)], "kind", "via", "name", "subject")
    assert events[0][:3] == (Kind.RESPONSE, via, b"a.local")
    assert events[1:] == [(Kind.ADDRESS, via, b"a.local", "192.0.2.8"), (Kind.ADDRESS, via, b"b.local", "192.0.2.9")]


def test_the_known_answers_in_a_query_are_no_claims():
    query = dns("a.local", A, [record("a.local", A, "192.0.2.8")], bits=0)
    assert read([udp(query, 5353, 5353)], "kind")[0] == [Kind.QUESTION]


def test_netbios_names_have_their_suffix_and_group_flag():
    group, unique = bytes([0x80, 0, 192, 0, 2, 1]), bytes([0, 0, 192, 0, 2, 2])
    messages = [
        dns(netbios("WPAD", 0), NB),
        dns(netbios("WORK GROUP", 0x1E), NB, additional=[record(QUESTION_NAME, NB, group)], bits=0x2910),
        dns(None, answers=[record(netbios("DESK", 0x20), NB, unique)], bits=0x8500),
        dns(netbios("DESK", 0), NB, additional=[record(QUESTION_NAME, NB, unique)], bits=0x3010),  # A release.
        dns("plain"),
    ]
    events, problems = read(
        [udp(each, 137, 137) for each in messages], "kind", "name", "netbios_suffix", "flags", "subject"
    )
    assert problems == {"netbios_name": 1}
    assert events == [
        (Kind.QUESTION, b"wpad", 0, 0, "::"),
        (Kind.REGISTRATION, b"WORK GROUP", 0x1E, GROUP_NAME, "192.0.2.1"),
        (Kind.RESPONSE, b"desk", 0x20, 0, "::"),
        (Kind.ADDRESS, b"DESK", 0x20, 0, "192.0.2.2"),
    ]


def test_tcp_may_hold_several_messages_or_send_the_length_alone():
    first, second, third = (dns(name) for name in "abc")
    segments = [vector(first) + vector(second), len(third).to_bytes(2), third, b"the middle of a long message"]
    assert read([tcp(segment, dport=53) for segment in segments], "name") == ([b"a", b"b", b"c"], {})


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        (QUESTION_NAME, "dns_pointer"),
        (b"\1a" + QUESTION_NAME, "dns_pointer"),
        (b"\xc0\x0e\0", "dns_pointer"),
        (b"\x40" + bytes(65), "dns_label"),
        (b"\x80\x02", "dns_label"),
        (b"\x3fshort", "dns_length"),
        (labels(".".join(["a" * 63] * 3 + ["a" * 62])), "name_too_long"),
    ],
)
def test_a_malformed_name_is_counted(name, problem):
    assert read([udp(dns(name))], "name") == ([], {problem: 1})


@pytest.mark.parametrize("name", [".".join(["a" * 63] * 3 + ["a" * 61]), ".".join("a" * 127)])
def test_the_longest_names_are_read(name):
    assert read([udp(dns(name))], "name") == ([name.encode()], {})


def test_an_address_of_the_wrong_length_is_counted_and_what_came_before_is_kept():
    answers = [record(NAME, A, "192.0.2.9"), record(NAME, A, b"abc")]
    assert read([reply(dns(NAME, A, answers))], "subject") == (["::", "192.0.2.9"], {"dns_record": 1})


def test_a_cut_message_gives_what_is_whole_and_its_real_size():
    message = dns(NAME, A, [record(QUESTION_NAME, A, f"192.0.2.{host}") for host in (7, 8, 9)])
    expected = ([(subject, len(message)) for subject in ("::", "192.0.2.7", "192.0.2.8")], {"cut_short": 1})
    assert read([reply(message)], "subject", "size", snap=len(reply(message)) - 1) == expected
    assert read(fragment(Ether(reply(message)), 80), "subject", "size") == expected


def test_a_packet_gives_a_limited_number_of_events_and_bytes():
    many = reply(dns(NAME, A, [record(QUESTION_NAME, A, "192.0.2.9")] * 300))
    wide = struct.pack("!6H", 0, 0, 200, 0, 0, 0) + (vector(b"." * 62, 1) * 4 + b"\0\0\1\0\1")
    assert read([many], "kind") == ([Kind.RESPONSE] + 63 * [Kind.ADDRESS], {"too_many_records": 1})
    assert read([udp(wide + (QUESTION_NAME + b"\0\1\0\1") * 199)], "name_length") == (
        [995] * 4,
        {"too_many_records": 1},
    )


def test_a_packet_may_spell_only_so_many_labels():
    aliases = [record(QUESTION_NAME, CNAME, QUESTION_NAME)] * 20
    frame = reply(dns(".".join("a" * 120), A, [record(QUESTION_NAME, A, "192.0.2.9"), *aliases]))
    assert read([frame], "kind") == ([Kind.RESPONSE, Kind.ADDRESS], {"too_many_records": 1})
