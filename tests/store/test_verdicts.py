import pytest

from ids_daemon.errors import UserError
from ids_daemon.store.state import StateDirectory
from ids_daemon.store.verdicts import read_verdicts, save_verdict, verdict_on
from tests.samples import notice


@pytest.mark.parametrize(("good", "bad"), [("{", "["), ("192.0.2.1", "192.0.2"), ("192.0.2.1", "")])
def test_a_damaged_verdict_is_named_before_it_reaches_a_model(tmp_path, good, bad):
    state, verdict = StateDirectory(tmp_path), verdict_on(notice().incident, "false")
    save_verdict(state, verdict)
    assert read_verdicts(state) == [verdict]
    (path,) = state.verdicts.iterdir()
    path.write_text(path.read_text().replace(good, bad))
    with pytest.raises(UserError, match=f"{path.name} is damaged"):
        read_verdicts(state)
