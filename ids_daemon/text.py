"""Text for people."""


def printable(text: str) -> str:
    """Escape what a terminal would act on, and what is not valid Unicode."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
