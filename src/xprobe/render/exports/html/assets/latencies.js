// Shows the table of latencies, and the details of the row that is chosen.

function latencyColumns() {
  const of = (key) => figureColumn(key, (row) => (row.count ? row.latency_ns[key] : undefined));
  const tally = (title, value) => figureColumn(title, (row) => value(row) || undefined, number);
  return [
    figureColumn("count", (row) => row.count, number),
    tally("unmatched", (row) => row.unmatched_start + row.unmatched_end),
    tally("ambiguous", (row) => row.ambiguous),
    tally("negative", (row) => row.negative),
    tally("errors", (row) => row.errors),
    tally("cut short", (row) => row.tail_calls),
    ["min", "mean", "p50", "p90", "p99", "max", "total"].map(of),
    figureColumn("probe", (row) => row.probe_cost_ns || undefined),
  ].flat();
}

function whereItRan(instance) {
  const place = `pid ${instance.pid}, tid ${instance.tid}, at ${instance.start_ns} ns`;
  return instance.values ? `${instance.values} · ${place}` : place;
}

function detailsOf(measurement) {
  const { measurements, charts } = report;
  const found = charts.shown[measurements.shown.indexOf(measurement)];
  const heading = html("h3", {}, labelOf(measurement));
  if (!measurement.count) return [heading, note("None of these had both ends, so there is no latency.")];
  const slowest = (instance) => html("li", {}, html("b", {}, duration(instance.latency_ns)), " ", whereItRan(instance));
  return [
    heading,
    note(
      measurement.selector && ["Selector ", code(measurement.selector), ". "],
      `Match: ${measurement.match} (confidence: ${measurement.confidence}).`,
    ),
    found
      ? chartsOf(measurement, found)
      : cutNote({ shown: charts.shown, count: measurements.count }, "rows' charts, by total"),
    html("h4", {}, "Slowest"),
    html("ol", { class: "slowest" }, measurement.slowest.map(slowest)),
    found?.timeline_count > 1 && note("Each of these timestamps is on its own host's clock."),
  ];
}

function latenciesSection() {
  const { measurements } = report;
  const rows = measurements.shown;
  if (!rows.length) {
    const advice = ["Record some with ", code("xprobe trace -e SELECTOR"), "."];
    return section("latencies", "Latencies", note("The capture holds no spans. ", advice));
  }
  // A tool's own bookkeeping, such as kineto.trace, is a poor first thing to see.
  let chosen = rows.find((row) => row.count > 1 && !row.kind.includes(".")) ?? rows[0];
  const details = html("div", { id: "details", class: "card" }, detailsOf(chosen));
  const chooser = (name, row) => {
    const click = ({ target }) => {
      chosen = row;
      table.node.querySelector("[aria-pressed=true]")?.setAttribute("aria-pressed", false);
      target.setAttribute("aria-pressed", true);
      refill(details, detailsOf(row)).scrollIntoView({ block: "nearest" });
    };
    return html("button", { title: name, "aria-pressed": row === chosen, on: { click } }, name);
  };
  const names = [nameColumn((row) => row.name, chooser), splitColumn(), textColumn("kind", (row) => row.kind)];
  const table = new Table([...names, ...latencyColumns()], rows, "total");
  const filter = (text) =>
    table.setRows(rows.filter((row) => `${row.kind} ${labelOf(row)}`.toLowerCase().includes(text)));
  return section(
    "latencies",
    "Latencies",
    note(
      "Choose a heading to sort, or a name for its charts. Percentiles are exact. ",
      rows.some((row) => row.probe_cost_ns) && "The probe's own cost is never subtracted.",
    ),
    rows.length > FIRST_ROWS && searchBox("Filter by kind or name", filter),
    table.node,
    cutNote(measurements, "rows", "They have the largest totals; xprobe measure --json gives all."),
    details,
  );
}

function instantsSection() {
  const { instants } = report;
  if (!instants.count) return null;
  const columns = [
    nameColumn((row) => row.name),
    splitColumn(),
    textColumn("kind", (row) => row.kind),
    figureColumn("count", (row) => row.count, number),
  ];
  return section(
    "instants",
    "Instants",
    note("These have no duration. Time two with ", code("xprobe measure --from … --to …"), "."),
    new Table(columns, instants.shown, "count").node,
    cutNote(instants, "rows", "They have the largest counts."),
  );
}
