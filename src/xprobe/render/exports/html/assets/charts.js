// Draws one measurement's histogram, and its latency over time.

function histogramPlot(latency, buckets) {
  const x = latencyScale(latency.min, latency.max);
  const y = linearScale(Math.max(...buckets), number);
  const isOneValue = latency.min === latency.max;
  const marks = (across, up) => {
    const bars = buckets.map((count, at) => {
      if (!count) return null;
      const first = isOneValue ? (buckets.length - 1) / 2 : at;
      const [from, to] = [first / buckets.length, (first + 1) / buckets.length];
      // One slow call among a million must still show.
      const height = Math.max(up(0) - up(y.share(count)), 3);
      const width = Math.max(across(to) - across(from) - 1, 1);
      const range = `${duration(x.value(from))} to ${duration(x.value(to))}`;
      const title = svg("title", {}, `${range}: ${number(count)}`);
      return svg("rect", { class: "bar", x: across(from), y: up(0) - height, width, height }, title);
    });
    const [p50, p99] = [across(x.share(latency.p50)), across(x.share(latency.p99))];
    const rule = (at, text) => [
      svg("line", { class: "rule", x1: at, x2: at, y1: up(0), y2: up(1) - 3 }),
      svg("text", { x: at, y: up(1) - 7, "text-anchor": "middle" }, text),
    ];
    return [bars, rule(p50, "p50"), p99 - p50 > 28 && rule(p99, "p99")];
  };
  return plot({ label: "Histogram of latencies", height: 210, x, y, marks });
}

// `instances` are those that the page lists. Each gets a mark with its number.
function timelinePlot(row, timeline, instances, height) {
  const latency = row.latency_ns;
  const x = linearScale(timeline.length_ns, (ns) => (ns ? roundMoment(ns) : "0"));
  const y = latencyScale(latency.min, latency.max);
  const slices = (across, up) =>
    timeline.slices.map(([at_ns, count, least, median, most]) => {
      const cx = across(x.share(at_ns));
      const [low, middle, high] = [least, median, most].map((ns) => up(y.share(ns)));
      const rest = count > 1 ? `, the slowest of ${number(count)}; median ${duration(median)}` : "";
      return svg(
        "g",
        { class: "slice" },
        svg("title", {}, `${duration(most)} at ${moment(at_ns)}${rest}`),
        svg("line", { x1: cx, x2: cx, y1: low, y2: high }),
        count > 1 && svg("circle", { class: "median", cx, cy: middle, r: 1.7 }),
        svg("circle", { class: "spike", cx, cy: high, r: 2.2 }),
      );
    });
  const listed = (across, up) =>
    instances.map((instance, index) => {
      if (instance.clock !== timeline.clock) return null;
      const [cx, cy] = [across(x.share(instance.at_ns)), up(y.share(instance.latency_ns))];
      return svg(
        "g",
        choosing({ row: row.index, instance: index }, { class: "listed" }),
        svg("title", {}, `#${instance.place}: ${duration(instance.latency_ns)} at ${moment(instance.at_ns)}`),
        svg("circle", { cx, cy, r: instance.place > 99 ? 11 : 8 }),
        svg("text", { x: cx, y: cy + 3.5, "text-anchor": "middle" }, String(instance.place)),
      );
    });
  // What is drawn last lies on top: the slower ones, and above all the selected one.
  const marks = (across, up) => {
    const own = listed(across, up);
    return [slices(across, up), [...own].reverse(), own[selection.instance]];
  };
  return plot({ label: `Latency over time on ${timeline.label}`, height, x, y, marks });
}

function chartsOf(measurement, { histogram, timelines, timeline_count }, instances) {
  const latency = measurement.latency_ns;
  const isSplit = timeline_count > 1;
  const isThinned = timelines.some((timeline) => timeline.slices.some(([, count]) => count > 1));
  const overTime = timelines.map((timeline) => [
    isSplit && html("h5", {}, timeline.label),
    timelinePlot(measurement, timeline, instances, isSplit ? 140 : 210),
  ]);
  return html(
    "div",
    { class: "charts" },
    html(
      "div",
      { class: "histogram" },
      html("h4", {}, "Histogram"),
      histogramPlot(latency, histogram),
      note("Latency is on a log scale. Tiny bars are made taller."),
    ),
    html(
      "div",
      { class: "timelines" },
      html("h4", {}, "Latency over time"),
      overTime,
      isThinned && legend([["spike", "slowest"], ["accent", "median"], ["range", "down to the fastest"]]),
      note(
        isThinned && "Thinned to slices of time, each of which keeps its slowest. ",
        isSplit && "Each plot has a clock of its own, so their times do not line up. ",
        "Time counts from the first measured start. The numbers are those of the list below.",
      ),
      cutNote({ shown: timelines, count: timeline_count }, "clocks", "They have the highest spikes."),
    ),
  );
}
