"""The classes that someone may name. A misspelt one would match nothing, so it is refused."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ids_daemon.app.advice import KNOWN_CLASSES
from ids_daemon.app.incidents import incident_groups
from ids_daemon.app.wording import did_you_mean
from ids_daemon.config import Config
from ids_daemon.errors import UsageError, UserError
from ids_daemon.model.site import FALSE, TRUE, Verdict
from ids_daemon.store.search import NO_VERDICT, Query
from ids_daemon.store.state import StateDirectory
from ids_daemon.store.verdicts import read_verdicts


def known_class(state: StateDirectory, config: Config, typed: str, other_choices: Sequence[str] = ()) -> str:
    """The class or other choice that was typed in any case, as it is really spelled."""
    choices: dict[str, None] = {}
    for names in _choices(state, config, other_choices):
        choices |= dict.fromkeys(names)
        if typed in choices:
            return typed
    if in_other_case := [name for name in choices if name.lower() == typed.lower()]:
        return in_other_case[0]
    what = "verdict or class" if other_choices else "class"
    raise UsageError(f"there is no {what} {typed}; {did_you_mean(typed, choices)}the choices are {', '.join(choices)}")


def with_known_classes(state: StateDirectory, config: Config, query: Query) -> Query:
    return replace(
        query,
        classes=[known_class(state, config, name) for name in query.classes],
        verdict=query.verdict and known_class(state, config, query.verdict, [FALSE, TRUE, NO_VERDICT]),
    )


def offered_classes(state: StateDirectory) -> list[str]:
    """The built-in classes and those of the stored incidents, which may come from any model."""
    stored = {group.label for group in incident_groups(state, Query())} if state.has_store else set()
    return list(dict.fromkeys([*KNOWN_CLASSES, *sorted(stored)]))


def _choices(state: StateDirectory, config: Config, other_choices: Sequence[str]) -> Iterator[Sequence[str]]:
    """In batches, the quickest to find first."""
    yield [*other_choices, *KNOWN_CLASSES]
    yield offered_classes(state)
    yield _classes_among(read_verdicts(state, strict=False))
    from ids_daemon.model.file import load_model  # It loads numba.

    with suppress(UserError):  # A model that cannot be loaded is for the daemon and `check` to report.
        model = load_model(state.model(config))
        yield [*model.manifest.class_names[1:], *_classes_among(model.parts.site.verdicts if model.parts.site else ())]


def _classes_among(verdicts: Sequence[Verdict]) -> list[str]:
    return [verdict.said for verdict in verdicts if verdict.said not in (TRUE, FALSE)]
