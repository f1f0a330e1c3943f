"""`ids-daemon model compare`, `promote` and `rollback`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ids_daemon.cli.options import json_flag, print_json, separate_option, state_of, state_options
from ids_daemon.errors import UserError
from ids_daemon.progress import progress_bar
from ids_daemon.text import counted, printable

if TYPE_CHECKING:
    from ids_daemon.config import Config
    from ids_daemon.model.file import Model
    from ids_daemon.store.state import StateDirectory

log = logging.getLogger(__name__)

ACTIVE = "active"


@click.command(epilog="Example: sudo ids-daemon model compare active site.model")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@click.argument("names", metavar="[CAPTURE...]", nargs=-1)
@separate_option
@state_options
@json_flag
def compare(
    first: str,
    second: str,
    names: tuple[str, ...],
    separate: bool,
    config_path: Path | None,
    state_dir: str | None,
    as_json: bool,
) -> None:
    """Show the incidents that B gains and loses against A, on captures or else on the daemon's sample.

    Both also face built-in attacks. `active` names the daemon's model.
    """
    from ids_daemon.sources.captures import Captures
    from ids_daemon.store.traffic_sample import read_periods
    from ids_daemon.training.site import compare as comparing

    if "-" in names:
        raise click.UsageError("each capture is read twice, so it cannot be standard input")
    config, state = state_of(config_path, state_dir)
    models, captures = (
        [named_model(name, state, config) for name in (first, second)],
        Captures.named(names, config, separate=separate),
    )
    periods = [] if names else read_periods(state.sample)
    if names:
        with progress_bar("Replaying"):
            raised = [comparing.raised_in_captures(model, config, captures) for model in models]
    elif periods:
        raised = [comparing.raised_in_sample(model, config, periods) for model in models]
    else:
        log.warning(
            "%s holds no traffic sample and no capture is named, so only the built-in attacks count", state.path
        )
        raised = [[], []]
    with progress_bar("Trying the built-in attacks"):
        before, after = map(comparing.built_in_attacks_found, models)
    result = {
        "models": [model.identity for model in models],
        **comparing.difference(*raised)._asdict(),
        "built_in_attacks": {
            label: {"attacks": total, "found": [found, after[label][0]]} for label, (found, total) in before.items()
        },
        "lost_classes": comparing.lost_classes(before, after),
    }
    if as_json:
        print_json(result)
    else:
        click.echo("\n".join(map(printable, _lines(result))))
    captures.fail_if_damaged()


@click.command(epilog="Example: sudo ids-daemon model promote site.model")
@click.argument("name", metavar="MODEL")
@click.option("--force", is_flag=True, help="Even if it has lost a class of attack.")
@state_options
def promote(name: str, force: bool, config_path: Path | None, state_dir: str | None) -> None:
    """Make a model the daemon's, without losing a packet or a flow."""
    from ids_daemon.app import promotion
    from ids_daemon.engine import Engine
    from ids_daemon.model.file import load_model
    from ids_daemon.training.site.compare import built_in_attacks_found, lost_classes

    config, state = _unpinned(config_path, state_dir)
    candidate = load_model(name)
    Engine(candidate, config)  # Refuses what the daemon would refuse.
    if not force:
        try:
            current = promotion.model_in_use(state, config)
        except UserError:
            log.warning("the active model cannot be used, so the candidate is checked against default")
            current = load_model("default")
        if lost := lost_classes(built_in_attacks_found(current), built_in_attacks_found(candidate)):
            missed = f"{candidate.identity} misses {' and '.join(lost)} attacks that {current.identity} finds"
            raise UserError(f"{missed}; see `ids-daemon model compare {ACTIVE} {name}`, or add --force")
    promotion.promote(state, None if name == "default" else candidate)
    _apply(state, config)


@click.command(epilog="Example: sudo ids-daemon model rollback")
@state_options
def rollback(config_path: Path | None, state_dir: str | None) -> None:
    """Undo the latest promotion."""
    from ids_daemon.app.promotion import roll_back

    config, state = _unpinned(config_path, state_dir)
    state.require()
    roll_back(state)
    _apply(state, config)


def named_model(name: str, state: "StateDirectory", config: "Config") -> "Model":
    from ids_daemon.app.promotion import model_in_use
    from ids_daemon.model.file import load_model

    return model_in_use(state, config) if name == ACTIVE else load_model(name)


def _unpinned(config_path: Path | None, state_dir: str | None) -> tuple["Config", "StateDirectory"]:
    config, state = state_of(config_path, state_dir)
    if config.model:
        raise UserError(f"the config sets model to {config.model}, which comes first; set it to null")
    return config, state


def _apply(state: "StateDirectory", config: "Config") -> None:
    from ids_daemon.app.promotion import model_in_use, tell_daemon

    model = model_in_use(state, config)
    when = "now runs" if tell_daemon(state, model) else "is not running; at its next start it runs"
    log.info("the daemon %s %s", when, model.identity)


def _lines(result: dict[str, Any]) -> list[str]:
    lines = ["A: {}    B: {}".format(*result["models"]), ""]
    for change in ("gained", "lost"):
        for raised in result[change]:
            lines += [
                f"{change:<8}{raised.label} from {raised.src_ip} to {raised.dest_ip} ({raised.where})",
                f"{'':8}{raised.why}",
            ]
    lines.append(
        f"B gains {counted(len(result['gained']), 'incident')}, loses {len(result['lost']):,} "
        f"and keeps {result['unchanged']:,}."
    )
    lines += ["", f"{'built-in attacks':<18}{'of':>4}{'A finds':>9}{'B finds':>9}"]
    for label, figures in result["built_in_attacks"].items():
        note = "  lost" if label in result["lost_classes"] else ""
        lines.append(f"{label:<18}{figures['attacks']:>4}{figures['found'][0]:>9}{figures['found'][1]:>9}{note}")
    return lines
