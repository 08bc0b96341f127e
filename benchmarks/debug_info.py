"""How much longer arming takes when a value goes by name."""

import os
import shutil
import subprocess
from statistics import median

from xprobe.target.binary.elf import Elf

from harness import XPROBE, Workload, cpu_ns, report, tracing, verdict

DWARF_BYTES = 100_000_000
# Like a real unit, this has the types of many headers. It also declares the struct that is wanted.
FILLER = (
    "struct job; static struct job *volatile job;\n"
    + "".join(f"#include <{name}.h>\n" for name in ("pthread", "signal", "stdio", "netdb"))
    + "".join(
        f"struct type{n} {{ long id; char name[{n + 1}]; FILE *file; struct addrinfo *peer; }};\n"
        f"__attribute__((used)) static long function{n}(struct type{n} *each, int count) "
        "{ long sum = 0; while (count--) sum += each[count].id + (long)job; return sum; }\n"
        for n in range(300)
    )
)
PROBED = """
#include <stdio.h>
struct job; extern struct job the_job;
__attribute__((noinline)) void submit(struct job *job) { __asm__ volatile("" : : "r"(job)); }
int main(void) {
    for (char line[99]; fgets(line, 99, stdin); fflush(stdout)) submit(&the_job), puts("0");
}
"""
DEFINITION = "struct job { long stamp; int id; } the_job;"


def dwarf_bytes(path):
    sections = Elf(os.open(path, os.O_RDONLY), str(path)).sections
    return sum(section.size for section in sections if section.name.startswith(".debug_"))


def built(folder, compiler):
    """Links copies of one unit, then the probed function, and last the struct's definition."""
    for name, source in ("filler", FILLER), ("probed", PROBED), ("definition", DEFINITION):
        (folder / f"{name}.c").write_text(source)
        subprocess.run([compiler, "-g", "-O2", "-c", f"{name}.c"], cwd=folder, check=True)
    program, copies = folder / f"by_{compiler}", 20
    for _ in range(3):
        objects = ["filler.o"] * copies + ["probed.o", "definition.o"]
        subprocess.run([compiler, *objects, "-o", program], cwd=folder, check=True)
        if dwarf_bytes(program) >= DWARF_BYTES:
            break
        copies = int(copies * 1.03 * DWARF_BYTES / dwarf_bytes(program))
    return program, copies + 2


def cost_to_arm(program, pid, value):
    """Returns the seconds that arming takes, on the clock and of CPU time."""
    selector = f"uprobe:{program.name}:submit"
    command = XPROBE, "trace", "--pid", pid, "-e", selector, "--value", value, "-o", os.devnull
    with tracing(command, b"Ctrl-C stops") as tracer:
        return tracer.seconds_to_arm, cpu_ns(tracer.pid) / 1e9


def compare(what, program):
    running, extras = Workload(program), []
    with running.process:
        for _ in range(3):
            by_name = cost_to_arm(program, running.pid, "id=job->id")
            by_offset = cost_to_arm(program, running.pid, "id=i32(*(arg0 + 8))")
            extras.append([ours - theirs for ours, theirs in zip(by_name, by_offset, strict=True)])
    seconds, cpu_seconds = map(median, zip(*extras, strict=True))
    report(f"{what} (CPU time {cpu_seconds:+.2f} s)", f"{seconds:+.2f} s", verdict(seconds, 3))


def dwarf_arming(folder):
    """Arming with a field by name against by offset, when only the last unit defines its struct."""
    for compiler in filter(shutil.which, ("gcc", "clang")):
        program, units = built(folder, compiler)
        compare(f"{compiler}, {dwarf_bytes(program) / 1e6:.0f} MB in {units:,} units", program)
        subprocess.run(["objcopy", "--compress-debug-sections", program], check=True)
        compare(f"{compiler}, compressed", program)


BENCHMARKS = (dwarf_arming,)
