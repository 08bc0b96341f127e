"""Defines a budget, by which `top` keeps its own cost down."""

import time


class Budget:
    """Fills at a steady rate, up to a limit. Work may begin while it is not in debt."""

    def __init__(self, per_second: float, most: float, at_first: float) -> None:
        self.per_second, self._most = per_second, most
        self._left, self._filled_at = at_first, time.monotonic()

    def allows_work(self, reserve: float = 0) -> bool:
        self.spend(0)
        return self._left >= reserve

    def spend(self, amount: float) -> None:
        now = time.monotonic()
        filled = self._left + (now - self._filled_at) * self.per_second
        self._left, self._filled_at = min(filled, self._most) - amount, now
