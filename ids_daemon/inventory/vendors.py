"""Who made a network card, from the copy of Wireshark's table that Scapy packages."""

from functools import cache

_PREFIX_DIGITS = (9, 7, 6)  # The IEEE assigns blocks by 36, 28 and 24 bits.


def vendor_of(mac: str) -> str | None:
    digits, vendors = mac.replace(":", ""), _vendors()
    return next((vendors[digits[:count]] for count in _PREFIX_DIGITS if digits[:count] in vendors), None)


@cache
def _vendors() -> dict[str, str]:
    from scapy.libs.manuf import DATA  # Slow to import. Scapy's own reader would write a pickle to the user's cache.

    vendors = {}
    for line in DATA.splitlines():
        if line.strip() and not line.startswith("#"):
            block, *names = (field.strip() for field in line.split("\t"))
            prefix, _, bits = block.partition("/")
            vendors[prefix.replace(":", "").lower()[: int(bits or 24) // 4]] = names[-1]
    return vendors
