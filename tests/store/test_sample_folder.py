from unittest.mock import Mock

import numpy as np
import pytest

from ids_daemon.features.endpoints import ENDPOINTS
from ids_daemon.store.sample_folder import HOUR, Period, read_periods, save_period
from tests.samples import notice


def period_at(hour):
    values, endpoints = np.arange(6, dtype=np.float32).reshape(3, 2), np.ones(3, ENDPOINTS)
    at_home = np.ones((3, 2), bool)
    return Period(hour * HOUR, (hour + 1) * HOUR, 9, 1, ["a", "b"], values, endpoints, at_home, [notice().incident])


def test_it_holds_the_latest_week_whatever_else_lies_in_the_folder(tmp_path):
    (tmp_path / "1-2 (copy).npz").touch()
    for hour in range(175):
        save_period(tmp_path, period_at(hour))
    kept = read_periods(tmp_path)
    assert 168 <= len(kept) <= 170
    assert all(np.array_equal(read, saved) for read, saved in zip(kept[-1], period_at(174), strict=True))


def test_a_file_that_is_damaged_anywhere_is_left_out_with_a_warning(tmp_path, caplog):
    save_period(tmp_path, period_at(0))
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    for place in range(0, len(whole), 7):
        caplog.clear()
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x61]) + whole[place + 1 :])
        assert len(read_periods(tmp_path)) == ("is damaged" not in caplog.text)


@pytest.mark.parametrize("error", [MemoryError, TypeError])
def test_a_fault_of_ours_is_not_called_damage(tmp_path, monkeypatch, error):
    save_period(tmp_path, period_at(0))
    monkeypatch.setattr(np, "load", Mock(side_effect=error))
    with pytest.raises(error):
        read_periods(tmp_path)
