// Puts the sections together. A section with nothing to show is null.

[selection.row, selection.instance] = addressed();

const sections = [
  conclusionSection(),
  qualitySection(),
  latenciesSection(),
  selectedSection(),
  timelineSection(),
  valuesSection(),
  stepsSection(),
  gpuSection(),
  pathSection(),
  ranksSection(),
  flamesSection(),
  instantsSection(),
  capturesSection(),
].filter(Boolean);

// Returns a list of the first rows, which always shows the selected one.
function rowPicker() {
  const list = html("select", { "aria-label": "Selected row", on: { change: () => select(Number(list.value)) } });
  onRowSelected(() => {
    const offered = rows.filter((row) => row.index < 30 || row.index === selection.row);
    const hasTwin = (row) => offered.some((other) => other !== row && labelOf(other) === labelOf(row));
    const option = (row) => html("option", { value: row.index }, labelOf(row), hasTwin(row) && ` (${row.kind})`);
    refill(list, offered.map(option)).value = selection.row;
  });
  return list;
}

const otherCaptures = report.recordings.count - 1;
const subject =
  report.recordings.shown[0].file.split("/").at(-1) +
  (otherCaptures ? ` and ${number(otherCaptures)} more` : "");

document.title = `${subject} · xprobe`;
document.body.append(
  html("h1", {}, subject),
  html("div", { class: "navigation" }, html("nav", {}, sections.map(({ id, firstChild }) => sectionLink(id, firstChild.textContent))), rows.length > 1 && rowPicker()),
  html("main", {}, sections),
  html(
    "footer",
    {},
    note(`Made by xprobe ${report.version}. Text longer than ${report.longest_text} characters is cut, and ends in “…”.`),
  ),
);
addEventListener("popstate", () => applySelection(...addressed()));
