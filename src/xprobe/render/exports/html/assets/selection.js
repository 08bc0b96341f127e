// Holds the page's one selection: a row, and one of its listed instances. The address has it too,
// so that a link or a reload comes back to it.

const rows = report.rows.shown.map((row, index) => ({ ...row, index }));
const selection = { row: 0, instance: 0 };
const rowListeners = [];
const instanceListeners = [];

function instancesOf(row) {
  return report.instances.shown[row] ?? [];
}

// Each of these two calls its listener now, and again whenever that part of the selection changes.
function onRowSelected(listener) {
  rowListeners.push(listener);
  listener();
}

function onInstanceSelected(listener) {
  instanceListeners.push(listener);
  listener();
}

function isSelected(row, instance) {
  return row === selection.row && (instance === undefined || instance === selection.instance);
}

// Returns the attributes of a node that selects a row or an instance, and shows whether it is.
function choosing({ row, instance }, attributes = {}) {
  const click = ({ currentTarget }) => select(row, instance, currentTarget);
  const state = { "data-row": row, "data-instance": instance, "aria-pressed": isSelected(row, instance) };
  return { on: { click }, ...attributes, ...state };
}

function chooser(target, attributes, ...children) {
  return html("button", choosing(target, attributes), children);
}

// Changes the selection. What the reader clicked, or else the section in view, stays where it is
// in the window, however the height of the page above it changes.
function select(row, instance, clicked) {
  const top = (node) => node.getBoundingClientRect().top;
  const reachesIn = (node) => node.getBoundingClientRect().bottom > innerHeight / 4;
  const inView = [...document.querySelectorAll("section")].find(reachesIn);
  const anchors = [clicked, inView].filter(Boolean).map((node) => [node, top(node)]);
  applySelection(row, instance ?? (row === selection.row ? selection.instance : 0));
  history.replaceState(null, "", `#row=${selection.row}&instance=${selection.instance}`);
  const [anchor, before] = anchors.find(([node]) => node.isConnected) ?? [];
  if (!anchor) return;
  const wanted = scrollY + top(anchor) - before;
  document.body.style.minHeight = `${wanted + innerHeight}px`;
  scrollTo(scrollX, wanted);
}

function applySelection(row, instance) {
  const isNewRow = row !== selection.row;
  Object.assign(selection, { row, instance });
  for (const listener of [...(isNewRow ? rowListeners : []), ...instanceListeners]) listener();
  for (const node of document.querySelectorAll("[data-row]")) {
    const { row, instance } = node.dataset;
    node.setAttribute("aria-pressed", isSelected(Number(row), instance && Number(instance)));
  }
}

// Scrolls to a section. The browser's Back button returns to where the reader was.
function goTo(id) {
  history.pushState(null, "", location.hash || "#");
  document.getElementById(id).scrollIntoView();
}

function sectionLink(id, text) {
  const click = (event) => {
    event.preventDefault();
    goTo(id);
  };
  return html("a", { href: `#${id}`, on: { click } }, text);
}

// Returns the row and the instance that the address names, or else those to start with.
function addressed() {
  const [, row, instance] = (/^#row=(\d+)&instance=(\d+)$/.exec(location.hash) ?? []).map(Number);
  if (row in rows) return [row, instance in instancesOf(row) ? instance : 0];
  const slow = report.explained.shown.slice(0, CONCLUDED_ROWS).findIndex((judgement) => judgement.slow_instances);
  // A tool's own bookkeeping, such as kineto.trace, is a poor first thing to see.
  const plain = report.explained.count ? 0 : rows.findIndex((one) => one.count > 1 && !one.kind.includes("."));
  return [slow in rows ? slow : Math.max(plain, 0), 0];
}
