import threading

from ids_daemon.daemon import outputs
from ids_daemon.daemon.outputs import SampleWriter
from tests.samples import notice


def end_periods(keeper, count):
    for number in range(count):
        keeper.sampler.add_incidents([notice(number).incident])
        keeper.sampler.end_period()


def test_periods_do_not_pile_up_behind_a_disk_that_hangs(tmp_path, monkeypatch):
    released, keeper = threading.Event(), SampleWriter(tmp_path)
    monkeypatch.setattr(outputs, "save_period", lambda folder, period: released.wait())
    end_periods(keeper, 5)
    released.set()
    keeper.close()
    assert keeper.lost_periods == 4


def test_a_period_that_cannot_be_written_is_counted_and_logged(tmp_path, caplog):
    keeper = SampleWriter(tmp_path / "missing" / "sample")
    end_periods(keeper, 1)
    keeper.close()
    assert keeper.lost_periods == 1
    assert "cannot keep the traffic sample" in caplog.text
