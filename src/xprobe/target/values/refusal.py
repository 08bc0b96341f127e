"""Defines the error for an expression that cannot be read from a probe."""


class ValueRefused(Exception):
    """Says why an expression has no meaning for a probe, and what would work, in sentences."""

    def __init__(self, *sentences: str) -> None:
        super().__init__(" ".join(sentences))
