// Splits the selected row's latencies by each value that its events have.

function valueTable(row, { name, distinct, figures }) {
  const columns = [
    { ...nameColumn((one) => one.text), title: "value" },
    figureColumn("count", (one) => one.count, number),
    ...["p50", "p99", "max", "total"].map((key) => figureColumn(key, (one) => one[key])),
    shareColumn("share of total", (one) => (row.latency_ns.total > 0 ? one.total / row.latency_ns.total : undefined)),
  ];
  return html(
    "div",
    { class: "value" },
    html("h4", {}, name),
    new Table(columns, figures, "total", distinct > figures.length ? 5 : FIRST_ROWS).node,
    distinct > figures.length &&
      note(`These are ${figures.length} of ${counted(distinct, "value")}: those with the largest totals, and with the slowest instances.`),
  );
}

function valuesSection() {
  const { value_tables } = report;
  if (!value_tables.count) return null;
  const body = html("div");
  onRowSelected(() => {
    const row = rows[selection.row];
    // A value with few outcomes, such as a route, says more than one with many, such as an id.
    const tables = value_tables.shown.filter((table) => table.row === row.index);
    tables.sort((a, b) => (a.distinct === 1) - (b.distinct === 1) || a.distinct - b.distinct);
    refill(
      body,
      note(tables.length ? `${labelOf(row)}, split by each value on its own.` : `This file has no table of values for ${labelOf(row)}.`),
      tables.map((table) => valueTable(row, table)),
    );
  });
  return section("values", "Values", body, cutNote(value_tables, "tables of values", "xprobe measure --by NAME gives any."));
}
