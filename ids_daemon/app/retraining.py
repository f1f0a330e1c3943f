"""The retraining loop: learn a site, compare two models, promote one, and roll back."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ids_daemon.app import promotion
from ids_daemon.app.early_verdicts import narrowed
from ids_daemon.app.promotion import ACTIVE, daemon_takes_records, named_model
from ids_daemon.app.replay import passed_over
from ids_daemon.config import Config
from ids_daemon.engine import Engine
from ids_daemon.errors import UsageError, UserError
from ids_daemon.features.extractor import RECORDS
from ids_daemon.files import whole_output
from ids_daemon.model.file import Model, load_model, model_bytes, model_for_input, shipped_models
from ids_daemon.model.site import MAX_BUDGET
from ids_daemon.progress import progress_bar
from ids_daemon.sources.captures import Captures
from ids_daemon.store.sample_folder import read_periods
from ids_daemon.store.state import StateDirectory
from ids_daemon.store.verdicts import read_verdicts
from ids_daemon.text import counted, duration
from ids_daemon.training.site.learn import Learned, learn, require_sensor_model, starting_point
from ids_daemon.training.site.ordinary import sample_captures

log = logging.getLogger(__name__)

_MOST_LISTED = 20


class Learning(NamedTuple):
    captures: Sequence[str] = ()
    """Without any, the daemon's traffic sample is used."""
    separate: bool = False
    base: str = "default"
    budget: float | None = None
    fresh: bool = False
    use_state: bool = True
    """Whether to build on the daemon's verdicts and on what its model has learned."""


class Comparison(NamedTuple):
    facts: dict[str, Any]
    errors: list[str]
    """Captures that were damaged, and so were read only in part."""


def learn_site(state: StateDirectory, config: Config, request: Learning, output: str) -> None:
    if not (request.budget or 0) <= MAX_BUDGET:
        raise UsageError(f"--budget takes a number up to {MAX_BUDGET:,}")
    kept_by_daemon = state.active_model.resolve(), state.previous_model.resolve()
    if output in (ACTIVE, *shipped_models()) or Path(output).resolve() in kept_by_daemon:
        raise UserError(f"{output} stands for a model in use; write another file, then run `ids-daemon model promote`")
    captures = Captures.named(request.captures, config, separate=request.separate)
    captures.protect_from(output)
    name = str(state.model(config)) if request.base == ACTIVE else request.base
    base = load_model(name)
    records = captures.settle_on_one_kind() if request.captures else daemon_takes_records(state, config)
    if records is not None and (suited := _suited_to(records, base, name)) is not base:
        base, name = suited, RECORDS if suited.manifest.feature_set == RECORDS else "default"
    require_sensor_model(base)
    earlier, verdicts = base.parts.site, []
    follows = name if name in shipped_models() else earlier.follows if earlier else None
    if request.use_state:
        state.require()
        stored, active = read_verdicts(state), load_model(state.active_model) if state.active_model.exists() else None
        earlier = earlier or (active.parts.site if active else None)
        verdicts = narrowed(state, [*(earlier.verdicts if earlier else ()), *stored])
    base = starting_point(base, earlier, request.fresh)
    budget = request.budget if request.budget is not None else earlier.budget if earlier and earlier.threshold else 1.0
    with whole_output(output) as stream:
        with captures.progress():
            periods = sample_captures(base.with_site(None), config, captures) if request.captures else None
        captures.fail_if_damaged()
        with progress_bar("Learning"):
            learned = learn(base, read_periods(state.sample) if periods is None else periods, verdicts, budget, follows)
        stream.write(model_bytes(learned.model))
    _log_learning(learned)
    log.info("wrote %s to %s; `ids-daemon model compare` shows what it changes", learned.model.identity, output)


def _suited_to(records: bool, model: Model, name: str) -> Model:
    suited = model_for_input(model, records)
    if suited is not model and name != "default":
        log.warning("%s", passed_over(name, suited.identity, records))
    return suited


