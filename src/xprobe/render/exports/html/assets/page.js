// Puts the sections together. A section with nothing to show is null.

const sections = [
  qualitySection(),
  latenciesSection(),
  explainSection(),
  ranksSection(),
  gpuSection(),
  flamesSection(),
  instantsSection(),
].filter(Boolean);

const otherCaptures = report.recordings.count - 1;
const subject =
  report.recordings.shown[0].file.split("/").at(-1) +
  (otherCaptures ? ` and ${number(otherCaptures)} more` : "");
const link = (part) => html("a", { href: `#${part.id}` }, part.firstChild.textContent);

document.title = `${subject} · xprobe`;
document.body.append(
  html("header", {}, html("h1", {}, subject), html("nav", {}, sections.map(link))),
  html("main", {}, sections),
  html(
    "footer",
    {},
    note(`Made by xprobe ${report.version}. Text longer than ${report.longest_text} characters is cut, and ends in “…”.`),
  ),
);
