// Shows the ranks side by side. Only durations are compared, so the ranks may be on any hosts.

function isStraggler(row, rank) {
  const { straggler } = report;
  return straggler?.rank === rank && straggler.kind === row.kind && straggler.name === row.name;
}

function stragglerSentence() {
  const { straggler, why_no_straggler } = report;
  if (!straggler) return html("p", { class: "straggler" }, why_no_straggler);
  const heading = html("strong", {}, `Rank ${straggler.rank} is the straggler: `);
  return html("p", { class: "straggler" }, heading, straggler.text);
}

function rankTable(key) {
  const { ranks, by_rank, measurements } = report;
  const show = key === "count" ? number : duration;
  const rows = by_rank.shown.slice(0, measurements.shown.length).map((figures, at) => {
    const values = figures.map((ofRank) => ofRank[key]).sort((a, b) => a - b);
    const middle = values[Math.ceil(values.length / 2) - 1];
    const ratio = values.length > 1 && middle > 0 ? values.at(-1) / middle : undefined;
    const byRank = new Map(figures.map((ofRank) => [ofRank.rank ?? null, ofRank]));
    return { ...measurements.shown[at], byRank, ratio, most: values.at(-1) };
  });
  const rankColumn = (rank) =>
    figureColumn(
      rank === null ? "no rank" : `rank ${rank}`,
      (row) => row.byRank.get(rank)?.[key],
      (value, row) => {
        const isHigh = isStraggler(row, rank);
        const style = { "--share": percent(row.most > 0 ? Math.max(value, 0) / row.most : 0) };
        const title = `count ${number(row.byRank.get(rank).count)}`;
        return html("span", { class: isHigh ? "meter high" : "meter", style, title }, show(value));
      },
    );
  const columns = [
    nameColumn((row) => row.name),
    splitColumn(),
    textColumn("kind", (row) => row.kind),
    figureColumn("highest ÷ middle", (row) => row.ratio, (ratio) => `${ratio.toFixed(2)}×`),
    ...ranks.shown.map(rankColumn),
  ];
  return new Table(columns, rows).node;
}

function ranksSection() {
  const { ranks, by_rank, measurements } = report;
  if (ranks.count < 2) return null;
  const body = html("div", {}, rankTable("total"));
  const keys = Object.fromEntries(["total", "p50", "p99", "max", "count"].map((key) => [key, key]));
  return section(
    "ranks",
    "Ranks",
    stragglerSentence(),
    note(
      "The straggler is marked in the span that shows it. An empty cell has no spans. ",
      "In a collective, the ranks that wait look slow, and the late one looks fast.",
    ),
    choice("Compare", keys, (key) => refill(body, rankTable(key))),
    body,
    cutNote({ shown: by_rank.shown, count: measurements.count }, "rows by rank", "xprobe measure --by rank gives all."),
    cutNote(ranks, "ranks"),
  );
}
