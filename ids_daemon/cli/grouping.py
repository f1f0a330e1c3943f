"""The options that say which files make one capture."""

import click

separate_option = click.option(
    "--separate", is_flag=True, help="Start afresh with each file, even if it continues the one before."
)
continuous_option = click.option(
    "--continuous", is_flag=True, help="Treat all the files as one capture, even if they do not continue each other."
)


def require_one_grouping(continuous: bool, separate: bool) -> None:
    if continuous and separate:
        raise click.UsageError("--continuous and --separate contradict each other; give one")
