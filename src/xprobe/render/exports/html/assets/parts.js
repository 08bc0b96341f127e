// Draws the parts that a time is split into: a thread's states, a step's phases, or a GPU's work.

const PART_WORDS = {
  on_cpu: "on a CPU",
  run_queue: "waiting for a CPU",
  gc: "GC",
  gil: "waiting for the GIL",
  io: "I/O",
  loop_blocked: "event loop blocked",
  page_fault: "page faults",
  gpu_wait: "waiting for the GPU",
};

function partName(part) {
  return PART_WORDS[part] ?? part;
}

// A part that has no colour of its own is grey.
function colorOf(part) {
  return `var(--${part}, var(--unknown))`;
}

// Returns a bar of the parts in `times`, whose whole width stands for `longest_ns`.
function partsBar(times, longest_ns) {
  const piece = ([part, ns]) => {
    const style = { width: `${(100 * ns) / longest_ns}%`, background: colorOf(part) };
    return ns > 0 && html("i", { title: `${partName(part)}: ${duration(ns)}`, "data-part": part, style });
  };
  return html("span", { class: "stack" }, Object.entries(times).map(piece));
}

// Words the parts that have over a hundredth of the time, largest first.
function largestParts(times) {
  const total_ns = sum(Object.values(times));
  return Object.entries(times)
    .filter(([, ns]) => ns > total_ns / 100)
    .sort((a, b) => b[1] - a[1])
    .map(([part, ns]) => `${partName(part)} ${duration(ns)}`)
    .join(", ");
}

// Returns a legend of the parts that have any time in some splits, which may be undefined.
function partsLegend(allTimes) {
  const parts = allTimes.flatMap((times) => Object.keys(times ?? {}).filter((part) => times[part] > 0));
  return parts.length > 0 && legend([...new Set(parts)].map((part) => [part, partName(part)]));
}
