"""fleet watch."""


def command() -> None:
    """Not built yet."""
    raise NotImplementedError
