"""Changing the daemon's model: by rename and SIGHUP, so that a kill at any moment leaves a whole model active."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ids_daemon.app.early_verdicts import with_narrowed_verdicts
from ids_daemon.config import Config
from ids_daemon.errors import UserError
from ids_daemon.model.file import Model, load_model, model_bytes, model_for_input, shipped_models
from ids_daemon.store.ownership import output_with_mode
from ids_daemon.store.sensor_status import read_status
from ids_daemon.store.state import StateDirectory

ACTIVE = "active"
"""The name that stands for the daemon's model."""
_NONE_PROMOTED = b""
_PATIENCE_SECONDS = 120  # The daemon may have to compile.


def named_model(name: str, state: StateDirectory, config: Config) -> Model:
    """A model file, a shipped model, or `active`."""
    if name != ACTIVE:
        return load_model(name)
    model, records = model_in_use(state, config), daemon_takes_records(state, config)
    return model if records is None else model_for_input(model, records)


def daemon_takes_records(state: StateDirectory, config: Config) -> bool | None:
    """None if that is not known. `run --follow` and `run --netflow` are in no config, so its last status counts too."""
    if config.takes_records:
        return True
    status = read_status(state)
    return status.unit == "flow record" if status else None


def model_in_use(state: StateDirectory, config: Config) -> Model:
    """A promoted model that was learned on a shipped one moves to that model's present version."""
    name = state.model(config)
    model = load_model(name)
    site = model.parts.site
    if name == state.active_model and site and site.follows in shipped_models():
        moved = load_model(site.follows).with_site(site)
        if moved.content != model.with_site(site).content:  # Both are encoded anew, so only a real change shows.
            model = moved
    return with_narrowed_verdicts(state, model)


def promote(state: StateDirectory, model: Model | None) -> None:
    """None stands for the shipped default, whichever version is installed."""
    content = model_bytes(model) if model else _NONE_PROMOTED
    state.create()
    with state.as_owner():
        if content == _promoted(state):  # Promoting it again must not overwrite the model kept for rollback.
            return
        if model:
            with _replacing(state.active_model, content):  # A full disk fails here, before anything has changed.
                _keep_for_rollback(state)
        else:
            _keep_for_rollback(state)
            state.active_model.unlink()


def roll_back(state: StateDirectory) -> None:
    with state.as_owner():
        if not state.previous_model.exists():
            raise UserError(
                f"nothing has been promoted in {state.path} since the last rollback, so there is nothing to undo"
            )
        if state.previous_model.stat().st_size:
            load_model(state.previous_model)  # A damaged one must not replace one that works.
            state.previous_model.replace(state.active_model)
        else:
            state.active_model.unlink(missing_ok=True)
            state.previous_model.unlink()


def announce(state: StateDirectory, model: Model) -> None:
    """Record which model the daemon runs, for `tell_daemon`. A failure to write that must not stop the daemon."""
    with suppress(OSError, UserError), state.as_owner():
        _write(state.running_model, model.identity.encode())


def tell_daemon(state: StateDirectory, model: Model) -> bool:
    """Have a running daemon reload, and wait until it runs this model. Returns False if none runs."""
    with state.as_owner():
        if not (pid := state.running_pid()):
            return False
        state.running_model.unlink(missing_ok=True)
        os.kill(pid, signal.SIGHUP)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not state.running_model.exists() and state.running_pid() and time.monotonic() < deadline:
            time.sleep(0.05)
        if not state.running_model.exists() or state.running_model.read_bytes() != model.identity.encode():
            raise UserError(
                "the model is in place, but the daemon did not take it; its log says why, "
                "and a model that its config or --model names comes first"
            )
    return True


def _promoted(state: StateDirectory) -> bytes | None:
    """The bytes of the active model's file, or None if it is damaged."""
    if not os.path.lexists(state.active_model):
        return _NONE_PROMOTED
    try:
        load_model(state.active_model)
    except UserError:
        return None
    return state.active_model.read_bytes()


def _keep_for_rollback(state: StateDirectory) -> None:
    if (content := _promoted(state)) is not None:
        _write(state.previous_model, content)


def _write(path: Path, content: bytes) -> None:
    with _replacing(path, content):
        pass


@contextmanager
def _replacing(path: Path, content: bytes) -> Iterator[None]:
    """The content is written on entry, and takes the path's place on exit."""
    with output_with_mode(path) as stream:
        stream.write(content)
        stream.flush()
        yield
