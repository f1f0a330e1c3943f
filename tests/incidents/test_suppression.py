from types import SimpleNamespace

import pytest

from ids_daemon.addresses import AddressSet
from ids_daemon.config import load_config
from ids_daemon.engine import Engine
from ids_daemon.errors import UserError
from ids_daemon.incidents.suppression import Suppressor
from ids_daemon.model.site import FALSE, Scope
from ids_daemon.store.traffic_sample import TrafficSampler
from tests import attacks
from tests.attacks import default_model
from tests.inventory.network import DESK, NAS, OUTSIDE, advertisement, batches, look_up, routed, timed, visit


@pytest.fixture
def allowing(tmp_path):
    def engine(entry):
        (tmp_path / "allow.yaml").write_text(f"detection: {{allow: [{{{entry}, reason: known}}]}}")
        return Engine(default_model(), load_config(tmp_path / "allow.yaml"))

    return engine


def alerts(engine, frames, batch=1_024):
    return [report for report in engine.run(batches(frames, batch)) if report.status == "opened"]


def scan(src=DESK, dst=OUTSIDE, start=1):
    return routed(attacks.scan(src=src, dst=dst), start)


@pytest.mark.parametrize(
    ("name", "silenced"),
    [
        ("example.org", True),
        ("A.b.Example.org", True),
        ("xn--bcher-kva.example", True),
        ("badexample.org", False),
        ("example.org.evil.test", False),
        ("org", False),
    ],
)
@pytest.mark.parametrize("batch", [3, 16_384])
def test_a_domain_covers_its_subdomains(allowing, name, silenced, batch):
    for naming in (look_up(name, OUTSIDE, DESK), visit(name)):
        engine = allowing("domain: [Example.org., bücher.example]")
        assert bool(alerts(engine, timed(naming) + scan(), batch)) != silenced


@pytest.mark.parametrize("attacker", [DESK, OUTSIDE])
def test_no_name_excuses_an_attack_on_a_home_host(allowing, attacker):
    naming = timed([*look_up("example.org", NAS, attacker), *visit("example.org", attacker, NAS)])
    assert alerts(allowing("domain: example.org"), naming + scan(attacker, NAS))


def test_only_the_senders_own_earlier_look_up_counts(allowing):
    assert alerts(allowing("domain: example.org"), timed(look_up("example.org", OUTSIDE, NAS)) + scan())
    assert alerts(allowing("domain: example.org"), scan() + timed(look_up("example.org", OUTSIDE, DESK), 20))


def test_a_flows_own_server_name_comes_before_what_was_last_looked_up(allowing):
    def flood(name):
        frames = [frame for port in range(1_024, 2_524) for frame in visit(name, port=port)]
        answer = look_up("example.org", OUTSIDE, DESK)
        return timed([*frames, *answer], gap=0.00002) + timed(answer, 10)

    assert alerts(allowing("domain: example.org"), flood("other.test"))
    assert not alerts(allowing("domain: other.test"), flood("other.test"))


@pytest.mark.parametrize(
    ("entry", "silenced"),
    [
        (f"attacker: [10.9.9.9, {DESK}], class: [flood, slow-dos], port: [443, 80]", True),
        (f"victim: [10.9.9.9, {NAS}]", True),
        (f"attacker: {DESK}, port: 80, class: slow-dos", True),
        (f"attacker: {DESK}, port: [22, 443]", False),
        (f"attacker: {DESK}, class: [flood, scan]", False),
        ("attacker: [10.9.9.9, 10.9.9.8]", False),
    ],
)
def test_any_value_of_a_list_will_do(allowing, entry, silenced):
    assert bool(alerts(allowing(entry), attacks.in_order(attacks.slowloris()))) != silenced


@pytest.mark.parametrize(
    "entry",
    [
        "attacker: []",
        f"victim: {NAS}, port: []",
        "domain: ''",
        "domain: '*'",
        "domain: 10.0.0.1",
        "domain: 'http://a.b'",
    ],
)
def test_an_entry_that_would_cover_anything_or_nothing_is_refused(allowing, entry):
    with pytest.raises(UserError, match=r"line 1: detection\.allow"):
        allowing(entry)


@pytest.mark.parametrize("batch", [3, 16_384])
@pytest.mark.parametrize(("advertised_at", "silenced"), [(0, True), (20, False)])
def test_a_verdicts_direction_follows_advertised_prefixes(batch, advertised_at, silenced):
    source, engine = "2001:db8:1::66", Engine(default_model())
    scope = Scope(AddressSet.from_texts([source]), None, None, None, "internal")
    site = SimpleNamespace(floors={}, verdicts=[SimpleNamespace(said=FALSE, label="scan", covered=scope, peak_row={})])
    setup = engine.detectors.setup._replace(model=SimpleNamespace(parts=SimpleNamespace(site=site)))
    engine.suppressor = Suppressor(SimpleNamespace(setup=setup, classes=engine.detectors.classes), engine.inventory)
    frames = timed([advertisement("2001:db8:1::")], advertised_at) + scan(source, "2001:db8:1::10")
    assert bool(alerts(engine, sorted(frames), batch)) != silenced


def test_the_traffic_sample_knows_advertised_prefixes():
    periods, engine = [], Engine(default_model())
    sampler = TrafficSampler(periods.append)
    engine.observers.append(lambda observed: sampler.add_rows(engine, observed))
    alerts(engine, [advertisement("2001:db8:1::"), *visit(client="2001:db8:1::66", server="2001:db8:2::1")])
    sampler.end_period()
    assert periods[0].at_home[periods[0].endpoints["port"] == 443].tolist()[0] == [True, False]
