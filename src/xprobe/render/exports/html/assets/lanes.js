// Draws the selected instance in time, with a lane for each thread, task and stream.

// A bar has its text on it if it is this share of the instance.
const LABELLED_SHARE = 0.04;
const WORK_COLORS = ["compute", "communication", "copy"];

function laneBar([at_ns, ns, color, textIndex, filled], texts, latency_ns, status) {
  const isState = color !== "span" && !WORK_COLORS.includes(color);
  const own = texts[textIndex];
  const text = isState && !own.startsWith(partName(color)) ? joined([partName(color), own], ": ") : own;
  const busy = filled < 100 && ns > latency_ns / 500 ? `, busy for ${filled}% of that` : "";
  const title = `${duration(ns)} from ${duration(at_ns)}${busy}: ${text}`;
  const style = {
    left: `${(100 * at_ns) / latency_ns}%`,
    width: `${(100 * ns) / latency_ns}%`,
    background: colorOf(color),
    opacity: Math.max(filled / 100, 0.3),
  };
  const tell = () => refill(status, title);
  const on = { mouseenter: tell, click: tell };
  // Work on a CPU comes in short bars, on which the function says more than the part.
  const label = color === "on_cpu" ? text.replace(/^.*? sampled in /, "") : text;
  return html("i", { title, "data-part": color, style, on }, ns >= LABELLED_SHARE * latency_ns && label);
}

function laneAxis(latency_ns, width) {
  const tick = (ns) =>
    ns < (1 - 50 / width) * latency_ns &&
    html("span", { style: { left: `${(100 * ns) / latency_ns}%` } }, ns ? duration(ns) : "0");
  return linearScale(latency_ns).ticks(Math.max(width / 90, 2)).map(tick);
}

// Returns a line from the waker's first strip to the sleeper's, which ends in an arrowhead.
function wakeArrow([at_ns, waker, sleeper], lanes, strips, latency_ns) {
  const [from, to] = [strips[waker], strips[sleeper]];
  const [start, end] = [from.offsetTop + 9, to.offsetTop + (waker > sleeper ? 18 : 0)];
  const style = {
    left: `${from.offsetLeft + (from.offsetWidth * at_ns) / latency_ns}px`,
    top: `${Math.min(start, end)}px`,
    height: `${Math.abs(start - end)}px`,
  };
  const title = `${lanes[waker].title} wakes ${lanes[sleeper].title} at ${duration(at_ns)}`;
  return html("b", { class: waker > sleeper ? "wake up" : "wake down", title, style });
}

function lanesPlot({ lanes, texts, wakeups, least_ns }, latency_ns) {
  const status = html("p", { class: "status" }, "Point at a bar, or tap it, for its time and its whole text.");
  const strip = (bars) => html("div", { class: "strip" }, bars.map((bar) => laneBar(bar, texts, latency_ns, status)));
  const strips = lanes.map(({ bars, spans }) => html("div", { class: "strips" }, bars.length && strip(bars), spans.map(strip)));
  const laneRow = ({ title, remark }, at) =>
    html("div", { class: "lane" }, html("div", { class: "who" }, html("b", {}, title), " ", html("small", {}, remark)), strips[at]);
  const [axis, arrows] = [html("div", { class: "axis" }), html("div")];
  const node = html("div", { class: "lanes" }, html("div", { class: "lane" }, html("div"), axis), lanes.map(laneRow), arrows);
  new ResizeObserver(() => {
    refill(axis, laneAxis(latency_ns, axis.offsetWidth || 1));
    refill(arrows, wakeups.map((wakeup) => wakeArrow(wakeup, lanes, strips, latency_ns)));
  }).observe(node);
  const colors = new Set(lanes.flatMap(({ bars, spans }) => [...bars, ...spans.flat()].map((bar) => bar[2])));
  return [
    legend([...colors].map((color) => [color, partName(color)])),
    node,
    status,
    note(
      `Time counts from the instance's start. Nothing under ${duration(least_ns)} has a bar of its own. `,
      "Of spans that nest more than eight deep, the mere wrappers and then the deepest are left out. ",
      wakeups.length > 0 && "An arrow is a wake-up. ",
      WORK_COLORS.some((color) => colors.has(color)) && "A stream has all its process's work of that time, whoever launched it; a pale bar is partly idle.",
    ),
  ];
}

function chainList(chain) {
  if (chain.length < 2 && chain.every((link) => link.part === "unknown")) return null;
  const item = ({ pid, tid, thread, task, rank, part, ns, what, stack }) =>
    html(
      "li",
      {},
      html("b", {}, task ?? thread ?? (tid ? `thread ${tid}` : "GPU")),
      ` (${joined([rank !== undefined && `rank ${rank}`, tid ? `tid ${tid}` : `pid ${pid}`], ", ")}): `,
      joined([`${partName(part)} for ${duration(ns)}`, what !== partName(part) && what], ", "),
      stack.length > 0 && note(code(stack.join(" ← "))),
    );
  return [
    html("h4", {}, chain.length > 1 ? "Its chain: each waited for the next, and the last is the root cause" : "Where most of the time went"),
    html("ol", { class: "chain" }, chain.map(item)),
  ];
}

function instanceTimeline(row, instance) {
  const timeline = report.lanes.shown.find((one) => one.row === row.index && one.instance === selection.instance);
  const cause = causeOf(instance);
  const lacking = instance.latency_ns > 0
    ? "To stay small, this file has no timeline of this instance. Export with the flags of its row to get one."
    : "This instance takes no time, so it has no timeline.";
  return [
    html("h3", {}, `#${instance.place} of ${labelOf(row)}: ${duration(instance.latency_ns)}`, cause && html("span", {}, `, ${cause}`)),
    note(joined([`At ${moment(instance.at_ns)}`, instance.time, whoRan(instance), `start_ns ${instance.start_ns}`])),
    instance.values && html("p", { class: "values" }, code(instance.values)),
    !timeline && html("p", { class: "cut" }, lacking),
    timeline && (timeline.lanes.length ? lanesPlot(timeline, instance.latency_ns) : note("Nothing else was recorded during it.")),
    chainList(instance.chain),
  ];
}

function timelineSection() {
  if (!report.instances.shown.some((instances) => instances.length)) return null;
  const [choices, body] = [html("div", { class: "choices" }), html("div")];
  const other = ({ place, latency_ns }, index) =>
    chooser({ row: selection.row, instance: index }, {}, `#${place} · ${duration(latency_ns)}`);
  onRowSelected(() => refill(choices, instancesOf(selection.row).map(other)));
  onInstanceSelected(() => {
    const instance = instancesOf(selection.row)[selection.instance];
    refill(body, instance ? instanceTimeline(rows[selection.row], instance) : note("The selected row has no listed instance."));
  });
  return section("timeline", "Timeline", html("div", { class: "card" }, choices, body));
}
