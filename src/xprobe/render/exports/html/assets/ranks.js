// Shows the ranks side by side. Only durations are compared, so the ranks may be on any hosts.

function isStraggler(row, rank) {
  const { straggler } = report;
  return Boolean(straggler) && straggler.rank === rank && straggler.kind === row.kind && straggler.name === row.name;
}

function stragglerSentence() {
  const { straggler, why_no_straggler } = report;
  if (!straggler) return html("p", { class: "straggler" }, why_no_straggler);
  const heading = html("strong", {}, `Rank ${straggler.rank} is the straggler: `);
  return html("p", { class: "straggler" }, heading, straggler.text);
}

function rankTable(key) {
  const { ranks, by_rank } = report;
  const show = key === "count" ? number : duration;
  const compared = by_rank.shown.slice(0, rows.length).map((figures, at) => {
    const values = figures.map((ofRank) => ofRank[key]).sort((a, b) => a - b);
    const middle = values[Math.ceil(values.length / 2) - 1];
    const ratio = values.length > 1 && middle > 0 ? values.at(-1) / middle : undefined;
    const byRank = new Map(figures.map((ofRank) => [ofRank.rank ?? null, ofRank]));
    return { ...rows[at], byRank, ratio, most: values.at(-1) };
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
    rowColumn(),
    splitColumn(),
    textColumn("kind", (row) => row.kind),
    figureColumn("highest ÷ middle", (row) => row.ratio, (ratio) => `${ratio.toFixed(2)}×`),
    ...ranks.shown.map(rankColumn),
  ];
  // The row that shows the straggler comes first.
  const shows = (row) => isStraggler(row, report.straggler?.rank);
  compared.sort((a, b) => shows(b) - shows(a) || b.latency_ns.total - a.latency_ns.total);
  return new Table(columns, compared).node;
}

function collectivesTable() {
  const arrivals = report.collectives.shown.flatMap((collectives) =>
    collectives.ranks.filter((rank) => rank.arrived_last).map((rank) => ({ ...collectives, ...rank })),
  );
  const columns = [
    nameColumn((row) => row.name),
    textColumn("group", (row) => row.group),
    figureColumn("count", (row) => row.count, number),
    figureColumn("ranks missing", (row) => row.missing_ranks || undefined, number),
    figureColumn("rank", (row) => row.rank, String),
    figureColumn("arrived last", (row) => row.arrived_last, number),
    figureColumn("cost", (row) => row.cost_ns),
  ];
  return [
    html("h3", {}, "Who arrived last, and what that cost each other rank"),
    html("div", { class: "collectives" }, new Table(columns, arrivals, "cost").node),
    cutNote(report.collectives, "collectives"),
  ];
}

function rankComparison() {
  const { ranks, by_rank } = report;
  const body = html("div", { class: "by-rank" }, rankTable("total"));
  const keys = Object.fromEntries(["total", "p50", "p99", "max", "count"].map((key) => [key, key]));
  return [
    html("h3", {}, "Each row by rank"),
    note(
      "The straggler is marked in the span that shows it. An empty cell has no spans. ",
      "In a collective, the ranks that wait look slow, and the late one looks fast.",
    ),
    choice("Compare", keys, (key) => refill(body, rankTable(key))),
    body,
    cutNote({ shown: by_rank.shown, count: report.rows.count }, "rows by rank", "xprobe measure --by rank gives all."),
    cutNote(ranks, "ranks"),
  ];
}

function ranksSection() {
  const [hasRanks, hasCollectives] = [report.ranks.count > 1, report.collectives.count > 0];
  if (!hasRanks && !hasCollectives) return null;
  return section("ranks", "Ranks", stragglerSentence(), hasCollectives && collectivesTable(), hasRanks && rankComparison());
}
