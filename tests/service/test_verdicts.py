import pytest

from ids_daemon.errors import UserError
from ids_daemon.service.state import StateDirectory
from ids_daemon.service.verdicts import read_verdicts, save_verdict, verdict_on
from tests.samples import notice


def test_a_verdict_is_tied_to_the_hosts_and_port_that_can_be_named():
    scan, flood = (verdict_on(notice(**facts).incident, "false") for facts in ({}, {"sources": 900, "ports": 1}))
    assert (scan.attackers, scan.victim, scan.port) == (["192.0.2.1"], "198.51.100.2", None)
    assert (flood.attackers, flood.victim, flood.port) == ([], "198.51.100.2", 80)
    assert verdict_on(notice(victims=40).incident, "false").victim is None


@pytest.mark.parametrize(("good", "bad"), [("{", "["), ("192.0.2.1", "192.0.2"), ("192.0.2.1", "")])
def test_a_damaged_verdict_is_named_before_it_reaches_a_model(tmp_path, good, bad):
    state, verdict = StateDirectory(tmp_path), verdict_on(notice().incident, "false")
    save_verdict(state, verdict)
    assert read_verdicts(state) == [verdict]
    (path,) = state.verdicts.iterdir()
    path.write_text(path.read_text().replace(good, bad))
    with pytest.raises(UserError, match=f"{path.name} is damaged"):
        read_verdicts(state)
