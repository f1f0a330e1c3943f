"""`ids-daemon simulate`."""

import difflib
import logging
import math
import shlex
import sys
from typing import TYPE_CHECKING

import click

from ids_daemon.text import counted, duration, printable

if TYPE_CHECKING:
    import numpy as np

    from ids_daemon.simulation import Scenario

log = logging.getLogger(__name__)

_SAMPLE = "sample"
_DEFAULT_SECONDS, _MOST_SECONDS = 600, 86_400


def _classes_by_kind() -> dict[str, str]:
    from ids_daemon.simulation import ATTACKS, ORDINARY

    attacks = {kind: attack.label for kind, attack in ATTACKS.items()}
    return {_SAMPLE: "scan, flood", **attacks, **dict.fromkeys(ORDINARY, "normal")}


def _list_kinds(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        classes = _classes_by_kind()
        width = max(map(len, classes))
        click.echo("\n".join(f"{kind:<{width}}  {label}" for kind, label in classes.items()))
        context.exit()


@click.command(
    short_help="Write a generated capture of an attack or of ordinary traffic.",
    epilog="Example: ids-daemon simulate syn-flood flood.pcap",
)
@click.argument("kind")
@click.argument("output", metavar="FILE")
@click.option(
    "--list",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list_kinds,
    help="List the kinds with their class, and exit.",
)
@click.option(
    "--seed", type=click.IntRange(0), default=0, metavar="N", help="Another seed gives other hosts, rates and sizes."
)
@click.option(
    "--seconds",
    type=click.FloatRange(1, _MOST_SECONDS),
    metavar="S",
    help=f"The length of ordinary traffic; {_DEFAULT_SECONDS} by default.",
)
def simulate(kind: str, output: str, seed: int, seconds: float | None) -> None:
    """Write generated traffic of one KIND as a pcap file. - is standard output.

    An attack comes mixed into ordinary traffic. To test that its alert reaches you, run `ids-daemon replay FILE -c
    CONFIG --notify`.

    The capture has forged source addresses. Never send it onto a network.
    """
    if seconds is not None and math.isnan(seconds):  # FloatRange lets it through.
        raise click.BadParameter("nan is not a number of seconds", param_hint="--seconds")
    if output == "-" and sys.stdout.isatty():
        raise click.UsageError("a capture cannot be shown on a terminal; name a file, or pipe it to `replay -`")
    from ids_daemon.files import whole_output
    from ids_daemon.simulation import write_pcap

    scenario = _generate(kind, seed, seconds)
    with whole_output(output) as stream:
        write_pcap(stream, scenario)
    _report(scenario, output)


def _generate(kind: str, seed: int, seconds: float | None) -> "Scenario":
    from ids_daemon.simulation import ORDINARY, attack_in_traffic, demo, ordinary

    if kind not in (kinds := _classes_by_kind()):
        nearest = "".join(f"did you mean {name}? " for name in difflib.get_close_matches(kind.lower(), kinds, 1))
        raise click.UsageError(f"there is no kind {printable(kind)}; {nearest}`simulate --list` shows them all")
    if kind in ORDINARY:
        return ordinary(kind, seed, seconds or _DEFAULT_SECONDS)
    if seconds:
        log.warning("--seconds is ignored: it applies only to ordinary traffic, and %s has its own length", kind)
    if kind != _SAMPLE:
        return attack_in_traffic(kind, seed)
    if seed:
        log.warning("--seed is ignored: %s is always the capture that `replay --sample` reads", kind)
    return demo()


def _report(scenario: "Scenario", output: str) -> None:
    packets, place = counted(scenario.packets.size, "packet"), "standard output" if output == "-" else output
    log.info("wrote %s over %s to %s", packets, duration(scenario.seconds), place)
    for attack in scenario.attacks:
        log.info(
            "%s (class %s) from %s to %s", attack.kind, attack.label, *map(_hosts, (attack.attackers, attack.victims))
        )
    replay = f"ids-daemon replay {shlex.quote(output)}"
    if scenario.attacks:
        log.info("`%s` shows its incidents; add `-c CONFIG --notify` to send the alerts too", replay)
    else:
        log.info("it holds no attack; `%s` shows whether it raises a false alert", replay)
    log.info("its source addresses are forged, so never send it onto a network")


def _hosts(addresses: "np.ndarray") -> str:
    from ids_daemon.addresses import address_of

    others = f" and {counted(len(addresses) - 1, 'other')}" if len(addresses) > 1 else ""
    return f"{address_of(addresses[0])}{others}"
