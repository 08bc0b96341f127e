// Shows where the GPUs' time went, why they were idle, and the kernels that take the most time.

// The causes of idle time are shown from this share of the time on, and one needs this share of it.
const NOTABLE_IDLE = 0.05;
const SMALLEST_IDLE_CAUSE = 0.02;
const ACTIVITY_WORDS = {
  operator: "in operators",
  function: "in functions, outside operators",
  sync: "in synchronising calls",
  gpu_call: "in CUDA or HIP calls",
  syscall: "in syscalls",
  gc: "collecting garbage",
  gil: "waiting for the GIL",
  other: "in no recorded call",
};

function devicesTable() {
  const { devices, recordings } = report;
  const timesOf = (row) => ({
    compute: row.compute_ns,
    communication: row.exposed_communication_ns,
    copy: row.exposed_copy_ns,
    idle: row.idle_ns,
  });
  const columns = [
    textColumn("file", (row) => (recordings.count > 1 && row.rank === undefined ? row.file : undefined)),
    figureColumn("rank", (row) => row.rank, String),
    figureColumn("device", (row) => row.device ?? "unknown", String),
    figureColumn("operations", (row) => row.operations, number),
    figureColumn("busy", (row) => row.busy_ns),
    figureColumn("idle", (row) => row.idle_ns),
    figureColumn("busy share", (row) => row.busy_ns / (row.busy_ns + row.idle_ns || 1), percent),
    partsColumn("time", timesOf, (row) => row.busy_ns + row.idle_ns),
  ];
  return [
    note("From each device's first kernel, copy or memset to its last. Overlaps count once."),
    partsLegend(devices.shown.map(timesOf)),
    html("div", { class: "devices" }, new Table(columns, devices.shown).node),
    cutNote(devices, "devices"),
  ];
}

function kernelsTable() {
  const columns = [
    rowColumn((kernel) => kernel.row),
    figureColumn("count", (kernel) => kernel.count, number),
    figureColumn("mean", (kernel) => kernel.total_ns / kernel.count),
    figureColumn("total", (kernel) => kernel.total_ns),
    shareColumn("share of all kernels", (kernel) => kernel.share),
  ];
  return [html("h3", {}, "Top kernels"), html("div", { class: "kernels" }, new Table(columns, report.kernels.shown, "total").node)];
}

function idleTables({ of, idle_causes: causes }) {
  const main = [
    ["the host had not launched the next work", causes.host_ns],
    ["launch latency", causes.launch_ns],
    ["a wait for another stream", causes.stream_wait_ns],
    ["launched, but held back by something not recorded", causes.queued_ns],
    ["the launch was not recorded", causes.unknown_ns],
  ];
  const idle_ns = sum(main.map(([, ns]) => ns));
  const table = (title, times) => {
    const notable = times.filter(([, ns]) => ns && ns >= SMALLEST_IDLE_CAUSE * idle_ns);
    const columns = [
      { ...nameColumn(([name]) => name), title },
      figureColumn("idle", ([, ns]) => ns),
      shareColumn("share", ([, ns]) => ns / idle_ns),
    ];
    return notable.length > 0 && new Table(columns, notable, "idle").node;
  };
  const places = (list) => list.map(({ name, ns }) => [name, ns]);
  return [
    html("h3", {}, `Why the GPU was idle${of ? `, on ${of}` : ""}`),
    html(
      "div",
      { class: "idle" },
      table("cause", main),
      table("the host was then", Object.entries(causes.activities).map(([key, ns]) => [ACTIVITY_WORDS[key] ?? `in ${key}`, ns])),
      table("the host was then in the range", places(causes.ranges)),
      table("the host was then in the call", places(causes.calls)),
    ),
  ];
}

function pathSection() {
  if (!report.path.count) return null;
  const { length, inferred } = report.path_ns;
  const nameOf = ({ kind, name, short_name }) => {
    if (kind === "unknown") return name ? `what held up ${short_name}` : "(before what the capture shows)";
    return name ? short_name : "(in no recorded operator or range)";
  };
  const columns = [
    nameColumn(nameOf),
    textColumn("kind", (share) => share.kind),
    figureColumn("time", (share) => share.ns),
    shareColumn("share", (share) => share.ns / length),
  ];
  return section(
    "path",
    "Critical path",
    note(
      `The largest shares of ${duration(length)}, added up over all processes. `,
      inferred > 0 && `${percent(inferred / length)} of it depends on waits that were inferred from timing.`,
    ),
    new Table(columns, report.path.shown, "time", 5).node,
  );
}

function gpuSection() {
  const { devices, kernels, bottleneck, launch_latency } = report;
  if (!devices.count) return null;
  return section(
    "gpu",
    "GPU",
    devicesTable(),
    kernels.count && kernelsTable(),
    bottleneck?.idle_share >= NOTABLE_IDLE && idleTables(bottleneck),
    launch_latency && [html("h3", {}, "From launch to kernel start"), new Table(latencyColumns(), [launch_latency]).node],
  );
}
