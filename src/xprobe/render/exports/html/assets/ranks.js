// Ranks side by side. Only durations are compared, so the ranks may be on any hosts.

// A rank is marked once it is this many times the middle rank.
const NOTABLE_RATIO = 1.2;

function rankTable(key) {
  const { ranks, by_rank, measurements } = report;
  const show = key === "count" ? number : duration;
  const rows = by_rank.shown.slice(0, measurements.shown.length).map((figures, at) => {
    const values = figures.map((each) => each[key]).sort((a, b) => a - b);
    const middle = values[Math.ceil(values.length / 2) - 1];
    const ratio = values.length > 1 && middle > 0 ? values.at(-1) / middle : undefined;
    const byRank = new Map(figures.map((each) => [each.rank ?? null, each]));
    return { ...measurements.shown[at], byRank, middle, ratio, most: values.at(-1) };
  });
  const rankColumn = (rank) =>
    figureColumn(
      rank === null ? "no rank" : `rank ${rank}`,
      (row) => row.byRank.get(rank)?.[key],
      (value, row) => {
        const isHigh = row.ratio !== undefined && value >= NOTABLE_RATIO * row.middle;
        const style = { "--share": percent(row.most > 0 ? Math.max(value, 0) / row.most : 0) };
        const title = `count ${number(row.byRank.get(rank).count)}`;
        return html("span", { class: isHigh ? "meter high" : "meter", style, title }, show(value));
      },
    );
  const columns = [
    nameColumn((row) => row.name),
    textColumn("kind", (row) => row.kind),
    figureColumn("highest ÷ middle", (row) => row.ratio, (ratio) => `${ratio.toFixed(2)}×`),
    ...ranks.shown.map(rankColumn),
  ];
  return new Table(columns, rows).node;
}

function ranksSection() {
  const { ranks, by_rank, measurements } = report;
  if (ranks.count < 2) return null;
  const body = html("div", {}, rankTable("p50"));
  const keys = Object.fromEntries(["p50", "p99", "max", "total", "count"].map((key) => [key, key]));
  return section(
    "ranks",
    "Ranks",
    note(
      `A rank is marked where it is ${NOTABLE_RATIO}× the middle rank or more. An empty cell has no spans. `,
      "In a collective, the ranks that wait look slow, and the late one looks fast.",
    ),
    choice("Compare", keys, (key) => refill(body, rankTable(key))),
    body,
    cutNote({ shown: by_rank.shown, count: measurements.count }, "rows by rank", "xprobe measure --by rank gives all."),
    cutNote(ranks, "ranks"),
  );
}
