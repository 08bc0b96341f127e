// Says what the capture shows, in the words of `xprobe explain`.

const CONCLUDED_ROWS = 3;
const CONCLUDED_CAUSES = 5;
const CONCLUDED_THREADS = 5;

function sentence(text) {
  return text.endsWith("…") ? text : `${text}.`;
}

function nextCommand(text) {
  return text && html("p", { class: "note next" }, "Next: ", command(text));
}

// Returns a button that selects something, and goes to the section that shows it.
function jump(id, row, instance, ...children) {
  const click = () => {
    goTo(id);
    select(row, instance);
  };
  return html("button", { class: "link", on: { click } }, children);
}

// Returns a finding as a list item. Its text has the first detail, so only later ones are added.
function findingItem({ text, details, instances, mean_ns }) {
  const more = ({ what, ns }) => {
    const detail_ns = ns / instances;
    return note(`${Math.round(100 * Math.min(detail_ns / mean_ns, 1))}% (${duration(detail_ns)}) of that: ${what}`);
  };
  return html("li", {}, sentence(text), details.slice(1).map(more));
}

function findingsList({ findings }) {
  return findings.length > 0 && html("ul", { class: "findings" }, findings.map(findingItem));
}

// Lists a row's first few root causes. Each has a bar for its share of the time lost.
function causesList(row, most) {
  const { causes, other_count, other_ns } = report.explained.shown[row];
  if (!causes.length) return null;
  const lost_ns = sum(causes.map((cause) => cause.excess_ns)) + other_ns;
  const hasProcesses = new Set(instancesOf(row).map(processOf)).size > 1;
  const item = ({ count, excess_ns, part, text }, index) => {
    const at = instancesOf(row).findIndex((instance) => instance.root_cause === index);
    const slowest = instancesOf(row)[at];
    return html(
      "li",
      {},
      html("span", { class: "lost" }, html("b", {}, `${number(count)} slow, ${duration(excess_ns)} lost`), partsBar({ [part]: excess_ns }, lost_ns)),
      html(
        "span",
        {},
        html("span", { class: "cause" }, text),
        slowest &&
          html(
            "small",
            {},
            jump("timeline", row, at, `Timeline of the slowest: ${duration(slowest.latency_ns)} at ${moment(slowest.at_ns)}`),
            hasProcesses && ` in ${processOf(slowest)}`,
            slowest.values && ` with ${slowest.values}`,
          ),
      ),
    );
  };
  const rest = causes.slice(most);
  const restCount = sum(rest.map((cause) => cause.count)) + other_count;
  const rest_ns = sum(rest.map((cause) => cause.excess_ns)) + other_ns;
  return [
    html("ul", { class: "causes" }, causes.slice(0, most).map(item)),
    restCount && note(`… and ${number(restCount)} slow with other causes, ${duration(rest_ns)} lost.`),
  ];
}

function rowVerdict(row) {
  const judgement = report.explained.shown[row.index];
  return html(
    "div",
    { class: "verdict" },
    html("h3", {}, jump("selected", row.index, 0, labelOf(row)), ": ", sentence(judgement.text)),
    causesList(row.index, CONCLUDED_CAUSES),
    judgement.needs_findings && findingsList(judgement),
    judgement.remarks.map((text) => html("p", { class: "remark" }, sentence(text))),
    nextCommand(judgement.next_command),
  );
}

function gpuVerdict({ steps, text, findings, next_command }) {
  const row = rows.find((one) => one.name === steps);
  return html(
    "div",
    { class: "verdict" },
    html("h3", {}, row ? jump("timeline", row.index, 0, row.short_name) : (steps ?? "GPU"), ": ", sentence(text)),
    findings.map((finding) => html("p", { class: "remark" }, sentence(finding))),
    report.devices.count && note(sectionLink("gpu", "The devices, the top kernels and the idle time")),
    nextCommand(next_command),
  );
}

