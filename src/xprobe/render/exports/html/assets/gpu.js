// Shows how busy each device was, and how long kernels took to start.

function gpuSection() {
  const { devices, launch_latency, recordings } = report;
  if (!devices.count) return null;
  const meter = (share) =>
    html("span", { class: "meter", style: { "--share": percent(share) } }, percent(share));
  const columns = [
    textColumn("file", (row) => (recordings.count > 1 ? row.file : undefined)),
    textColumn("device", (row) => row.device ?? "unknown", String),
    figureColumn("operations", (row) => row.operations, number),
    figureColumn("busy", (row) => row.busy_ns),
    figureColumn("idle", (row) => row.idle_ns),
    figureColumn("busy share", (row) => row.busy_ns / (row.busy_ns + row.idle_ns || 1), meter),
  ];
  return section(
    "gpu",
    "GPU",
    note("From each device's first kernel, copy or memset to its last. Overlaps count once."),
    new Table(columns, devices.shown).node,
    cutNote(devices, "devices"),
    launch_latency && [
      html("h4", {}, "From launch to kernel start"),
      new Table(latencyColumns(), [launch_latency]).node,
    ],
  );
}
