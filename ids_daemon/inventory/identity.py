"""Learning from name events who is who: MACs, host names, the names of destinations and the link's IPv6 prefixes.

A name belongs to a MAC where that is known, so an address that passes to another device leaves its name behind.
"""

import numpy as np

from ids_daemon.addresses import IPV4_PREFIX
from ids_daemon.decode.names.events import AUTONOMOUS, GROUP_NAME, ON_LINK, ROUTER, UNFORWARDED, Kind, Via
from ids_daemon.decode.records import SECOND, UNVERIFIED, Record
from ids_daemon.inventory.records import (
    ANNOUNCED,
    ANSWERED,
    ASKED_FOR,
    DEVICE,
    HOST,
    HOST_KEY,
    LEASED,
    LONGEST_HOST_NAME,
    NAME_PART,
    NO_ADDRESS,
    POINTER,
    REGISTERED,
    RESOLVED_KEY,
    Tables,
    device_key,
    find_host,
    has_own_mac,
    is_home,
    key_of,
)
from ids_daemon.inventory.table import CLAIMED, PROVEN, RECURRING, Table, find, prefetch_cell, touch
from ids_daemon.jit import inlined, subroutine

_DHCP_REQUEST, _DHCP_ACK, _DHCP_INFORM = 3, 5, 8
_OLD_ADDRESS_AFTER = 600 * SECOND  # A device that has not used its address for this long may have moved to another.
_SHORTEST_PREFIX, _LONGEST_PREFIX, _LONGEST_LIFETIME = 48, 64, 30 * 86_400
_GLOBAL_UNICAST = 1  # The first three bits of 2000::/3.
_LINK_LOCAL = 0xFE80 >> 6
_NETBIOS_HOST_SUFFIXES = (0x00, 0x20)  # Workstation and file server.
_LOCAL = np.frombuffer(b".local", np.uint8)
_BLANK_HOST, _BLANK_DEVICE = np.zeros(1, HOST), np.zeros(1, DEVICE)


@inlined
def note_event(tables: Tables, event: Record, text: np.ndarray, place: int) -> None:
    """`place` is that of the event's packet in the flow table's step: twice its flow's handle plus its side, or -1."""
    if event["kind"] > Kind.RESPONSE.value:  # Most events are questions and responses, and a call copies `tables`.
        _note_statement(tables, event, text, place)


@inlined
def prefetch_for_event(tables: Tables, event: Record) -> None:
    """Answers are the commonest statements, and their table is the largest."""
    if event["kind"] == Kind.ADDRESS.value:
        prefetch_cell(tables.resolved, key_of(RESOLVED_KEY, event["zone"], event["address"][1], event["subject"], 0))


@subroutine
def _note_statement(tables: Tables, event: Record, text: np.ndarray, place: int) -> None:
    kind, name = event["kind"], text[event["name_at"] : event["name_at"] + event["name_length"]]
    if names_its_flow(event, place):
        _note_server_name(tables, event, name, place)
    elif is_dns_answer(event, place):
        _note_dns_answer(tables, event, name)
    elif event["traits"] & UNVERIFIED or event["via"] == Via.DNS.value:
        return  # A stranger's tunnel has no say in who our hosts are.
    elif kind in (Kind.ADDRESS.value, Kind.REGISTRATION.value):
        _note_local_name(tables, event, name)
    elif kind == Kind.DHCP.value:
        _note_dhcp(tables, event, name)
    elif kind == Kind.PREFIX.value:
        note_prefix(tables, event)
    elif kind == Kind.SENDER.value and event["flags"] & UNFORWARDED:
        _bind_mac(tables, event, event["mac"], False, False)
    elif Kind.ARP_REQUEST.value <= kind <= Kind.ROUTER_ADVERTISEMENT.value:
        # A router answers for the hosts behind it, but asks only in its own name.
        own_claim = kind in (Kind.ARP_REQUEST.value, Kind.NEIGHBOUR_SOLICITATION.value, Kind.ROUTER_ADVERTISEMENT.value)
        _bind_mac(tables, event, event["mac"], own_claim, False)


