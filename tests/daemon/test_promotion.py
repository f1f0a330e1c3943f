import json
import os
import re
import resource
import shlex
import tempfile
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from ids_daemon.app import promotion
from ids_daemon.app.verdicts import verdict_on
from ids_daemon.config import Config
from ids_daemon.errors import UserError
from ids_daemon.model.file import Model, load_model, save_model
from ids_daemon.store.state import StateDirectory
from ids_daemon.training.site.learn import learn
from tests import attacks
from tests.attacks import default_model, in_order, incidents
from tests.rig import CLIENTS, Daemon, eventually
from tests.traffic import connection, pcap

WALKTHROUGH = Path(__file__).parents[2] / "docs/retraining.md"


def marked_model(base, follows=None):
    return learn(base, [], [verdict_on(incidents(attacks.scan())[0], "false")], 1, follows).model


def test_the_documented_loop_on_a_live_link(pair, tmp_path, cli):
    commands = iter(re.findall(r"^sudo ids-daemon (.*?)(?: +#.*)?$", WALKTHROUGH.read_text(), re.MULTILINE))
    job, other, latecomer = CLIENTS[1:4]
    with Daemon(pair.server, tmp_path) as daemon:

        def next_command(expected, incident="ID"):
            command = next(commands)
            assert command.startswith(expected)
            arguments = shlex.split(command.replace("0f5617", incident))
            done = cli(*arguments, "-c", daemon.config_path, cwd=tmp_path)
            return done.stdout + done.stderr

        def silenced():
            return daemon.metric("ids_silenced_flows_total", by="marked_false")

        pair.scan(job)
        first = daemon.alert_for(job)["ids"]
        assert first["incident_id"] in next_command("incidents list")
        next_command("incidents mark", first["incident_id"])
        assert "follows 1 verdict" in next_command("learn")
        # A period of the sample ends with the first flow after it.
        eventually(lambda: pair.scan(CLIENTS[9], ports=1) or time.sleep(1) or list(daemon.state.glob("sample/*.npz")))
        assert f"lost    scan from {job}" in next_command("model compare")
        assert "now runs default+site@" in next_command("model promote")
        assert "verdicts=1" in next_command("model show")

        packets, flagged = daemon.metric("ids_packets_total"), len(daemon.events())
        pair.scan(job)
        pair.scan(other)
        assert daemon.alert_for(other)["ids"]["model"].startswith("default+site@")
        eventually(lambda: silenced() > 250)  # Only flagged probes count, and not every one is.
        assert [event for event in daemon.events()[flagged:] if event["src_ip"] == job] == []

        assert f"now runs {first['model']}" in next_command("model rollback")
        pair.scan(job)
        pair.scan(latecomer)
        assert daemon.alert_for(latecomer)["ids"]["model"] == first["model"]
        assert daemon.metric("ids_packets_total") >= packets + 4 * 600
        assert daemon.metric("ids_capture_drops_total") == 0
        daemon.stop()
    assert next(commands, None) is None
    (closing,) = [e["ids"] for e in daemon.events() if e["src_ip"] == job and e["ids"]["status"] == "closed"]
    assert 500 < closing["flows"] < 750  # The first scan and the one after the rollback, not the one between.


def test_learn_and_compare_on_captures(cli, tmp_path):
    visits = [connection(n * 700_000, src=f"10.0.2.{n % 200}", sport=2_000 + n) for n in range(1_200)]
    (tmp_path / "day.pcap").write_bytes(pcap(in_order(attacks.scan(start=100), *visits)))
    said = cli("learn", "day.pcap", "-o", "site.model", cwd=tmp_path).stderr
    assert "less than a day" in said
    assert f"scan from {attacks.ATTACKER}" in said
    save_model(marked_model(load_model(tmp_path / "site.model")), tmp_path / "marked.model")
    result = json.loads(
        cli("model", "compare", "site.model", "marked.model", "day.pcap", "--json", cwd=tmp_path).stdout
    )
    assert ([lost["class"] for lost in result["lost"]], result["gained"], result["lost_classes"]) == (["scan"], [], [])
    assert all(figures["found"][1] > figures["attacks"] / 2 for figures in result["built_in_attacks"].values())