def _log_learning(learned: Learned) -> None:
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


def compare_models(
    state: StateDirectory, config: Config, model_names: tuple[str, str], names: Sequence[str], separate: bool = False
) -> Comparison:
    """What the second model gains and loses, on the named captures or else on the daemon's traffic sample."""
    from ids_daemon.training.site import compare  # It brings in the traffic generator, which `learn` does not need.

    if "-" in names:
        raise UsageError("each capture is read twice, so it cannot be standard input")
    models = [named_model(name, state, config) for name in model_names]
    captures = Captures.named(names, config, separate=separate)
    records = captures.settle_on_one_kind() if names else daemon_takes_records(state, config)
    if records is not None:
        models = [_suited_to(records, model, name) for model, name in zip(models, model_names, strict=True)]
    if names:
        with progress_bar("Replaying"):
            raised = [compare.raised_in_captures(model, config, captures) for model in models]
    elif periods := read_periods(state.sample):
        raised = [compare.raised_in_sample(model, config, periods) for model in models]
    else:
        log.warning(
            "%s holds no traffic sample and no capture is named, so only the built-in attacks count", state.path
        )
        raised = [[], []]
    with progress_bar("Trying the built-in attacks"):
        before, after = map(compare.built_in_attacks_found, models)
    facts = {
        "models": [model.identity for model in models],
        **compare.difference(*raised)._asdict(),
        "built_in_attacks": {
            label: {"attacks": total, "found": [found, after[label][0]]} for label, (found, total) in before.items()
        },
        "lost_classes": compare.lost_classes(before, after),
    }
    return Comparison(facts, captures.damage)


def promote_model(state: StateDirectory, config: Config, name: str, force: bool = False) -> None:
    """Without `force`, a model that has lost a class of attack is refused."""
    _require_no_model_in(config)
    candidate = _for_daemon(state, config, name)
    Engine(candidate, config)  # Refuses what the daemon would refuse.
    if not force:
        _require_no_lost_class(state, config, candidate, name)
    promotion.promote(state, None if name == "default" else candidate)
    _reload_daemon(state, config)


def roll_back_model(state: StateDirectory, config: Config) -> None:
    _require_no_model_in(config)
    state.require()
    promotion.roll_back(state)
    _reload_daemon(state, config)


def _for_daemon(state: StateDirectory, config: Config, name: str) -> Model:
    """`default` stands for the shipped model that suits the daemon's input. Any other must suit it."""
    model, records = load_model(name), daemon_takes_records(state, config)
    suited = model if records is None else model_for_input(model, records)
    if suited is not model and name != "default":
        takes = "flow records" if records else "packets"
        raise UserError(f"the daemon takes {takes}, and {name} is no model for them; make one with `ids-daemon learn`")
    return suited


def _require_no_model_in(config: Config) -> None:
    if config.model:
        raise UserError(f"the config sets model to {config.model}, which comes first; set it to null")


def _require_no_lost_class(state: StateDirectory, config: Config, candidate: Model, name: str) -> None:
    from ids_daemon.training.site.compare import built_in_attacks_found, lost_classes

    try:
        current = named_model(ACTIVE, state, config)
    except UserError:
        log.warning("the active model cannot be used, so the candidate is checked against default")
        current = _for_daemon(state, config, "default")
    if lost := lost_classes(built_in_attacks_found(current), built_in_attacks_found(candidate)):
        missed = f"{candidate.identity} misses {' and '.join(lost)} attacks that {current.identity} finds"
        raise UserError(f"{missed}; see `ids-daemon model compare {ACTIVE} {name}`, or add --force")


def _reload_daemon(state: StateDirectory, config: Config) -> None:
    model = named_model(ACTIVE, state, config)
    when = "now runs" if promotion.tell_daemon(state, model) else "is not running; at its next start it runs"
    log.info("the daemon %s %s", when, model.identity)
