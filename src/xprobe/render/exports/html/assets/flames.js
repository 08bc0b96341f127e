// Draws flame graphs, with the outermost frame on top.

const FRAME_HEIGHT = 19;
// A frame with less than this share of the width is drawn only once it is zoomed into.
const NARROWEST_SHARE = 0.001;

function flameTree(nodes) {
  const frames = nodes.map(([, name, kind, total, own]) => ({ name, kind, total, own, children: [] }));
  nodes.forEach(([parent], at) => {
    frames[at].parent = frames[parent];
    frames[at].parent?.children.push(frames[at]);
  });
  return frames;
}

// Picks a frame's hue from its kind and name, so that a name has the same colour everywhere.
function frameHue({ name, kind }) {
  const hash = [...name].reduce((value, letter) => (value * 31 + letter.codePointAt(0)) % 9973, 0);
  return ({ kernel: 190, python: 90 }[kind] ?? 12) + (hash % 38);
}

// Adds up the frames that match. Parents come before their children, so a match inside a match
// counts once.
function matchedWeight(frames, isMatch) {
  const covered = new Set();
  let weight = 0;
  for (const frame of frames) {
    if (covered.has(frame.parent)) covered.add(frame);
    else if (isMatch(frame)) {
      covered.add(frame);
      weight += frame.total;
    }
  }
  return weight;
}

// A Python function's row has its module in front, which its frame lacks.
function isSelectedFrame({ name, parent }) {
  const row = rows[selection.row];
  if (!row || !parent) return false;
  return name === row.name || name === row.short_name || (row.kind === "python" && row.name.endsWith(`:${name}`));
}

function flameGraph({ sampler, nodes }) {
  const frames = flameTree(nodes.shown);
  const [root] = frames;
  const isWaits = sampler === "wait";
  const weigh = sampler === null || isWaits ? duration : (count) => counted(count, "sample");
  const describe = ({ name, total, own }) =>
    `${weigh(total)} (${percent(total / root.total)}), self ${weigh(own)}: ${name}`;
  const canvas = html("div", { class: "frames" });
  const status = html("p", { class: "status" }, describe(root));
  const matched = html("span", { class: "note" });
  const viewport = html("div", { class: "flames" }, canvas);
  // This has each earlier zoom, with how far the graph was scrolled then.
  const earlier = [];
  let [zoomed, wanted, mostRows] = [root, null, 0];
  const isMatch = (frame) => wanted && frame !== root && wanted(frame.name);

  const show = (frame, scrollTop) => {
    zoomed = frame;
    draw();
    viewport.scrollTop = scrollTop;
    canvas.querySelector(".zoomed").focus({ preventScroll: true });
  };
  const zoom = (frame, scrollTop = viewport.scrollTop) => {
    if (frame === zoomed) return;
    earlier.push([zoomed, viewport.scrollTop]);
    show(frame, scrollTop);
  };
  const goBack = () => earlier.length && show(...earlier.pop());
  const back = html("button", { class: "back", on: { click: goBack } }, "← Back");
  const reset = html("button", { class: "reset", on: { click: () => zoom(root, 0) } }, "Show all");
  const where = html("span", { class: "note where" });

  const place = (depth, left, width) => ({
    top: `${depth * FRAME_HEIGHT}px`,
    left: `${100 * left}%`,
    width: `${100 * width}%`,
  });
  const box = (frame, ...where) => {
    const showStatus = () => refill(status, describe(frame));
    const click = () => zoom(frame);
    const state = [isMatch(frame) && "match", frame === zoomed && "zoomed", isSelectedFrame(frame) && "selected"];
    const style = { ...place(...where), "--hue": frameHue(frame) };
    const on = { click, mouseenter: showStatus, focus: showStatus };
    return html("button", { class: joined(state, " "), title: describe(frame), style, on }, frame.name);
  };

  function draw() {
    const callers = [];
    for (let frame = zoomed.parent; frame; frame = frame.parent) callers.unshift(frame);
    const boxes = callers.map((frame, depth) => box(frame, depth, 0, 1));
    const waiting = [[zoomed, callers.length, 0]];
    let depths = 0;
    for (const [frame, depth, start] of waiting) {
      boxes.push(box(frame, depth, start, frame.total / zoomed.total));
      let left = start;
      for (const child of frame.children) {
        if (child.total < NARROWEST_SHARE * zoomed.total) break;
        waiting.push([child, depth + 1, left]);
        left += child.total / zoomed.total;
      }
      // Left blank, the callees that are not drawn would pass for the frame's own time.
      const rest = start + (frame.total - frame.own) / zoomed.total - left;
      const hasRest = rest >= NARROWEST_SHARE;
      const title = "Callees too small to show";
      if (hasRest) boxes.push(html("i", { title, style: place(depth + 1, left, rest) }));
      depths = Math.max(depths, hasRest ? depth + 2 : depth + 1);
    }
    // The graph never gets lower, as the page would jump under the reader.
    mostRows = Math.max(mostRows, depths);
    refill(canvas, boxes).style.height = `${mostRows * FRAME_HEIGHT}px`;
    [back.disabled, reset.disabled] = [!earlier.length, zoomed === root];
    refill(where, zoomed !== root && `Zoomed to ${percent(zoomed.total / root.total)} of all.`);
  }

  const search = (test) => {
    wanted = test;
    const share = percent(matchedWeight(frames, isMatch) / root.total);
    refill(matched, wanted && ` ${nodes.count > frames.length ? "At least " : ""}${share} matches.`);
    draw();
  };
  onRowSelected(draw);
  const keydown = ({ key, target }) => key === "Escape" && target.type !== "search" && goBack();
  return html(
    "div",
    { class: "card", on: { keydown } },
    html("h3", {}, sampler === null ? "Spans" : `${isWaits ? "Time off the CPU: " : ""}${sampler}:sample`),
    isWaits &&
      note(
        "Widths are time asleep, summed over threads, so idle threads often dominate. ",
        "Sleeps under about 1 ms, those that had not ended, those in page faults, and waits for a CPU are missing. ",
        "The times of frequent waits are estimates.",
      ),
    sampler === null &&
      note(
        "Widths are time in spans, summed over threads and GPU streams, so they can exceed the capture's length. ",
        "A span that outlives the one in which it began is a root.",
      ),
    html("div", { class: "tools" }, back, reset, searchBox("Highlight by words", search), matched, where),
    viewport,
    status,
    cutNote(nodes, "frames", "They are the widest; export --format folded gives all."),
  );
}

function flamesSection() {
  const graphs = report.flame_graphs;
  if (!graphs.count) return null;
  return section(
    "flames",
    "Flame graph",
    note(
      "These are of the whole capture, and the selected row's frames are outlined. Callers are above callees, widest first. ",
      "Choose a frame to zoom in; Back or Esc undoes that. Hatching is callees too small to show.",
    ),
    graphs.shown.map(flameGraph),
    cutNote(graphs, "samplers"),
  );
}
