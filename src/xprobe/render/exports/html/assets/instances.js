// Shows the selected row: its charts, its verdict, and its slow instances beside the typical one.

function processOf({ pid, rank }) {
  return rank === undefined ? `pid ${pid}` : `rank ${rank}, pid ${pid}`;
}

function whoRan(instance) {
  const { pid, tid, step, name } = instance;
  const place = joined([processOf(instance), tid && tid !== pid && `tid ${tid}`], ", ");
  return joined([step === undefined ? name : `step ${step}`, place]);
}

// Words why an instance took as long as it did, if it was explained.
function causeOf({ why, cause, stalled, details }) {
  if (why) return why;
  if (stalled === false) return "no slower than usual, beyond jitter";
  return cause && cause !== "unknown" && joined([partName(cause), ...details.map(({ what }) => what)], ", ");
}

// A bar that is all but wholly unknown says no more than the latency does.
function isKnown(times) {
  return Boolean(times) && times.unknown < 0.99 * sum(Object.values(times));
}

function instanceList(row) {
  const instances = instancesOf(row.index);
  const typical_ns = report.explained.shown[row.index]?.typical_ns;
  const hasParts = instances.some((instance) => isKnown(instance.breakdown_ns));
  const cells = (title, latency_ns, at, times, ...remarks) => [
    html("span", { class: "place" }, title),
    html("b", {}, duration(latency_ns)),
    html("span", { class: "at" }, at),
    partsBar(hasParts ? times : { latency: latency_ns }, row.latency_ns.max),
    html("small", {}, hasParts && html("span", {}, largestParts(times)), hasParts && remarks.length && " · ", joined(remarks)),
  ];
  const item = (instance, index) => {
    const remarks = [causeOf(instance), instance.values, whoRan(instance)];
    const own = cells(`#${instance.place}`, instance.latency_ns, moment(instance.at_ns), instance.breakdown_ns, ...remarks);
    return chooser({ row: row.index, instance: index }, { class: "instance" }, own);
  };
  const lacksTypical = row.index in report.explained.shown && !typical_ns;
  return [
    html("h4", {}, instances.some(({ place }, index) => place > index + 1) ? "The slowest, and the slowest of each other cause" : "The slowest"),
    hasParts && partsLegend([typical_ns, ...instances.map((instance) => instance.breakdown_ns)]),
    typical_ns && row.count > 1 && html("div", { class: "instance" }, cells("typical", row.latency_ns.p50, "", typical_ns)),
    instances.map(item),
    lacksTypical && note("Only slow spans were kept, so there is no typical one to compare with."),
  ];
}

// Returns what the conclusion has not already said of a row.
function restOfVerdict(row) {
  const judgement = report.explained.shown[row.index];
  if (!judgement) {
    return row.flags && note("This row is not explained here. ", code("xprobe explain"), " takes the same flags, and so does ", code("xprobe export"), ".");
  }
  const causes = causesList(row.index, Infinity);
  const hasMore = causes || judgement.findings.length || judgement.remarks.length;
  return [
    html("p", { class: "judgement" }, html("b", {}, "Verdict: "), sentence(judgement.text)),
    hasMore &&
      html(
        "details",
        { open: row.index >= CONCLUDED_ROWS ? "" : undefined },
        html("summary", {}, "All its causes, and the parts that grew"),
        causes,
        findingsList(judgement),
        judgement.remarks.map((text) => html("p", { class: "remark" }, sentence(text))),
        nextCommand(judgement.next_command),
      ),
  ];
}

function rowDetails(row) {
  const charts = report.charts.shown[row.index];
  const heading = [
    html("h3", {}, labelOf(row), " ", html("small", {}, row.kind)),
    row.name !== row.short_name && html("p", { class: "note full-name" }, row.name),
    note(
      row.flags
        ? ["To measure it: ", code("xprobe measure FILE"), " ", html("code", { class: "command flags" }, row.flags), " "]
        : "No selector is shown, as none that could be pasted would match. ",
      row.match !== "exact" && `Paired by ${row.match} (confidence: ${row.confidence}).`,
    ),
  ];
  if (!row.count) return [heading, note("None of these had both ends, so there is no latency.")];
  return [
    heading,
    restOfVerdict(row),
    charts
      ? chartsOf(row, charts, instancesOf(row.index))
      : cutNote({ shown: report.charts.shown, count: report.rows.count }, "rows' charts"),
    instancesOf(row.index).length
      ? instanceList(row)
      : cutNote({ shown: report.instances.shown, count: report.rows.count }, "rows' slowest instances"),
  ];
}

function selectedSection() {
  if (!rows.length) return null;
  const card = html("div", { class: "card" });
  onRowSelected(() => refill(card, rowDetails(rows[selection.row])));
  onInstanceSelected(() => {
    const mark = card.querySelector(`.listed[data-instance="${selection.instance}"]`);
    mark?.parentNode.append(mark);
  });
  return section("selected", "Selected row", card);
}
