"""`ids-daemon learn`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ids_daemon.cli.model_changes import ACTIVE
from ids_daemon.cli.options import separate_option, state_of, state_options
from ids_daemon.errors import UserError
from ids_daemon.progress import progress_bar
from ids_daemon.text import counted, duration

if TYPE_CHECKING:
    from ids_daemon.training.site.learn import Learned

log = logging.getLogger(__name__)

_MOST_LISTED = 20


@click.command(short_help="Adapt a model to your network.", epilog="Example: sudo ids-daemon learn -o site.model")
@click.argument("names", metavar="[CAPTURE...]", nargs=-1)
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@click.option("--model", "model_name", metavar="M", help="The model to adapt.  [default: default]")
@click.option(
    "--budget",
    type=click.FloatRange(0),
    metavar="N",
    help="How many false anomalies a day you accept.  [default: as before, or 1]",
)
@click.option("--fresh", is_flag=True, help="Forget what was learned before. Verdicts stay.")
@separate_option
@state_options
def command(
    names: tuple[str, ...],
    output: str,
    model_name: str | None,
    budget: float | None,
    fresh: bool,
    separate: bool,
    config_path: Path | None,
    state_dir: str | None,
) -> None:
    """Adapt a model to your network, from captures or else from the daemon's sample of the last week.

    The daemon's verdicts and what its model has learned are used too. With captures, that needs --state-dir or -c.
    """
    from ids_daemon.app.verdicts import narrowed
    from ids_daemon.files import whole_output
    from ids_daemon.model.file import load_model, model_bytes, shipped_models
    from ids_daemon.model.site import MAX_BUDGET
    from ids_daemon.sources.captures import Captures
    from ids_daemon.store.traffic_sample import read_periods
    from ids_daemon.store.verdicts import read_verdicts
    from ids_daemon.training.site.learn import learn, require_sensor_model, starting_point
    from ids_daemon.training.site.ordinary import sample_captures

    if not (budget or 0) <= MAX_BUDGET:
        raise click.BadParameter(f"give a number up to {MAX_BUDGET:,}", param_hint="--budget")
    config, state = state_of(config_path, state_dir)
    kept_by_daemon = state.active_model.resolve(), state.previous_model.resolve()
    if output in (ACTIVE, *shipped_models()) or Path(output).resolve() in kept_by_daemon:
        raise UserError(f"{output} stands for a model in use; write another file, then run `ids-daemon model promote`")
    captures, name = (
        Captures.named(names, config, separate=separate),
        str(state.model(config)) if model_name == ACTIVE else model_name or "default",
    )
    captures.protect_from(output)
    base, verdicts, active = load_model(name), [], None
    require_sensor_model(base)
    if state_dir or config_path or not names:
        state.require()
        verdicts, active = read_verdicts(state), load_model(state.active_model) if state.active_model.exists() else None
    earlier = base.parts.site or (active.parts.site if active else None)
    follows = name if name in shipped_models() else base.parts.site.follows if base.parts.site else None
    base = starting_point(base, earlier, fresh)
    if state_dir or config_path or not names:
        verdicts = narrowed(state, [*(earlier.verdicts if earlier else ()), *verdicts])
    with whole_output(output) as stream:
        with captures.progress():
            periods = sample_captures(base.with_site(None), config, captures) if names else None
        captures.fail_if_damaged()
        budget = budget if budget is not None else earlier.budget if earlier and earlier.threshold else 1.0
        with progress_bar("Learning"):
            learned = learn(base, read_periods(state.sample) if periods is None else periods, verdicts, budget, follows)
        stream.write(model_bytes(learned.model))
    _report(learned)
    log.info("wrote %s to %s; `ids-daemon model compare` shows what it changes", learned.model.identity, output)


def _report(learned: "Learned") -> None:
    site, watched = learned.model.parts.site, duration(learned.days * 86_400)
    if learned.enough:
        log.info("learned from %s in %s of traffic", counted(learned.flows, "flow"), watched)
        if learned.days < 1:
            log.warning("that is less than a day, so the margins are wider; learn again after a week")
    else:
        log.warning("%s are too few to learn from, so what is normal stays as it was", counted(learned.flows, "flow"))
    if learned.flagged_flows or learned.left_out:
        flows, incidents = counted(learned.flagged_flows, "flagged flow"), counted(len(learned.left_out), "incident")
        log.info("left out %s, and the traffic around %s", flows, incidents)
    for incident in sorted(learned.left_out, key=lambda incident: (incident.severity, -incident.flows))[:_MOST_LISTED]:
        log.info(
            "  %s from %s to %s: %s", incident.label, incident.flow.src_ip, incident.flow.dest_ip, incident.explanation
        )
    if site and site.verdicts:
        log.info("the model follows %s", counted(len(site.verdicts), "verdict"))
