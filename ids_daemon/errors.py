"""The error that users see."""


class UserError(Exception):
    """A failure that the user can fix. Its message is one line that names the cause and the remedy."""
