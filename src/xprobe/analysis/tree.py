"""`--tree`: spans merged by the path of spans that enclose them on their thread."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from xprobe.analysis.results import TreeNode
from xprobe.analysis.shapes import Shape
from xprobe.capture.database import Database, fetch_rows
from xprobe.events import Notice
from xprobe.text import counted

# The order of sql/nested.sql, so that the two agree on depth.
_SPANS = """SELECT dense_rank() OVER (ORDER BY source, pid, tid),
    is_off_thread(outcome, tid, kind, device), start_shape, start_ns, end_ns
FROM samples JOIN shapes ON shape = start_shape
WHERE end_ns >= start_ns
ORDER BY 1, start_ns, end_ns DESC, start_line"""

_Label = tuple[str, str]


@dataclass(slots=True)
class _Node:
    count: int = 0
    total_ns: int = 0
    self_ns: int = 0
    is_selected: bool = False
    children: dict[_Label, "_Node"] = field(default_factory=dict)


def call_tree(
    database: Database, shapes: Sequence[Shape], selected: Collection[int], warnings: list[Notice]
) -> list[TreeNode]:
    """In depth-first order: the selected spans, with what encloses them and what they enclose."""
    root, overlaps, thread = _Node(), 0, None
    labels = [(shape.kind, shape.name) for shape in shapes]
    thread_stack: list[tuple[_Node, int]] = []
    for span_thread, is_off_thread, shape, start_ns, end_ns in fetch_rows(database, _SPANS):
        if span_thread != thread:
            thread, thread_stack = span_thread, []
        stack = [] if is_off_thread else thread_stack
        while stack and stack[-1][1] <= start_ns:
            stack.pop()
        parent, parent_end_ns = stack[-1] if stack else (root, end_ns)
        node = parent.children.get(labels[shape]) or parent.children.setdefault(
            labels[shape], _Node()
        )
        node.count += 1
        node.total_ns += end_ns - start_ns
        node.is_selected |= shape in selected
        # What runs on past its parent's end is not the parent's time.
        overlaps += end_ns > parent_end_ns
        node.self_ns += end_ns - start_ns
        parent.self_ns -= min(end_ns, parent_end_ns) - start_ns
        stack.append((node, min(end_ns, parent_end_ns)))
    if overlaps:
        message = (
            f"{counted(overlaps, 'span')} end after the span that they began in, so the tree is "
            "approximate there. Rounded timestamps and asynchronous work both do that."
        )
        warnings.append(Notice(code="OVERLAPPING_SPANS", message=message))
    return _pruned(list(_flattened(root)))


def _flattened(root: _Node) -> Iterator[tuple[TreeNode, bool]]:
    """Without recursion: a capture may nest deeper than Python does."""
    waiting: list[tuple[_Label, _Node, int | None, int]] = [(("", ""), root, None, -1)]
    index = -1
    while waiting:
        (kind, name), node, parent, depth = waiting.pop()
        if node is not root:
            index += 1
            figures = {"count": node.count, "total_ns": node.total_ns, "self_ns": node.self_ns}
            yield (
                TreeNode(kind=kind, name=name, parent=parent, depth=depth, **figures),
                node.is_selected,
            )
        children = sorted(node.children.items(), key=lambda item: (-item[1].total_ns, item[0]))
        own = None if node is root else index
        waiting += [(label, child, own, depth + 1) for label, child in reversed(children)]


def _pruned(nodes: list[tuple[TreeNode, bool]]) -> list[TreeNode]:
    keep: list[bool] = []
    for node, is_selected in nodes:
        keep.append(is_selected or (node.parent is not None and keep[node.parent]))
    for index, (node, _) in reversed(list(enumerate(nodes))):
        if keep[index] and node.parent is not None:
            keep[node.parent] = True
    kept = [index for index, wanted in enumerate(keep) if wanted]
    renumbered: dict[int | None, int] = {old: new for new, old in enumerate(kept)}
    return [
        nodes[i][0].model_copy(update={"parent": renumbered.get(nodes[i][0].parent)}) for i in kept
    ]
