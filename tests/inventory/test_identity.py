from itertools import combinations

import pytest

from ids_daemon.config import Config, DetectionSettings, FlowSettings, Network
from ids_daemon.decode.names.domains import name_hash
from ids_daemon.engine import Engine
from ids_daemon.inventory.vendors import vendor_of
from tests import attacks
from tests.attacks import default_model
from tests.decode.names import messages
from tests.inventory.network import (
    DESK,
    DESK_MAC,
    NAS,
    OTHER_MAC,
    OUTSIDE,
    ROUTER_MAC,
    acknowledgement,
    advertisement,
    arp,
    batches,
    hosts_by_address,
    lease,
    llmnr,
    look_up,
    mdns,
    nbns,
    pointer,
    routed,
    sent_from,
    timed,
    visit,
    watched,
    who,
)
from tests.traffic import udp

BY_RANK = {
    "Leased-PC": lease("Leased-PC"),
    "Announced": mdns("Announced.local"),
    "REGISTERED": nbns("REGISTERED"),
    "Answered": llmnr("Answered"),
    "pointer.lan": pointer("Pointer.lan"),
    "asked.lan": look_up("Asked.lan", DESK),
}


@pytest.mark.parametrize(("better", "worse"), list(combinations(BY_RANK, 2)))
def test_the_more_believed_name_wins_in_either_order(better, worse):
    assert who(watched([arp(), *BY_RANK[worse]])) == (worse, DESK_MAC)
    for first, second in ((better, worse), (worse, better)):
        inventory = watched([arp(), *BY_RANK[first], *BY_RANK[second]])
        assert who(inventory) == (better, DESK_MAC)
        assert hosts_by_address(inventory)[DESK].name == better


def test_case_makes_no_difference_to_the_hash_of_a_name():
    assert name_hash(b"A-Long-Host-Name.LOCAL") == name_hash(b"a-long-host-name.local")


@pytest.mark.parametrize("key", [DESK, DESK_MAC, DESK_MAC.upper().replace(":", "-")])
def test_the_config_wins(key):
    inventory = watched(lease("leased"), hosts={key: "front desk", OUTSIDE: "partner"})
    assert who(inventory) == ("front desk", DESK_MAC) and who(inventory, OUTSIDE) == ("partner", None)
    assert [name.name for name in hosts_by_address(inventory)[DESK].names] == ["front desk", "leased"]


def test_a_routers_mac_and_name_are_not_those_of_the_hosts_behind_it():
    behind = ["10.1.0.1", "10.1.0.2", "10.1.0.3"]
    frames = [sent_from(ROUTER_MAC, frame) for frame in visit(client=behind[0])]
    frames += [sent_from(ROUTER_MAC, udp(0, src=behind[1])), arp(behind[2], ROUTER_MAC, operation=2)]
    router = [arp("10.0.0.1", ROUTER_MAC), *mdns("gate.local", "10.0.0.1", ROUTER_MAC)]
    for order in (router + frames, frames + router):
        inventory = watched(order)
        assert [who(inventory, address) for address in behind] == [(None, None)] * 3
        assert who(inventory, "10.0.0.1") == ("gate", ROUTER_MAC)
        assert [address for address, host in hosts_by_address(inventory).items() if host.mac] == ["10.0.0.1"]


@pytest.mark.parametrize("name", BY_RANK)
@pytest.mark.parametrize("newcomer", [lease(None, mac=OTHER_MAC), [arp(mac=OTHER_MAC)]], ids=["dhcp", "static"])
def test_a_reassigned_address_inherits_nothing(name, newcomer):
    earlier = timed([arp(), *BY_RANK[name], *visit("old.lan", NAS, DESK)])
    inventory = watched([*earlier, *timed(visit(client=NAS), 25), *timed(newcomer, 50)])
    assert who(inventory, DESK, NAS) == (None, OTHER_MAC)
    host = hosts_by_address(inventory)[DESK]
    assert not host.names and not host.services and host.first_seen == host.taken_over[DESK]


def test_a_name_follows_its_device_to_a_new_address():
    frames = timed(lease("laptop")) + timed(lease(None, "10.0.0.77"), 5)
    assert DESK not in hosts_by_address(watched(frames))
    inventory = watched(frames + timed(visit(), 10))
    assert who(inventory, "10.0.0.77") == ("laptop", DESK_MAC) and who(inventory) == (None, None)