// Where there is no unit of work, each thread's time stands in for a verdict.
function threadVerdict({ pid, tid, name, breakdown_ns, parts }) {
  const whole_ns = sum(Object.values(breakdown_ns));
  const item = ({ part, ns, text }) =>
    html(
      "li",
      {},
      html("span", { class: "lost" }, html("b", {}, `${percent(ns / whole_ns)}, ${duration(ns)}`), partsBar({ [part]: ns }, whole_ns)),
      html("span", { class: "cause" }, text),
    );
  return html(
    "div",
    { class: "verdict" },
    html("h3", {}, name ?? `thread ${tid}`, " ", html("small", {}, `pid ${pid}, tid ${tid}`)),
    html("ul", { class: "causes" }, parts.map(item)),
  );
}

// With nothing explained, the figures alone say where to look.
function withoutVerdict() {
  const timed = rows.filter((row) => row.count && !row.kind.startsWith("kineto."));
  if (!timed.length) return html("h3", {}, "Nothing was timed, so there is no conclusion. The warnings below may say why.");
  const largest = timed.reduce((most, row) => (row.latency_ns.total > most.latency_ns.total ? row : most));
  const { total, p50, max } = largest.latency_ns;
  const figures = ` has the largest total: ${duration(total)} in ${counted(largest.count, "instance")}`;
  const spread = largest.count > 1 ? `, with a median of ${duration(p50)} and a maximum of ${duration(max)}.` : ".";
  return html(
    "div",
    { class: "verdict" },
    html("h3", {}, jump("selected", largest.index, 0, labelOf(largest)), figures, spread),
    note(report.why_unexplained ?? ["No row is explained, as the capture does not say which matters. Export it again with ", code("-e SELECTOR"), " to name one."]),
  );
}

// Says what changes how the conclusion must be read. The rest is among the warnings.
function conclusionCaveat() {
  const { dropped, complete, where, min_duration_ns } = report.quality;
  const text = joined(
    [
      dropped && `${counted(dropped, "event")} ${dropped === 1 ? "was" : "were"} dropped.`,
      !complete && "The capture is not complete.",
      where && `Only instances with ${where.join(" and ")} count.`,
      min_duration_ns && `Only instances of ${duration(min_duration_ns)} or more were kept.`,
    ],
    " ",
  );
  return text && html("p", { class: "caveat" }, text);
}

function conclusionSection() {
  const { bottleneck, straggler, collectives } = report;
  const explained = rows.slice(0, report.explained.shown.length);
  const own = explained.filter((row) => report.explained.shown[row.index].text !== bottleneck?.text);
  const verdicts = own.slice(0, CONCLUDED_ROWS).map(rowVerdict);
  if (bottleneck) {
    // What bounds the GPU comes first, unless the question was about other spans than the steps.
    const isFirst = !explained.length || explained.some((row) => row.name === bottleneck.steps);
    verdicts.splice(isFirst ? 0 : verdicts.length, 0, gpuVerdict(bottleneck));
  }
  const threads = report.threads.shown.map(threadVerdict);
  const moreThreads = threads.splice(CONCLUDED_THREADS);
  verdicts.push(...threads);
  // Where there are collectives, only they can name a straggler here.
  const hasStraggler = straggler && (straggler.evidence === "arrives_last" || !collectives.count);
  const more = own.length - CONCLUDED_ROWS;
  return section(
    "conclusion",
    "Conclusion",
    html(
      "div",
      { class: "card" },
      report.unit && html("p", { class: "note unit" }, report.unit),
      hasStraggler && html("div", { class: "verdict" }, stragglerSentence()),
      verdicts.length ? verdicts : withoutVerdict(),
      more > 0 && note(`${counted(more, "more row")} in the table below ${more > 1 ? "have" : "has"} a verdict too.`),
      moreThreads.length && html("details", {}, html("summary", {}, counted(moreThreads.length, "more thread")), moreThreads),
      cutNote(report.threads, "threads"),
      conclusionCaveat(),
    ),
  );
}
