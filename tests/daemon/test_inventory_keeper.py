import json
import shutil
import socket
import threading
import zipfile
from ipaddress import ip_address

import numpy as np
import pytest

from ids_daemon.config import Config, InventorySettings, StoreSettings
from ids_daemon.daemon import inventory_keeper
from ids_daemon.daemon.inventory_keeper import InventoryKeeper
from ids_daemon.decode.names.domains import name_hash
from ids_daemon.engine import Engine
from ids_daemon.store import inventory as saving
from ids_daemon.store.state import StateDirectory
from tests.attacks import default_model
from tests.decode.names.messages import dhcp
from tests.inventory.network import (
    DESK_MAC,
    NAS,
    OTHER_MAC,
    advertisement,
    hosts_by_address,
    lease,
    look_up,
    sent_from,
    timed,
    visit,
    watched,
    who,
)
from tests.rig import CLIENT, PATIENCE, SERVER, Daemon, eventually
from tests.traffic import EPOCH

NOW, DAY = EPOCH / 1e6, 86_400
TRAFFIC = timed(
    [*lease("desk"), advertisement("2001:db8:1::"), *visit("visited.example"), *look_up("asked.example", "192.0.2.9")]
)


@pytest.fixture
def state(tmp_path):
    return StateDirectory(tmp_path)


def saved(state, frames=TRAFFIC, config=None, now=NOW):
    inventory = watched(frames, config)
    InventoryKeeper(state).close(inventory, config or Config(), now)
    return inventory


def restored(state, config=None, now=NOW):
    engine = Engine(default_model(), config)
    InventoryKeeper(state).restore(engine.inventory, engine.config, now)
    return engine.inventory


def unpacked(state):
    with zipfile.ZipFile(state.inventory) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def test_a_restart_keeps_hosts_contacts_and_prefixes(state):
    before, after = saved(state), restored(state)
    assert hosts_by_address(after) == hosts_by_address(before) and who(after) == ("desk", DESK_MAC)
    assert after.contents()["contacts"].tobytes() == before.contents()["contacts"].tobytes() != b""
    assert after.began == before.began and "2001:db8:1::7" in after.home
    assert state.inventory.stat().st_mode & 0o777 == 0o640


def test_the_file_holds_no_look_up_and_no_name_of_a_destination(state):
    saved(state)
    content = unpacked(state)
    assert b"desk" in content and b".example" not in content
    assert name_hash(b"visited.example").to_bytes(8, "little") in content
    assert name_hash(b"asked.example").to_bytes(8, "little") not in content


def test_entries_expire_with_the_store(state):
    config = Config(store=StoreSettings(keep_days=2))
    frames = TRAFFIC + timed(lease("nas", NAS, OTHER_MAC), DAY)
    saved(state, frames, config, NOW + DAY)
    later = restored(state, config, NOW + 2.5 * DAY)
    assert (who(later)[0], who(later, NAS)[0]) == (None, "nas")
    assert who(saved(state, frames, config, NOW + 2.5 * DAY)) == (None, None) and b"desk" not in unpacked(state)


def test_turning_names_off_deletes_them(state):
    saved(state)
    shutil.copy(state.inventory, state.damaged_inventory)
    state.replayed_hosts.write_text("desk")
    config = Config(inventory=InventorySettings(names=False))
    inventory = restored(state, config)
    assert not any(inventory.sizes.values())
    InventoryKeeper(state).close(inventory, config, NOW)
    assert list(state.path.iterdir()) == [state.inventory] and b"desk" not in unpacked(state)


def rewritten(change):
    def damage(state):
        found = saving.read_inventory(state)
        saving.save_inventory(state, found._replace(contents=found.contents | change(found.contents)))

    return damage


def from_the_future(state):
    with state.inventory.open("wb") as stream:
        np.savez(stream, facts=np.frombuffer(b'{"format_version": 99}', np.uint8))