@inlined
def names_its_flow(event: Record, place: int) -> bool:
    kinds = Kind.HELLO.value, Kind.HTTP_HOST.value, Kind.HTTP_CONNECT.value
    return event["kind"] in kinds and event["name_length"] > 0 and place >= 0


@inlined
def is_dns_answer(event: Record, place: int) -> bool:
    """One that nobody asked for, or that comes out of a stranger's tunnel, is not believed."""
    answers = event["kind"] in (Kind.ADDRESS.value, Kind.POINTER.value) and event["via"] == Via.DNS.value
    return answers and place >= 0 and place & 1 == 1 and event["name_length"] > 0 and not event["traits"] & UNVERIFIED


@subroutine
def touch_host(tables: Tables, zone: int, address: np.ndarray, time: int, tier: int) -> int:
    place, new = touch(tables.hosts, key_of(HOST_KEY, zone, address, NO_ADDRESS, 0), time, tier)
    if place < 0:
        return place
    host = tables.host_details[place]
    if new:
        tables.host_details[place] = _BLANK_HOST[0]
        host["address"][0], host["address"][1], host["zone"] = address[0], address[1], zone
    elif tier == PROVEN and host["mac"] and not host["device_is_proven"]:
        # The device holds the host's name, so forged MACs must not push it out either.
        host["device_is_proven"] = True
        if find(tables.devices, device_key(zone, host["mac"])) >= 0:
            touch(tables.devices, device_key(zone, host["mac"]), time, PROVEN)
    return place


@inlined
def keep_destination(tables: Tables, key: np.uint64, name: np.ndarray, time: int, tier: int) -> int:
    """Touch a destination, and the further entries of a long name. An entry without text takes its part of `name`."""
    return _keep_destination(tables.destinations, tables.destination_details, key, name, time, tier)


@subroutine
def _keep_destination(
    table: Table, all_details: np.ndarray, key: np.uint64, name: np.ndarray, time: int, tier: int
) -> int:
    first = length = part = 0
    while part == 0 or part * NAME_PART < length:
        place, new = touch(table, key + np.uint64(part), time, tier)
        if part == 0:
            first = place
        if place < 0:
            break
        details = all_details[place]
        if new or not details["length"]:
            details["length"] = len(name)
            copy_text(name[part * NAME_PART :], details["text"])
        length, part = max(length, details["length"]), part + 1
    return first


@inlined
def _note_server_name(tables: Tables, event: Record, name: np.ndarray, place: int) -> None:
    keep_destination(tables, event["name_hash"], name, event["time"], CLAIMED)
    tables.flows[place >> 1]["server_name"] = event["name_hash"]
    _note_resolved(tables, event, event["address"][0], event["address"][1])


@inlined
def _note_dns_answer(tables: Tables, event: Record, name: np.ndarray) -> None:
    if event["kind"] == Kind.ADDRESS.value:
        keep_destination(tables, event["name_hash"], name, event["time"], CLAIMED)
        _note_resolved(tables, event, event["address"][1], event["subject"])
        _note_resolved(tables, event, NO_ADDRESS, event["subject"])
    # An answer does not show that the host exists, and anyone's domain can point at an address of ours. So only a
    # PTR record, which comes from whoever runs that network, may make an entry.
    place = find_host(tables, event["zone"], event["subject"])
    if place < 0 and event["kind"] == Kind.POINTER.value and is_home(tables, event["subject"]):
        place = touch_host(tables, event["zone"], event["subject"], event["time"], CLAIMED)
    if place >= 0:
        _set_name(
            tables.host_details[place]["dns_name"], name, POINTER if event["kind"] == Kind.POINTER.value else ASKED_FOR
        )


@inlined
def _note_resolved(tables: Tables, event: Record, client: np.ndarray, server: np.ndarray) -> None:
    place, _ = touch(tables.resolved, key_of(RESOLVED_KEY, event["zone"], client, server, 0), event["time"], CLAIMED)
    if place >= 0:
        entry = tables.resolved.entries[place]
        entry["value"], entry["first"] = event["name_hash"], event["time"]


