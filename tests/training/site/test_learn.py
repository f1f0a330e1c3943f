from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from msgspec.structs import replace as changed

from ids_daemon.config import Config
from ids_daemon.detect.settings import DetectionSettings
from ids_daemon.engine import Engine
from ids_daemon.errors import UserError
from ids_daemon.model.file import load_model, model_bytes, save_model
from ids_daemon.output.sample_folder import read_periods, save_period
from ids_daemon.output.traffic_sample import HOUR, TrafficSampler
from ids_daemon.service.verdicts import verdict_on
from ids_daemon.training.captures.labelled import from_scenario
from ids_daemon.training.scenarios import attack, merge, office, ordinary, shifted
from ids_daemon.training.site.learn import learn, starting_point
from ids_daemon.training.site.ordinary import all_rows, sample_captures
from tests import attacks
from tests.attacks import default_model, incidents

UPLOAD, NEW_SERVICE = office.bulk_upload(1, 0, 2e7), office.new_service(1, 0)


def sampled(*scenarios):
    return sample_captures(default_model(), Config(), [from_scenario(merge(*scenarios)).read()])


@cache
def three_days():
    return sampled(office.office_days(1, range(3)))


@cache
def office_model():
    return learn(default_model(), three_days(), [], 1).model


def closed(model, scenario, **detection):
    engine = Engine(model, detection=DetectionSettings(**detection))
    return [incident for incident in engine.run(from_scenario(scenario).read()) if incident.status == "closed"]


def test_the_next_day_and_its_backup_are_quiet_and_familiar():
    engine = Engine(office_model())
    assert not list(engine.run(from_scenario(office.office_day(1, 3)).read()))
    assert engine.detector.judge.familiarity["unfamiliar"] < 0.05 * engine.detector.judge.familiarity["familiar"]


def test_another_network_counts_as_drift():
    engine = Engine(office_model())
    list(engine.run(from_scenario(ordinary("database-pool", 1, 60, 500, 20_000)).read()))
    assert engine.detector.judge.familiarity["unfamiliar"] > engine.detector.judge.familiarity["familiar"]


def test_a_quiet_devices_upload_is_an_anomaly_that_names_the_value_and_its_range():
    assert not closed(default_model(), UPLOAD)
    (found,) = closed(office_model(), UPLOAD)
    assert (found.label, found.flow.src_ip, found.unusual[0].feature) == ("anomaly", office.THERMOSTAT, "sent_bytes")
    assert found.unusual[0].value > 100 * found.unusual[0].normal_up_to
    assert "(normal: up to 100,000)" in found.explanation
    assert not closed(office_model(), UPLOAD, sensitivity={"anomaly": "off"})


def test_a_new_port_is_an_anomaly():
    (found,) = closed(office_model(), NEW_SERVICE)
    assert found.flow.dest_ip == office.THERMOSTAT
    assert "port 4444 was never served" in found.explanation


@pytest.mark.parametrize("make", [attacks.scan, attacks.forged_flood, attacks.slowloris, attacks.guessing])
def test_a_known_attack_is_not_also_an_anomaly(make):
    assert [i.label for i in incidents(make(), model=office_model())] == [i.label for i in incidents(make())]


def test_attacks_during_learning_are_left_out_and_named():
    hidden = [shifted(attack(kind, 3), office.DAY) for kind in ("syn-scan", "syn-flood")]
    learned = learn(default_model(), sampled(office.office_days(1, range(3)), *hidden), [], 1)
    assert sorted(incident.label for incident in learned.left_out) == ["flood", "scan"]
    for with_attacks, without in zip(learned.model.parts.site.views, office_model().parts.site.views, strict=True):
        assert (with_attacks.ceilings.max(axis=0) <= without.ceilings.max(axis=0) + 0.5).all()