def test_a_candidate_that_lost_a_class_needs_force_and_rollback_undoes_it(cli, tmp_path):
    model = default_model()
    thresholds = [
        2.0 if name == "flood" else t
        for name, t in zip(model.manifest.class_names, model.parts.thresholds, strict=True)
    ]
    save_model(Model(model.manifest, replace(model.parts, thresholds=thresholds)), tmp_path / "blind.model")
    state, where = StateDirectory(tmp_path / "state"), ["--state-dir", tmp_path / "state"]
    assert "misses flood attacks" in cli("model", "promote", tmp_path / "blind.model", *where, status=1).stderr
    assert not state.active_model.exists()
    cli("model", "promote", tmp_path / "blind.model", "--force", *where)
    assert promotion.model_in_use(state, Config()).parts.thresholds == thresholds
    cli("model", "rollback", *where)
    assert promotion.model_in_use(state, Config()).identity == model.identity
    assert "nothing to undo" in cli("model", "rollback", *where, status=1).stderr


def test_after_an_upgrade_site_knowledge_moves_to_the_new_default(tmp_path):
    state, older = StateDirectory(tmp_path), default_model().with_manifest(seed=12_345)
    promotion.promote(state, marked_model(older, follows="default"))
    moved = promotion.model_in_use(state, Config())
    assert moved.manifest == default_model().manifest
    assert not incidents(attacks.scan(), model=moved)
    promotion.promote(state, marked_model(older))
    assert promotion.model_in_use(state, Config()).manifest.seed == 12_345


@pytest.mark.parametrize("surviving_renames", [0, 1])
def test_a_promotion_cut_short_leaves_the_active_model_whole(tmp_path, monkeypatch, surviving_renames):
    state, active = StateDirectory(tmp_path), marked_model(default_model())
    promotion.promote(state, active)
    rename, left = Path.replace, iter(range(surviving_renames))

    def dying(self, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return rename(self, target)

    monkeypatch.setattr(Path, "replace", dying)
    with pytest.raises(KeyboardInterrupt):
        promotion.promote(state, default_model())
    assert load_model(state.active_model).identity == active.identity


def test_root_writes_as_the_services_user_and_follows_no_link_of_its_making(need, tmp_path_factory):
    need(os.geteuid() == 0, "root")
    with tempfile.TemporaryDirectory() as folder:
        state, secret = StateDirectory(Path(folder)), tmp_path_factory.mktemp("root") / "precious"
        secret.write_text("kept")
        os.chown(folder, 12_345, 12_345)
        promotion.promote(state, default_model())
        assert (state.active_model.stat().st_uid, state.active_model.stat().st_mode & 0o777) == (12_345, 0o640)
        state.previous_model.unlink()
        state.previous_model.symlink_to(secret)
        with pytest.raises((OSError, UserError)):
            promotion.promote(state, None)
        assert (secret.read_text(), os.geteuid()) == ("kept", 0)


def named(name):
    return load_model("nsl-kdd").with_manifest(name=name)  # It is small, and so quick to write.


def name_in_use(state):
    return promotion.model_in_use(state, Config()).manifest.name


def test_promoting_twice_keeps_the_way_back(tmp_path):
    state = StateDirectory(tmp_path)
    for name in ("old", "new", "new"):
        promotion.promote(state, named(name))
    promotion.roll_back(state)
    assert name_in_use(state) == "old"


def test_a_candidate_that_does_not_fit_on_the_disk_changes_nothing(tmp_path):
    state = StateDirectory(tmp_path)
    promotion.promote(state, named("old"))
    before, limits = {path: path.read_bytes() for path in tmp_path.iterdir()}, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (state.active_model.stat().st_size, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            promotion.promote(state, named(os.urandom(30).hex()))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_rollback_keeps_a_working_model_rather_than_a_damaged_one(tmp_path):
    state = StateDirectory(tmp_path)
    promotion.promote(state, named("good"))
    state.previous_model.write_bytes(b"damaged")
    with pytest.raises(UserError, match="cannot use the model"):
        promotion.roll_back(state)
    assert name_in_use(state) == "good"


def test_a_damaged_active_model_can_be_replaced_and_is_not_kept_for_rollback(cli, tmp_path):
    state = StateDirectory(tmp_path)
    promotion.promote(state, named("good"))
    promotion.promote(state, None)
    state.active_model.write_bytes(b"damaged")
    assert "cannot be used" in cli("model", "promote", "default", "--state-dir", tmp_path).stderr
    assert name_in_use(state) == "default"
    promotion.roll_back(state)
    assert name_in_use(state) == "good"
