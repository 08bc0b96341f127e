"""Pairs `--from` events with `--to` events, into the table `samples`."""

from xprobe.analysis.measure.results import Policy
from xprobe.analysis.measure.statistics import clocks_differ
from xprobe.analysis.pairing.ambiguity import ambiguous_pairing, overlap_warning
from xprobe.analysis.pairing.ordered_pairs import OrderedPairing
from xprobe.analysis.pairing.policies import CONFIDENCE, are_opposite_ends, not_exact, span_and_work
from xprobe.analysis.pairing.ranges import can_place_work, place_work
from xprobe.analysis.pairing.sides import Side
from xprobe.analysis.pairing.spans import new_samples, pair_spans
from xprobe.analysis.shapes import Shapes, id_list
from xprobe.capture.statements import Statements
from xprobe.capture.store import Capture
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector

statement = Statements(__file__)


class Pairing:
    def __init__(self, capture: Capture, shapes: Shapes, pair: tuple[Selector, Selector]) -> None:
        self._capture, self._database = capture, capture.database
        self.start, self.end = (Side(selector, shapes.selected_by(selector)) for selector in pair)
        self._sides = self.start, self.end
        starts, ends = ({shape.id for shape in side.shapes} for side in self._sides)
        self.is_one_span = are_opposite_ends(*pair) and (starts <= ends or ends <= starts)
        self._share_shapes = bool(starts & ends)
        self._all_shapes = shapes.all
        self.warnings: list[Notice] = []

    def pair(self, policy: Policy | None, same_thread: bool) -> Policy:
        """Returns the policy that it used. With none given, the capture must settle one."""
        if policy in (None, "exact") and self.is_one_span:
            self._pair_own_ends()
            return "exact"
        self._require_one_clock()
        if policy in (None, "exact") and self._can_pair_span_with_work():
            self._pair_span_with_work()
            return "exact"
        if policy == "exact" or (policy is None and self._share_correlation_ids()):
            self._pair_by_correlation()
            return "exact"
        return self._pair_by_order(policy, same_thread)

    def _pair_by_order(self, named: Policy | None, same_thread: bool) -> Policy:
        ordered = OrderedPairing(self._capture, self.start, self.end)
        if any(source.dropped for source in self._capture.sources):
            message = "Events were dropped, so an end may be paired with a start before its own."
            self.warnings.append(Notice(code=NoticeCode.AMBIGUOUS_MATCHES, message=message))
        if named is None and ordered.pair_on_each_thread():
            return "stack-nested"
        policy = named or ordered.queue_policy
        overlap = ordered.pair(policy, same_thread)
        if named is None and not overlap.is_rare:
            raise ambiguous_pairing(ordered, overlap, same_thread)
        if overlap.overlapping and CONFIDENCE[policy] == "heuristic":
            self.warnings.append(overlap_warning(ordered, overlap, same_thread))
        return policy

    def _pair_own_ends(self) -> None:
        self.warnings += pair_spans(self._database, self.start.shapes + self.end.shapes)
        kept = {"starts": id_list(self.start.shapes), "ends": id_list(self.end.shapes)}
        self._database.execute(statement("keep_sides", **kept))

    def _host_side_first(self) -> list[tuple[str, Side]]:
        """Each side with the word for its columns in `samples`."""
        sides = [("start", self.start), ("end", self.end)]
        return sides[::-1] if self.start.selector.is_gpu_work else sides

    def _can_pair_span_with_work(self) -> bool:
        (_, spans), _ = self._host_side_first()
        fits = span_and_work(self.start.selector, self.end.selector)
        return fits and can_place_work(self._all_shapes, spans.shapes)

    def _pair_span_with_work(self) -> None:
        (span_word, spans), (work_word, work) = self._host_side_first()
        phase = work.selector.boundary or "end"
        self.warnings += place_work(
            self._capture, self._all_shapes, spans.shapes, phase, "launched_in_span"
        )
        new_samples(self._database)
        self._database.execute(
            statement(
                "span_with_work",
                span=span_word,
                work=work_word,
                span_events=spans.events,
                work_events=work.events,
                boundary="end" if spans.selector.boundary == "end" else "start",
            )
        )

    def _pair_by_correlation(self) -> None:
        if not self._have_correlation_ids():
            raise not_exact(self.start.selector, self.end.selector)
        # Many events may belong to one API call, whichever side that is on.
        sides = [("start", self.start), ("end", self.end)]
        if self.end.selector.kind == "gpu_api" != self.start.selector.kind:
            sides.reverse()
        (single_word, single), (many_word, many) = sides
        new_samples(self._database)
        self._database.execute(
            statement(
                "correlated",
                single=f"{single_word}s",
                many=f"{many_word}s",
                single_events=single.outermost,
                many_events=many.outermost,
            )
        )
        if single.selector.kind == "gpu_api" != many.selector.kind and many.selector.is_gpu:
            # Where only some work is selected, a call with none may well have launched the rest.
            words = {"call": single_word, "work": many_word}
            narrowed = many.selector.has_filters
            self._database.execute(statement("calls_without_work", is_narrowed=narrowed, **words))

    def _require_one_clock(self) -> None:
        hosts = self._capture.hosts
        starts, ends = ({(hosts[s.source], s.clock) for s in side.shapes} for side in self._sides)
        for host, clock in sorted(starts):
            for other_host, other_clock in sorted(ends):
                if host == other_host and clock != other_clock:
                    raise clocks_differ(clock, other_clock)

    def _have_correlation_ids(self) -> bool:
        return all(any(shape.correlated for shape in side.shapes) for side in self._sides)

    def _share_correlation_ids(self) -> bool:
        # From the end of a kernel to the start of one, the same kernel is not what is meant.
        if self._share_shapes or not self._have_correlation_ids():
            return False
        # A call and GPU work are linked by id or not at all: order would invent their pairs.
        if sum(side.selector.kind == "gpu_api" for side in self._sides) == 1:
            return True
        shared = statement("shared_correlation", starts=self.start.events, ends=self.end.events)
        return bool(self._database.execute(shared).fetchone())
