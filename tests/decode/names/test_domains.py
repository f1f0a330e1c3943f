from pathlib import Path

import pytest
from publicsuffixlist import PSLFILE, PublicSuffixList

from ids_daemon.decode.names.domains import name_hash, registered_domain
from ids_daemon.decode.names.events import LISTED_SUFFIX
from tests.decode.names.messages import dns, read, udp


@pytest.mark.parametrize(
    ("name", "domain"),
    [
        ("a.b.example.co.uk", "example.co.uk"),
        ("a.tenant.duckdns.org", "tenant.duckdns.org"),
        ("a.b.c.ck", "b.c.ck"),
        ("a.www.ck", "www.ck"),
        ("a.b.xn--55qx5d.cn", "b.xn--55qx5d.cn"),
        ("a.nas.lan", "nas.lan"),
        ("github.io", "github.io"),
        ("printer", "printer"),
        ("", ""),
    ],
)
def test_registered_domains(name, domain):
    assert registered_domain(name.encode()) == domain.encode()


def test_every_rule_gives_what_the_lists_own_library_does():
    library, lines = PublicSuffixList(), Path(PSLFILE).read_text("utf-8").split("\n")
    rules = [line.lstrip("!*.") for line in lines if line and not line.startswith("//")]
    suffixes = {*rules, *(rule.encode("idna").decode() for rule in rules), *(rule.split(".", 1)[-1] for rule in rules)}
    names = [start + suffix for suffix in suffixes for start in ("", "a.", "c.b.a.")]
    expected = [(library.privatesuffix(name) or name).encode() for name in names]
    assert len(names) > 30_000 and read([udp(dns(name)) for name in names], "domain")[0] == expected


def test_hashes_are_fixed_and_a_domains_is_that_of_its_name():
    events, _ = read([udp(dns("WWW.example.org")), udp(dns("nas.lan"))], "name_hash", "domain_hash", "flags")
    assert events[0] == (name_hash(b"www.example.org"), name_hash(b"example.org"), LISTED_SUFFIX)
    assert events[1] == (name_hash(b"nas.lan"), name_hash(b"nas.lan"), 0)
    assert name_hash(b"example.org") == 17070704200143576406
