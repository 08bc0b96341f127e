"""What the commands that measure share: their question, and how its answer is shown."""

from collections.abc import Sequence
from typing import Any, get_args

from rich.console import Console

from xprobe.analysis.measure.limits import Limit, check_limits
from xprobe.analysis.measure.measure import Question
from xprobe.analysis.measure.results import Key, MeasureResult
from xprobe.analysis.pairing.policies import parse_policy
from xprobe.capture.reading.jsonl import OnBadLine
from xprobe.cli.flags import optional_duration
from xprobe.cli.output import Output
from xprobe.errors import usage_error
from xprobe.render.gpu import print_gpu
from xprobe.render.hot_spots import print_profiles
from xprobe.render.measurements import print_measurements, print_quality
from xprobe.selectors import Query


def parse_question(
    query: Query,
    match: str | None,
    same_thread: bool,
    by: list[str] | None,
    min_duration: str | None,
    **more: Any,
) -> Question:
    keys: Any = tuple(dict.fromkeys(key.strip() for each in by or () for key in each.split(",")))
    if unknown := [key for key in keys if key not in get_args(Key)]:
        raise usage_error(f"Cannot split by {unknown[0]!r}.", f"Use {', '.join(get_args(Key))}.")
    if query.pair and ("depth" in keys or more.get("tree")):
        raise usage_error(
            "--tree and --by depth are for spans, not for --from and --to.", "Use -e."
        )
    for selector in query.spans:
        if selector.boundary:
            raise usage_error(
                f"{selector.text} is one end of a span, which has no length.",
                "Leave the boundary out, or use it with --from and --to.",
            )
    return Question(
        query=query,
        policy=None if match is None else parse_policy(match),
        same_thread=same_thread,
        by=keys,
        min_duration_ns=optional_duration(min_duration),
        **more,
    )


def skipping(skip_invalid: bool) -> OnBadLine | None:
    """The reader counts the lines that it skips, so nothing more need be done with them."""
    return (lambda error: None) if skip_invalid else None


def show(
    output: Output, question: Question, result: MeasureResult, limits: Sequence[Limit] = ()
) -> int:
    def render(console: Console) -> None:
        print_measurements(console, result, first_look=not question.query.selectors)
        print_profiles(console, result.profiles or (), is_brief=bool(result.measurements))
        if result.gpu and result.tree is None:
            print_gpu(console, result.gpu, result.measurements)
        if not any(each.approximate for each in result.measurements):
            print_quality(console, result.capture)

    verdict = check_limits(result, question.query.spans, limits)
    return output.result(result, render, result.warnings, verdict)
