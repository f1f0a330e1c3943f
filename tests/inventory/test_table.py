import numba
import numpy as np

from ids_daemon.decode.records import SECOND
from ids_daemon.inventory.table import CLAIMED, find, new_table, remove_unused, touch


@numba.njit
def add(table, keys):
    for second in range(len(keys)):
        touch(table, keys[second], second * SECOND, CLAIMED)


def test_every_key_is_found_while_the_index_grows_and_after_it_shrinks():
    table, keys = new_table(10_000), np.arange(1, 5_001, dtype=np.uint64)

    def found():
        with np.errstate(over="ignore"):
            return [key for key in keys if find(table, key) >= 0]

    add(table, keys)
    assert found() == list(keys)
    remove_unused(table, np.empty((0, 0), np.uint8), 4_900)
    assert found() == list(keys[4_900:])
    table.fill(table.entries[: table.used].copy())
    assert found() == list(keys[4_900:]) and table.state[0]["cells"] < 5_000
