"""`ids-daemon model`."""

from pathlib import Path

import click

from ids_daemon.cli.model_changes import compare, named_model, promote, rollback
from ids_daemon.cli.options import json_flag, print_json, state_of, state_options
from ids_daemon.text import printable


@click.group(commands=[compare, promote, rollback], epilog="Example: ids-daemon model show default")
def command() -> None:
    """Look at models, compare them, and change the daemon's."""


@command.command("list", epilog="Example: ids-daemon model list --json")
@json_flag
def list_models(as_json: bool) -> None:
    """List the shipped models."""
    from ids_daemon.model.card import facts
    from ids_daemon.model.file import load_model, shipped_models

    models = {name: load_model(name) for name in shipped_models()}
    if as_json:
        print_json([facts(model) for model in models.values()])
        return
    for name, model in models.items():
        click.echo(printable(f"{name:<12}{model.manifest.feature_set:<8}{model.manifest.card.summary}"))


@command.command(epilog="Example: ids-daemon model show default")
@click.argument("name", metavar="MODEL", default="default")
@state_options
@json_flag
def show(name: str, config_path: Path | None, state_dir: str | None, as_json: bool) -> None:
    """Show the card of a shipped model, a model file, or `active`, the daemon's."""
    from ids_daemon.model.card import card_text, facts

    config, state = state_of(config_path, state_dir)
    model = named_model(name, state, config)
    if as_json:
        print_json(facts(model))
    else:
        click.echo(card_text(model))
