"""Words what can go wrong with `--key`. It needs only counts, and so serves `--aggregate` too."""

from collections.abc import Sequence

from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.selectors import PairKey
from xprobe.text import counted, shorten


def keys_missing(key: PairKey, starts: int, ends: int, has_pairs: bool = True) -> list[Notice]:
    """Warns of the starts and the ends that had no usable key, if there were any."""
    if not starts and not ends:
        return []
    message = (
        f"The key {_named(key)} was missing, null, empty or cut for {counted(starts, 'start')} and "
        f"{counted(ends, 'end')}. Those pair with nothing."
    )
    if not has_pairs and key.start == key.end:
        message += " If the end spells its key differently, give it with --to-key."
    return [Notice(code=NoticeCode.KEYS_MISSING, message=message, names=_names(key))]


def keys_reused(key: PairKey, ambiguous: int, pairs: int) -> list[Notice]:
    """Warns of the pairs whose key another instance had at the same time, if there were any."""
    if not ambiguous:
        return []
    message = (
        f"For {ambiguous:,} of {counted(pairs, 'pair')}, another instance with the same "
        f"{_named(key)} was in flight. Those may be paired wrongly, and the other is left out."
    )
    return [Notice(code=NoticeCode.KEYS_REUSED, message=message, names=_names(key))]


def cut_by_gaps(key: PairKey, pairs: int) -> list[Notice]:
    """Warns of the pairs that were given up because of a gap, if there were any."""
    if not pairs:
        return []
    message = (
        f"Left out {counted(pairs, 'pair')} during which events may have gone unrecorded: "
        f"{_named(key)} is reused, so the end could be a later start's. Long latencies are thus "
        "under-represented. A key that is never reused, such as a serial number, avoids this."
    )
    return [Notice(code=NoticeCode.KEYS_REUSED, message=message, names=_names(key))]


def key_is_no_identity(
    key: PairKey, ambiguous: int, pairs: int, first_hints: Sequence[str] = ()
) -> XprobeError:
    """Returns the error for a key that many instances have at the same time."""
    hints = [*first_hints]
    if key.across_processes:
        hints.append("If each process has its own keys, as with pointers, drop --across-processes.")
    hints += [
        "Use a key that only one instance has at a time, such as a request's id or a job's "
        "address. In a C++ method, arg0 is `this`.",
        "To give each end the latest start of its key all the same, add --match key.",
    ]
    return XprobeError(
        Code.AMBIGUOUS_PAIRING,
        f"The key {_named(key)} does not tell instances apart: for {ambiguous:,} of "
        f"{counted(pairs, 'pair')}, another with the same key was in flight.",
        hints,
        {"pairs": pairs, "overlapping": ambiguous},
    )


def _names(key: PairKey) -> list[str]:
    return list(dict.fromkeys((key.start.name, key.end.name)))


def _named(key: PairKey) -> str:
    return " / ".join(map(shorten, _names(key)))
