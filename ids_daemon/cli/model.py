"""`ids-daemon model`."""

from typing import Any

import click

from ids_daemon.text import printable

_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group(epilog="Example: ids-daemon model show default")
def command() -> None:
    """List the shipped models, or show what a model is."""


@command.command("list")
@_as_json
def list_models(as_json: bool) -> None:
    """List the shipped models."""
    from ids_daemon.model.card import facts
    from ids_daemon.model.file import load_model, shipped_models

    models = {name: load_model(name) for name in shipped_models()}
    if as_json:
        _print_json([facts(model) for model in models.values()])
        return
    for name, model in models.items():
        click.echo(printable(f"{name:<12}{model.manifest.feature_set:<8}{model.manifest.card.summary}"))


@command.command()
@click.argument("name", metavar="MODEL", default="default")
@_as_json
def show(name: str, as_json: bool) -> None:
    """Show the card of a shipped model or a model file."""
    from ids_daemon.model.card import card_text, facts
    from ids_daemon.model.file import load_model

    model = load_model(name)
    if as_json:
        _print_json(facts(model))
    else:
        click.echo(card_text(model))


def _print_json(value: Any) -> None:
    import json

    click.echo(json.dumps(value, indent=2))
