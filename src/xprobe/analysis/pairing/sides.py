"""The events that `--from` selects, or those that `--to` does."""

from dataclasses import dataclass

from xprobe.analysis.shapes import Shape, id_list
from xprobe.capture.statements import Statements
from xprobe.selectors import Selector

statement = Statements(__file__)


@dataclass(frozen=True)
class Side:
    selector: Selector
    shapes: list[Shape]

    @property
    def count(self) -> int:
        return sum(shape.count(self.selector) for shape in self.shapes)

    @property
    def streams(self) -> set[tuple[int | None, int | None]]:
        return {(shape.device, shape.stream) for shape in self.shapes}

    @property
    def condition(self) -> str:
        phases = [each for each in ("begin", "end", "instant") if self.selector.matches_phase(each)]
        return f"(shape IN ({id_list(self.shapes)}) AND phase IN ({', '.join(map(repr, phases))}))"

    @property
    def events(self) -> str:
        return f"SELECT * FROM shaped WHERE {self.condition}"

    @property
    def outermost(self) -> str:
        if self.selector.kind != "gpu_api":
            return self.events
        shapes = id_list(self.shapes)
        return statement("outermost", events=self.events, shapes=shapes, condition=self.condition)