def flipped(state):
    content = bytearray(state.inventory.read_bytes())
    with zipfile.ZipFile(state.inventory) as archive:
        content[archive.getinfo("host_details.npy").header_offset + 100] ^= 0xFF
    state.inventory.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state.inventory.write_bytes(b""),
        lambda state: state.inventory.write_bytes(state.inventory.read_bytes()[:-100]),
        flipped,
        from_the_future,
        rewritten(lambda contents: {"hosts": contents["hosts"][1:]}),
        rewritten(lambda contents: {"contacts": np.zeros(3)}),
        rewritten(lambda contents: {"contacts": np.full(1, 9, contents["contacts"].dtype)}),
    ],
)
def test_a_damaged_file_is_set_aside(state, caplog, damage):
    saved(state)
    damage(state)
    assert not any(restored(state).sizes.values()) and "set aside" in caplog.text
    assert list(state.path.iterdir()) == [state.damaged_inventory]


def test_a_disk_that_hangs_or_fails_does_not_hold_up_the_packets(state, monkeypatch, caplog):
    released = threading.Event()

    def stuck(*_):
        released.wait(PATIENCE)
        raise OSError("disk full")

    monkeypatch.setattr(inventory_keeper, "save_inventory", stuck)
    keeper, inventory = InventoryKeeper(state), watched(TRAFFIC)
    for _ in range(3):
        keeper.save(inventory, Config(), NOW)
    assert keeper.failures == 2
    released.set()
    keeper.close(inventory, Config(), NOW)
    assert keeper.failures == 4 and caplog.text.count("disk full") == 1


def take_lease(pair, name, mac):
    """The client asks the server for its address, and is given it."""
    with (
        pair.client.socket(socket.AF_INET, socket.SOCK_DGRAM) as client,
        pair.server.socket(socket.AF_INET, socket.SOCK_DGRAM) as server,
    ):
        for end, address in ((client, (CLIENT, 68)), (server, (SERVER, 67))):
            end.settimeout(PATIENCE)
            end.bind(address)
        client.sendto(sent_from(mac, dhcp({53: b"\3", 50: ip_address(CLIENT).packed, 12: name})), (SERVER, 67))
        server.sendto(sent_from(mac, dhcp({53: b"\5"}, 2, CLIENT)), server.recvfrom(1_500)[1])
        client.recv(1_500)


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_an_alert_names_a_host_that_has_a_lease_also_after_a_restart(pair, tmp_path, cli, ending):
    pair.client.ip(f"link set eth0 address {DESK_MAC}")
    expected = {"src_name": "Mason-Laptop", "src_mac": DESK_MAC}.items()
    with Daemon(pair.server, tmp_path) as daemon:
        take_lease(pair, b"Mason-Laptop", DESK_MAC)
        pair.scan()
        assert expected <= daemon.alert_for(CLIENT)["ids"].items()
        assert daemon.metric("ids_inventory_entries", table="hosts") == 2 and "Mason" not in daemon.get("/metrics")[1]
        assert daemon.reload()
        if ending == "stop":
            daemon.stop()
        eventually(lambda: b"Mason" in unpacked(StateDirectory(daemon.state)))
    shown = json.loads(cli("hosts", "show", "mason-laptop", "--json", "--state-dir", daemon.state).stdout)
    assert (shown["addresses"], len(shown["incidents"])) == ([CLIENT], 1)
    for path in (daemon.eve, *daemon.state.glob("incidents.db*")):  # Else the second scan would continue the first.
        path.unlink()
    with daemon:
        pair.scan()
        assert expected <= daemon.alert_for(CLIENT)["ids"].items()
        daemon.stop()


def test_the_daemon_says_when_its_traffic_has_no_home_end(pair, tmp_path):
    with Daemon(pair.server, tmp_path, detection={"home_networks": ["10.0.0.0/8"]}) as daemon:
        pair.scan()
        eventually(lambda: "neither end in the home networks" in daemon.log)
        daemon.stop()


def test_the_sensors_own_subnet_is_home_by_default(pair, tmp_path):
    with Daemon(pair.server, tmp_path, detection={"home_networks": None}) as daemon:
        pair.scan()
        assert daemon.alert_for(CLIENT)["ids"]["direction"] == "internal" and "198.18.0.0/23" in daemon.log
        daemon.stop()
