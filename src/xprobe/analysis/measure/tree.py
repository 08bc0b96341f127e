"""Implements `--tree`, which merges spans by the path of spans that enclose them on their
thread.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from xprobe.analysis.groups import EventGroups
from xprobe.analysis.measure.results import TreeNode
from xprobe.analysis.pairing.pairs import Pairs
from xprobe.capture.database import fetch_rows
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.text import counted, listing

# This has the order of pairing/sql/with_depth.sql, so the two agree on the depth of nested spans.
_SPANS = """SELECT dense_rank() OVER (ORDER BY source, pid, tid),
    is_off_thread(outcome, tid, kind, device), start_group, start_ns, end_ns
FROM {spans} JOIN {groups} ON group_id = start_group
WHERE end_ns >= start_ns
ORDER BY 1, start_ns, end_ns DESC, start_line"""

_MICROSECOND_NS = 1000


class _Label(NamedTuple):
    kind: str
    name: str
    # A selector may take just one of the names that share a row, such as one step of many.
    is_selected: bool


@dataclass(slots=True)
class _Node:
    count: int = 0
    total_ns: int = 0
    self_ns: int = 0
    children: dict[_Label, "_Node"] = field(default_factory=dict)

    def add(self, label: _Label, duration_ns: int) -> "_Node":
        """Counts a span as a child, and returns that child."""
        child = self.children.get(label) or self.children.setdefault(label, _Node())
        child.count += 1
        child.total_ns += duration_ns
        child.self_ns += duration_ns
        self.self_ns -= duration_ns
        return child


def call_tree(
    groups: EventGroups, spans: Pairs, selected: Collection[int], warnings: list[Notice]
) -> list[TreeNode]:
    """Lists, depth first, the spans of the `selected` groups with their callers and callees.

    A node's total is its self time plus its children's totals. So a span that outlives the one in
    which it began is not that span's child, but a root.
    """
    root, thread = _Node(), None
    labels = [_Label(group.kind, group.row_name, group.id in selected) for group in groups.all]
    outliving_names: Counter[str] = Counter()
    # The spans that are open on the thread, with their ends. Those in `stack` nest. One in
    # `outliving` has outlived its parent, and encloses only what nothing in `stack` does.
    stack: list[tuple[_Node, int]] = []
    outliving: list[tuple[_Node, int]] = []
    rows = fetch_rows(groups.capture.database, _SPANS.format(spans=spans, groups=groups.table))
    for span_thread, is_off_thread, group_id, start_ns, end_ns in rows:
        if span_thread != thread:
            thread, stack, outliving = span_thread, [], []
        if is_off_thread:
            root.add(labels[group_id], end_ns - start_ns)
            continue
        while stack and stack[-1][1] <= start_ns:
            stack.pop()
        while outliving and not stack:
            if (latest := outliving.pop())[1] > start_ns:
                stack.append(latest)
        parent, parent_end_ns = stack[-1] if stack else (root, end_ns)
        if end_ns > parent_end_ns and not _is_rounding(end_ns - parent_end_ns, end_ns - start_ns):
            outliving_names[labels[group_id].name] += 1
            outliving.append((root.add(labels[group_id], end_ns - start_ns), end_ns))
        else:
            end_ns = min(end_ns, parent_end_ns)
            stack.append((parent.add(labels[group_id], end_ns - start_ns), end_ns))
    if outliving_names:
        names = [name for name, _ in outliving_names.most_common()]
        message = (
            f"{counted(outliving_names.total(), 'span')} of {listing(names)} outlived the "
            "enclosing span. Such a span is shown as a root, and is no part of that one's time."
        )
        warnings.append(Notice(code=NoticeCode.OVERLAPPING_SPANS, message=message, names=names))
    return _flattened(root)


def _is_rounding(overshoot_ns: int, duration_ns: int) -> bool:
    """Says whether a span ends after its parent only because a trace rounds times, up to 1 µs."""
    is_negligible = overshoot_ns <= min(_MICROSECOND_NS, duration_ns // 100)
    return is_negligible or overshoot_ns == _MICROSECOND_NS


def _flattened(root: _Node) -> list[TreeNode]:
    """Lists the branches that pass through selected spans, depth first.

    It does not recurse, as a capture may nest deeper than Python can.
    """
    # Each has a label, a node, and the index of its parent in `nodes`.
    nodes: list[tuple[_Label, _Node, int | None]] = []
    waiting: list[tuple[_Label, _Node, int | None]] = [
        (label, node, None) for label, node in _by_total(root)
    ]
    while waiting:
        label, node, parent = waiting.pop()
        waiting += [(child_label, child, len(nodes)) for child_label, child in _by_total(node)]
        nodes.append((label, node, parent))
    # Keep the selected nodes and all below them, and then all above those.
    keep: list[bool] = []
    for label, _, parent in nodes:
        keep.append(label.is_selected or (parent is not None and keep[parent]))
    for index in reversed(range(len(nodes))):
        parent = nodes[index][2]
        if keep[index] and parent is not None:
            keep[parent] = True
    tree: list[TreeNode] = []
    new_index: dict[int, int] = {}
    for index, (label, node, old_parent) in enumerate(nodes):
        if not keep[index]:
            continue
        new_index[index] = len(tree)
        parent = None if old_parent is None else new_index[old_parent]
        tree.append(
            TreeNode(
                kind=label.kind,
                name=label.name,
                parent=parent,
                depth=0 if parent is None else tree[parent].depth + 1,
                count=node.count,
                total_ns=node.total_ns,
                self_ns=node.self_ns,
            )
        )
    return tree


def _by_total(node: _Node) -> list[tuple[_Label, _Node]]:
    """Returns a node's children, with the largest last."""
    return sorted(
        node.children.items(), key=lambda item: (-item[1].total_ns, item[0]), reverse=True
    )
