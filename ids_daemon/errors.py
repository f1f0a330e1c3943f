"""The errors that users see."""

import errno


class UserError(Exception):
    """A failure that the user can fix. Its message is one line that names the cause and the remedy."""


class UsageError(UserError):
    """The request itself is wrong, whatever the files hold. A command exits with status 2."""


OUT_OF_MEMORY = "out of memory; free some, raise its limit, or lower flows.capacity and flows.window_capacity"
# How threads, the dynamic loader and zstd say it. None of them raises MemoryError.
_NO_MEMORY_TEXTS = ("can't start new thread", "failed to map segment", "cannot map zero-fill", "not enough memory")


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether this error, or one that led to it, is a lack of memory."""
    if error is None:
        return False
    quotes_input = isinstance(error, UserError | ValueError) or getattr(error, "filename", None)
    return (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (not quotes_input and any(text in str(error) for text in _NO_MEMORY_TEXTS))
        or is_out_of_memory(error.__cause__ or error.__context__)
    )


def described(error: BaseException) -> str:
    """One line for a failure that the daemon outlives."""
    if is_out_of_memory(error):
        return OUT_OF_MEMORY
    return str(error) if isinstance(error, UserError | OSError) else f"a fault in ids-daemon: {error!r}"
