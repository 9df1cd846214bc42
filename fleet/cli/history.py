"""fleet history."""


def command() -> None:
    """Not built yet."""
    raise NotImplementedError
