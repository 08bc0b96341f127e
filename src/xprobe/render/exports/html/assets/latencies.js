// Shows the tables of latencies and of instants.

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

function latenciesSection() {
  if (!rows.length) {
    const advice = ["Record some with ", code("xprobe trace -e SELECTOR"), "."];
    return section("latencies", "Latencies", note("The capture holds no spans. ", advice));
  }
  const slow = figureColumn("slow", (row) => report.explained.shown[row.index]?.slow_instances, number);
  const [count, ...figures] = latencyColumns();
  const names = [rowColumn(), splitColumn(), textColumn("kind", (row) => row.kind)];
  const table = new Table([...names, count, slow, ...figures], rows, "total");
  const searched = (row) => joined([row.kind, row.name, row.short_name, splitOf(row)], " ");
  const filter = (test) => table.setRows(test ? rows.filter((row) => test(searched(row))) : rows);
  return section(
    "latencies",
    "Latencies",
    note(
      "Choose a name to select its row, or a heading to sort. Percentiles are exact. ",
      rows.some((row) => row.probe_cost_ns) && "The probe's own cost is never subtracted.",
    ),
    rows.length > FIRST_ROWS && searchBox("Filter by words; -word leaves out", filter),
    table.node,
    cutNote(report.rows, "rows", "They have the largest totals and the longest tails; xprobe measure --json gives all."),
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