@inlined
def _note_local_name(tables: Tables, event: Record, name: np.ndarray) -> None:
    """mDNS, LLMNR and NetBIOS. A host is believed about its own address alone."""
    subject, sender = event["subject"], event["address"][0]
    names_a_host = event["via"] != Via.NBNS.value or event["netbios_suffix"] in _NETBIOS_HOST_SUFFIXES
    if not (len(name) and names_a_host and is_home(tables, subject)) or event["flags"] & GROUP_NAME:
        return
    place = find_host(tables, event["zone"], subject)
    if subject[0] == sender[0] and subject[1] == sender[1]:
        if event["flags"] & UNFORWARDED:
            _bind_mac(tables, event, event["source_mac"], False, False)
        place = touch_host(tables, event["zone"], subject, event["time"], CLAIMED)
    elif place < 0 or not event["source_mac"] or tables.host_details[place]["mac"] != event["source_mac"]:
        return
    if place >= 0:
        # A poisoner answers to any name, so an answer ranks below what a host announces unasked.
        origin = REGISTERED if event["kind"] == Kind.REGISTRATION.value else ANSWERED
        if event["via"] == Via.MDNS.value:
            origin, name = ANNOUNCED, name[: _length_without_local(name)]
        host = tables.host_details[place]
        _set_name(host["own_name"], name, origin)
        device = find(tables.devices, device_key(event["zone"], host["mac"]))
        if device >= 0 and not tables.device_details[device]["shared"]:
            _set_name(tables.device_details[device]["announced_name"], name, origin)


@inlined
def _length_without_local(name: np.ndarray) -> int:
    end = len(name) - len(_LOCAL)
    matches = end > 0
    for at in range(len(_LOCAL) if matches else 0):
        matches = matches and name[end + at] | 32 == _LOCAL[at]
    return end if matches else len(name)


@inlined
def _note_dhcp(tables: Tables, event: Record, name: np.ndarray) -> None:
    """Anyone on the Internet can send a datagram to a DHCP port, so the sender must be at home or on the link."""
    sender = event["address"][0]
    on_link = sender[0] >> np.uint64(54) == _LINK_LOCAL or (not sender[0] and sender[1] == np.uint64(IPV4_PREFIX))
    if not (event["mac"] and (on_link or is_home(tables, sender))):
        return
    granted = event["via"] == Via.DHCP.value and event["dhcp_type"] == _DHCP_ACK
    device = _touch_device(tables, event, event["mac"], RECURRING if granted else CLAIMED)
    if device >= 0 and len(name) and not (granted and tables.device_details[device]["leased_name"]["length"]):
        _set_name(tables.device_details[device]["leased_name"], name, LEASED)
    if granted:
        _bind_mac(tables, event, event["mac"], True, True)
    elif event["via"] == Via.DHCP6.value or event["dhcp_type"] in (_DHCP_REQUEST, _DHCP_INFORM):
        # The server's answer may be out of view. But a request can be refused, so it takes no address from another.
        place = find_host(tables, event["zone"], event["subject"])
        if place < 0 or not tables.host_details[place]["mac_is_own_claim"]:
            _bind_mac(tables, event, event["mac"], True, True)


