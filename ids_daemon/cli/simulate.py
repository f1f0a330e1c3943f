"""`ids-daemon simulate`."""

import logging
import shlex
import sys
from typing import TYPE_CHECKING

import click

from ids_daemon.app.times import past_time
from ids_daemon.cli.options import NumberRange
from ids_daemon.text import counted, duration, printable

if TYPE_CHECKING:
    import numpy as np

    from ids_daemon.simulation import Scenario

log = logging.getLogger(__name__)

_SAMPLE, _OFFICE_WEEK, _EVENTFUL_DAY = "sample", "office-week", "eventful-day"
_DEFAULT_SECONDS, _MOST_SECONDS = 600, 86_400
_EARLIEST_START, _LATEST_START = past_time("2024-01-01"), past_time("2100-01-01")


def _classes_by_kind() -> dict[str, str]:
    from ids_daemon.simulation import ATTACKS, ORDINARY
    from ids_daemon.simulation.compromise import COMPROMISES

    attacks = {kind: attack.label for kinds in (ATTACKS, COMPROMISES) for kind, attack in kinds.items()}
    normal = dict.fromkeys([*ORDINARY, _OFFICE_WEEK], "normal")
    return {_SAMPLE: "scan, flood", _EVENTFUL_DAY: "every class", **attacks, **normal}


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
    type=NumberRange(1, _MOST_SECONDS),
    metavar="S",
    help=f"The length of ordinary traffic; {_DEFAULT_SECONDS} by default.",
)
@click.option("--start", type=past_time, metavar="TIME", help="When it begins, such as 24h ago. [default: 2023-11-14]")
def simulate(kind: str, output: str, seed: int, seconds: float | None, start: int | None) -> None:
    """Write generated traffic of one KIND as a pcap file. - is standard output.

    Scans, floods, slow attacks and guessing come mixed into ordinary traffic. To test that an alert reaches you, run
    `ids-daemon replay FILE -c CONFIG --notify`.

    The capture has forged source addresses. Never send it onto a network.
    """
    if start is not None and not _EARLIEST_START <= start < _LATEST_START:
        raise click.BadParameter("give a time from 2024 to 2099", param_hint="--start")
    if output == "-" and sys.stdout.isatty():
        raise click.UsageError("a capture cannot be shown on a terminal; name a file, or pipe it to `replay -`")
    from ids_daemon.files import whole_output
    from ids_daemon.simulation import EPOCH, shifted, write_pcap

    scenario = _generate(kind, seed, seconds)
    with whole_output(output) as stream:
        write_pcap(stream, scenario if start is None else shifted(scenario, start // 1_000_000 - EPOCH))
    _report(scenario, output)


def _generate(kind: str, seed: int, seconds: float | None) -> "Scenario":
    from ids_daemon.app.wording import did_you_mean
    from ids_daemon.simulation import ORDINARY, attack_in_traffic, demo, ordinary
    from ids_daemon.simulation.compromise import COMPROMISES, compromise
    from ids_daemon.simulation.eventful_day import eventful_day
    from ids_daemon.simulation.office import office_days

    if kind not in (kinds := _classes_by_kind()):
        nearest = did_you_mean(kind, kinds)
        raise click.UsageError(f"there is no kind {printable(kind)}; {nearest}`simulate --list` shows them all")
    if kind in ORDINARY:
        return ordinary(kind, seed, seconds or _DEFAULT_SECONDS)
    if seconds:
        log.warning("--seconds is ignored: %s has its own length", kind)
    if kind in COMPROMISES:
        return compromise(kind, seed)
    if kind == _OFFICE_WEEK:
        return office_days(seed, range(7))
    if kind == _EVENTFUL_DAY:
        return eventful_day(seed)
    if kind != _SAMPLE:
        return attack_in_traffic(kind, seed)
    if seed:
        log.warning("--seed is ignored: %s is always the capture that `replay --sample` reads", kind)
    return demo()


def _report(scenario: "Scenario", output: str) -> None:
    packets = counted(scenario.packets.size + len(scenario.frames), "packet")
    place = "standard output" if output == "-" else output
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