@pytest.mark.parametrize(
    "forgery",
    [
        [acknowledgement(DESK, OTHER_MAC, server=OUTSIDE, options={12: b"evil"})],
        [acknowledgement(DESK, DESK_MAC, server=OUTSIDE, options={12: b"evil"})],
        mdns("evil.local", mac=OTHER_MAC, sender=NAS),
        pointer("evil.lan")[1:],
        nbns("WORKGROUP", group=True),
        lease("evil", mac=OTHER_MAC)[:1],
        [arp(NAS, OTHER_MAC), arp(mac=OTHER_MAC, operation=2)],
    ],
    ids=["stranger's lease", "stranger's name", "for another", "unasked", "group", "request alone", "spoofed ARP"],
)
def test_what_others_claim_about_a_host_is_not_believed(forgery):
    assert who(watched([arp(), *forgery])) == (None, DESK_MAC)


@pytest.mark.parametrize("separate", [False, True])
def test_names_and_flows_meet_on_a_tagged_link(separate):
    frames = timed(lease("desk")) + routed(attacks.scan(), 1)
    tagged = [(time, frame[:12] + b"\x81\0\0\7" + frame[12:]) for time, frame in frames]
    alert = next(Engine(default_model(), Config(flows=FlowSettings(separate_vlans=separate))).run(batches(tagged)))
    assert (alert.src_name, alert.src_mac) == ("desk", DESK_MAC)


def test_a_destination_has_the_name_that_its_client_asked_for():
    inventory = watched([*look_up("shared.example", OUTSIDE), *visit("Mine.Example")])
    assert who(inventory, OUTSIDE, DESK) == ("mine.example", None)
    assert who(inventory, OUTSIDE, NAS) == who(inventory, OUTSIDE) == ("shared.example", None)


@pytest.mark.parametrize("name", ["a" * 94, "a" * 95, "a" * 188, "a" * 255, "\\" * 255])
def test_a_long_server_name_is_whole_and_a_long_host_name_is_cut(name):
    inventory, shown = watched([*lease(name), *visit(name)]), name.replace("\\", r"\092")
    assert who(inventory, OUTSIDE, DESK)[0] == shown and who(inventory)[0] == shown[:95]


def test_a_hostile_name_is_printable():
    assert who(watched(lease("\x1b[2J\n\u202eZürich")))[0] == r"\027[2J\010\226\128\174Zürich"


def test_a_host_lists_its_addresses_and_the_services_that_answered():
    solicitation = sent_from(DESK_MAC, messages.ndp(135, bytes(20) + b"\1\1" + messages.MACS[6:], src="fe80::66"))
    frames = timed([*lease("desk"), solicitation, *visit(client=NAS, server=DESK)])
    host = hosts_by_address(watched(frames + routed(attacks.scan(src=NAS, dst=DESK), 1)))[DESK]
    assert host.addresses == [DESK, "fe80::66"]
    assert [(service.protocol, service.port) for service in host.services] == [("TCP", 443)]


def test_vendors_are_found_by_the_longest_block():
    assert "VMware" in vendor_of(DESK_MAC) and vendor_of(OTHER_MAC) is None
    assert "OpenRB" in vendor_of("00:1b:c5:00:1f:ff") and "KoolPOS" in vendor_of("00:55:da:1f:ff:ff")


def test_a_routers_prefix_is_home_while_it_is_valid():
    frames = timed([advertisement("2001:db8:1::")])
    assert "2001:db8:1::7" in (home := watched(frames).home) and "2001:db8:2::7" not in home
    assert "2001:db8:1::7" not in watched(frames + timed(visit(), 86_401)).home
    named = Config(detection=DetectionSettings(home_networks=[Network("10.0.0.0/8")]))
    assert "2001:db8:1::7" not in watched(frames, named).home


@pytest.mark.parametrize(
    "frame",
    [
        advertisement("2001:db8:1::", ttl=254),
        advertisement("2001:db8:1::", src="2001:db8:9::1"),
        advertisement("2001:db8::", 32),
        advertisement("::", 0),
        messages.ip(41, advertisement("2001:db8:1::")[14:], OUTSIDE, NAS),
        messages.udp(b"\x08\0\0\0\0\0\7\0" + advertisement("2001:db8:1::"), dport=4_789, src=OUTSIDE, dst=NAS),
    ],
    ids=["forwarded", "not link-local", "too large", "everything", "6in4", "vxlan"],
)
def test_a_stranger_cannot_make_a_prefix_home(frame):
    assert "2001:db8:1::7" not in watched([frame] * 50).home


def test_a_flood_of_prefixes_does_not_push_a_valid_one_out():
    home = watched([advertisement(f"2001:db8:{number:x}::") for number in range(1, 500)]).home
    assert "2001:db8:1::7" in home and "2001:db8:100::7" not in home
