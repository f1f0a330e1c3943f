"""The commands of the retraining loop: `learn` and `model`."""

from pathlib import Path

import click

from ids_daemon.cli.options import (
    NumberRange,
    fail_with,
    json_option,
    print_json,
    separate_option,
    state_of,
    state_options,
    usage_errors,
)
from ids_daemon.text import printable


@click.command(short_help="Adapt a model to your network.", epilog="Example: sudo ids-daemon learn -o site.model")
@click.argument("names", metavar="[CAPTURE...]", nargs=-1)
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@click.option("--model", "model_name", metavar="M", help="The model to adapt.  [default: default]")
@click.option(
    "--budget",
    type=NumberRange(0),
    metavar="N",
    help="How many false anomalies a day you accept.  [default: as before, or 1]",
)
@click.option("--fresh", is_flag=True, help="Forget what was learned before. Verdicts stay.")
@separate_option
@state_options
@usage_errors()
def learn(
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
    from ids_daemon.app.retraining import Learning, learn_site

    config, state = state_of(config_path, state_dir)
    use_state = bool(state_dir or config_path or not names)
    learn_site(state, config, Learning(names, separate, model_name or "default", budget, fresh, use_state), output)


@click.group(epilog="Example: ids-daemon model show default")
def model() -> None:
    """Look at models, compare them, and change the daemon's."""


@model.command("list", epilog="Example: ids-daemon model list --json")
@json_option()
def list_models(as_json: bool) -> None:
    """List the shipped models."""
    from ids_daemon.model.card import facts
    from ids_daemon.model.file import load_model, shipped_models

    models = {name: load_model(name) for name in shipped_models()}
    if as_json:
        print_json([facts(each) for each in models.values()])
        return
    for name, each in models.items():
        click.echo(printable(f"{name:<12}{each.manifest.feature_set:<8}{each.manifest.card.summary}"))


@model.command(epilog="Example: ids-daemon model show default")
@click.argument("name", metavar="MODEL", default="default")
@state_options
@json_option()
def show(name: str, config_path: Path | None, state_dir: str | None, as_json: bool) -> None:
    """Show the card of a shipped model, a model file, or `active`, the daemon's."""
    from ids_daemon.app.promotion import named_model
    from ids_daemon.model.card import card_text, facts

    config, state = state_of(config_path, state_dir)
    named = named_model(name, state, config)
    if as_json:
        print_json(facts(named))
    else:
        click.echo(card_text(named))


@model.command(epilog="Example: sudo ids-daemon model compare active site.model")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@click.argument("names", metavar="[CAPTURE...]", nargs=-1)
@separate_option
@state_options
@json_option()
@usage_errors()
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
    from ids_daemon.app.retraining import compare_models
    from ids_daemon.cli.terminal import comparison_lines

    config, state = state_of(config_path, state_dir)
    comparison = compare_models(state, config, (first, second), names, separate)
    if as_json:
        print_json(comparison.facts)
    else:
        click.echo("\n".join(map(printable, comparison_lines(comparison.facts))))
    fail_with(comparison.errors)


@model.command(epilog="Example: sudo ids-daemon model promote site.model")
@click.argument("name", metavar="MODEL")
@click.option("--force", is_flag=True, help="Even if it has lost a class of attack.")
@state_options
def promote(name: str, force: bool, config_path: Path | None, state_dir: str | None) -> None:
    """Make a model the daemon's, without losing a packet or a flow."""
    from ids_daemon.app.retraining import promote_model

    config, state = state_of(config_path, state_dir)
    promote_model(state, config, name, force)


@model.command(epilog="Example: sudo ids-daemon model rollback")
@state_options
def rollback(config_path: Path | None, state_dir: str | None) -> None:
    """Undo the latest promotion."""
    from ids_daemon.app.retraining import roll_back_model

    config, state = state_of(config_path, state_dir)
    roll_back_model(state, config)
