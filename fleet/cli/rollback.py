"""fleet rollback."""


def command() -> None:
    """Not built yet."""
    raise NotImplementedError
