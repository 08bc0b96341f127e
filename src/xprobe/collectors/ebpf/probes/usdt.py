"""Resolves `usdt:` selectors in one binary."""

from collections.abc import Sequence

from xprobe.collectors.ebpf.layout import XP
from xprobe.collectors.ebpf.probes.binary import Binary
from xprobe.collectors.ebpf.probes.calibration import cost_class_at
from xprobe.collectors.ebpf.probes.points import Point, UprobeSite, Value
from xprobe.errors import Code, XprobeError
from xprobe.events import Probe, Site
from xprobe.selectors import Selector
from xprobe.target.binary.usdt import usdt_sites
from xprobe.text import close_names, did_you_mean, listing


def usdt_points(binary: Binary, selectors: Sequence[Selector]) -> list[Point]:
    """A point for each site: the compiler may give each copy of a probe other argument sizes."""
    points = []
    for site in usdt_sites(binary.elf) if selectors else ():
        selecting = [
            each
            for each in selectors
            if each.scope and each.scope.matches(site.provider) and each.name.matches(site.name)
        ]
        if not selecting:
            continue
        arguments = site.arguments(binary.elf, lambda name: binary.symbols.variable(name))
        arguments = arguments[: XP.MAX_USDT_ARGUMENTS]
        values = [
            Value(8 * at, each.size, XP.HOLE_SIGNED if each.signed else XP.HOLE_UNSIGNED, 1 << at)
            for at, each in enumerate(arguments)
        ]
        offset = binary.offset(site.address)
        semaphore = binary.elf.file_offset(site.semaphore) if site.semaphore else None
        operands = tuple((each.operand, each.size) for each in arguments)
        cost_class = cost_class_at(binary.elf, site.address)
        uprobe = UprobeSite(
            offset, operands=operands, semaphore_offset=semaphore or 0, cost_class=cost_class
        )
        probe = Probe(
            kind="usdt",
            name=site.name,
            scope=site.provider,
            binary=binary.image.label,
            offset=offset,
            sites=[Site(role="usdt", offset=offset)],
        )
        points.append(
            Point(
                probe,
                selecting,
                attrs={"provider": site.provider, "args": values},
                cost_class=cost_class,
                hit_classes=(cost_class,),
                file=binary.elf,
                sites=[uprobe],
            )
        )
    return points


def usdt_not_found(selector: Selector, binaries: Sequence[Binary]) -> XprobeError:
    assert selector.scope
    wanted = f"{selector.scope.text}:{selector.name.text}"
    known = sorted({f"{s.provider}:{s.name}" for each in binaries for s in usdt_sites(each.elf)})
    return XprobeError(
        Code.SYMBOL_NOT_FOUND,
        f"There is no USDT probe {wanted!r} in {listing([each.image.label for each in binaries])}.",
        did_you_mean(close_names(wanted, known))
        or [f"It has {listing(known)}." if known else "It was built without any USDT probes."],
        {"selector": selector.text},
    )
