"""Which NVTX events the selectors ask for."""

from xprobe.agent.layout import XP
from xprobe.collectors.protocol import Request
from xprobe.selectors import Selector


class Wishes:
    def __init__(self, request: Request) -> None:
        self._selectors, self._counted = request.selectors, request.counted
        self.unmatched = list(request.selectors)
        kinds = {XP.WANT_MARKS if each.is_instant else XP.WANT_RANGES for each in self._selectors}
        self.wanted: int = sum(kinds)
        self.depend_on_names = any(each.domain or each.name_regex for each in self._selectors)

    def verdict(self, is_mark: bool, domain: str, name: str) -> int:
        """An `xp_verdict`."""
        matching = [each for each in self._selectors if _takes(each, is_mark, domain, name)]
        self.unmatched = [each for each in self.unmatched if each not in matching]
        verdict = 0
        for phase, take, count in (
            ("begin", XP.TAKE_BEGIN, XP.COUNT_BEGIN),
            ("instant" if is_mark else "end", XP.TAKE_END, XP.COUNT_END),
        ):
            takers = [each for each in matching if each.takes_phase(phase)]
            is_sample = self._counted in takers if self._counted else phase != "begin"
            verdict |= (take | count * is_sample) if takers else 0
        return verdict


def _takes(selector: Selector, is_mark: bool, domain: str, name: str) -> bool:
    in_domain = not selector.domain or selector.domain.matches(domain or "default")
    return selector.is_instant == is_mark and in_domain and selector.takes_name(name)
