import pytest

from ids_daemon.sources.interfaces import home_around


@pytest.mark.parametrize(
    ("address", "netmask", "home"),
    [
        ("2001:db8:1::7", "ffff:ffff:ffff:ffff::", "2001:db8:1::/64"),
        ("2001:db8:1::7", "ffff:ffff::", "2001:db8:1::7/128"),
        ("198.18.1.1", "255.255.254.0", "198.18.0.0/23"),
        ("198.18.1.1", "255.0.0.0", "198.18.1.1/32"),
        ("11.2.3.4", "255.255.255.0", "11.2.3.4/32"),
        ("11.2.3.4", None, "11.2.3.4/32"),
    ],
)
def test_a_subnet_is_home_unless_strangers_may_share_it(address, netmask, home):
    assert home_around(address, netmask) == home