def test_less_than_a_day_widens_the_margin_and_a_budget_narrows_it():
    short = learn(default_model(), sampled(ordinary("iot-polling", 1, 3_000), office.office_day(1, 0))[:60], [], 1)
    assert short.days < 1
    assert short.model.parts.site.threshold >= 4.5
    periods = sampled(office.office_days(1, range(3)), shifted(UPLOAD, 2.5 * office.DAY))
    strict, lenient = (learn(default_model(), periods, [], budget).model.parts.site.threshold for budget in (0, 5))
    assert strict > lenient + 1


def test_too_little_traffic_is_refused():
    with pytest.raises(UserError, match="learning needs 1,000"):
        learn(default_model(), sampled(NEW_SERVICE), [], 1)


def test_a_false_verdict_silences_that_host_at_about_that_size_only():
    verdict = verdict_on(incidents(attacks.scan(100))[0], "false")
    model = learn(default_model(), [], [verdict], 1).model
    assert not incidents(attacks.scan(150), model=model)
    assert incidents(attacks.scan(100, src="10.0.0.67"), model=model)
    assert incidents(attacks.scan(100, dst="10.0.0.11"), model=model)
    assert incidents(attacks.scan(3_000), model=model)
    assert incidents(attacks.guessing(), model=model)
    assert incidents(attacks.scan(100), model=learn(model, [], [changed(verdict, said="true")], 1).model)


def test_a_class_name_renames_what_is_alike():
    verdict = verdict_on(closed(office_model(), UPLOAD)[0], "exfiltration")
    model = learn(office_model(), [], [verdict], 1).model
    assert [incident.label for incident in closed(model, office.bulk_upload(2, 0, 3e7))] == ["exfiltration"]
    assert [incident.label for incident in closed(model, NEW_SERVICE)] == ["anomaly"]


def test_learning_again_keeps_what_was_normal_unless_fresh():
    with_upload = sampled(office.office_days(1, range(3)), shifted(UPLOAD, office.DAY))
    earlier = learn(default_model(), with_upload, [], 5).model
    for fresh in (False, True):
        again = learn(starting_point(default_model(), earlier.parts.site, fresh), three_days(), [], 1).model
        assert bool(closed(again, UPLOAD)) == fresh


def test_site_knowledge_survives_the_file_and_is_checked(tmp_path):
    save_model(office_model(), tmp_path / "site.model")
    assert closed(load_model(tmp_path / "site.model"), UPLOAD) == closed(office_model(), UPLOAD)
    site = office_model().parts.site
    short = changed(site.views[0], ceilings=site.views[0].ceilings[1:])
    with pytest.raises(UserError, match="wrong shape"):
        model_bytes(default_model().with_site(changed(site, views=(short, site.views[1]))))


def test_a_crowd_does_not_push_a_rare_host_out_of_a_full_sample():
    periods, engine = [], Engine(default_model())
    sampler = TrafficSampler(periods.append, 100)
    engine.observers.append(lambda rows: sampler.add_rows(rows, engine.detector))
    crowd = ordinary("public-udp-server", 2, 40, 60_000)
    list(engine.run(from_scenario(merge(crowd, replace(NEW_SERVICE, packets=NEW_SERVICE.packets[:40]))).read()))
    sampler.end_period()
    assert max(len(period.values) for period in periods) == 100
    assert 4444 in all_rows(periods).parties["port"]


def test_the_sample_on_disk_holds_a_week_and_survives_a_damaged_file(tmp_path, caplog):
    period = three_days()[0]
    for hour in range(200):
        save_period(tmp_path, period._replace(start=hour * HOUR, end=(hour + 1) * HOUR))
    max(tmp_path.iterdir()).write_bytes(b"PK\x03\x04 cut short")
    kept = read_periods(tmp_path)
    assert 168 <= len(kept) <= 170
    assert np.array_equal(kept[0].values, period.values)
    assert np.array_equal(kept[0].parties, period.parties)
    assert "is damaged" in caplog.text