@subroutine
def _bind_mac(tables: Tables, event: Record, mac: np.uint64, own_claim: bool, leased: bool) -> None:
    """The event's subject is at this MAC."""
    address, time = event["subject"], event["time"]
    if not mac or not (address[0] or address[1]):
        return
    at_home, device = is_home(tables, address), _touch_device(tables, event, mac, CLAIMED)
    if device < 0:
        return
    details = tables.device_details[device]
    if event["kind"] == Kind.ROUTER_ADVERTISEMENT.value or event["flags"] & ROUTER:
        details["shared"] = True
    elif not address[0]:
        left = find_host(tables, event["zone"], details["address"]) if address[1] != details["address"][1] else -1
        if leased and left >= 0 and tables.host_details[left]["mac"] == mac and not details["shared"]:
            _change_hands(tables, left, time)  # Whoever is seen there next may be behind a router, and show no MAC.
        if leased or address[1] == details["address"][1] or time - details["address_time"] > _OLD_ADDRESS_AFTER:
            details["address"][1], details["address_time"] = address[1], time
        else:
            details["shared"] = True
    place = touch_host(tables, event["zone"], address, time, CLAIMED) if at_home else -1
    if place < 0:
        return
    host = tables.host_details[place]
    if host["mac"] == mac:
        host["mac_is_own_claim"] |= own_claim
    # A device that has another address may be a poisoner, so it takes none from a host that has claimed it itself.
    elif leased or not details["shared"] or (own_claim and not host["mac_is_own_claim"]):
        if has_own_mac(tables, host):
            _change_hands(tables, place, time)
        host["mac"], host["mac_is_own_claim"], host["device_is_proven"] = mac, own_claim, False


@subroutine
def _change_hands(tables: Tables, place: int, time: int) -> None:
    """Forget what is known of the address's last holder."""
    host = tables.host_details[place]
    _clear_name(host["own_name"])
    _clear_name(host["dns_name"])
    host["mac"], host["mac_is_own_claim"] = 0, False
    host["taken_over"] = tables.hosts.entries[place]["first"] = time


@subroutine
def _touch_device(tables: Tables, event: Record, mac: np.uint64, tier: int) -> int:
    place, new = touch(tables.devices, device_key(event["zone"], mac), event["time"], tier)
    if new:
        tables.device_details[place] = _BLANK_DEVICE[0]
        tables.device_details[place]["mac"], tables.device_details[place]["zone"] = mac, event["zone"]
    return place


@subroutine
def note_prefix(tables: Tables, event: Record) -> None:
    """The decoder has checked that the advertisement comes from the link itself, so no stranger sent it.

    Even so, a prefix cannot be large, and new ones cannot push out those that are valid.
    """
    state, first, length = tables.state[0], event["subject"][0], np.int64(event["prefix_length"])
    usable = _SHORTEST_PREFIX <= length <= _LONGEST_PREFIX and first >> np.uint64(61) == _GLOBAL_UNICAST
    if not (usable and event["flags"] & (ON_LINK | AUTONOMOUS) and event["lifetime"]) or event["traits"] & UNVERIFIED:
        return
    last, chosen = first | np.uint64((1 << 64 - length) - 1), state["prefixes"]
    for place in range(state["prefixes"]):
        prefix = tables.prefixes[place]
        if prefix["range"][0, 0] == first and prefix["range"][1, 0] == last:
            chosen = place
            break
        if prefix["until"] <= event["time"]:
            chosen = place
    if chosen < len(tables.prefixes):
        prefix, state["prefixes"] = tables.prefixes[chosen], max(state["prefixes"], chosen + 1)
        prefix["range"][0, 0], prefix["range"][1, 0], prefix["range"][1, 1] = first, last, ~np.uint64(0)
        prefix["until"] = event["time"] + min(event["lifetime"], _LONGEST_LIFETIME) * SECOND


@subroutine
def _set_name(kept: Record, name: np.ndarray, origin: int) -> None:
    """A name replaces one that is believed less. Of equals the later wins, but for answers, which anyone can prompt."""
    if (
        not kept["length"]
        or origin > kept["origin"]
        or (origin == kept["origin"] and origin not in (ASKED_FOR, ANSWERED))
    ):
        _clear_name(kept)
        kept["origin"], kept["length"] = origin, min(len(name), LONGEST_HOST_NAME)
        copy_text(name, kept["text"])


@inlined
def _clear_name(kept: Record) -> None:
    """The text goes too, as records are saved whole."""
    kept["length"] = 0
    for at in range(LONGEST_HOST_NAME):
        kept["text"][at] = 0


@inlined
def copy_text(source: np.ndarray, target: np.ndarray) -> None:
    for at in range(min(len(source), len(target))):
        target[at] = source[at]
