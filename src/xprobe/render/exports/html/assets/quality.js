// Shows how far the capture can be trusted, and where it came from.

const FIRST_WARNINGS = 3;

function qualitySection() {
  const { quality, warnings } = report;
  const fact = (value, label, isBad = false) =>
    html("div", { class: isBad ? "fact bad" : "fact" }, html("b", {}, value), " ", label);
  const facts = [
    fact(number(quality.events), "events"),
    fact(number(quality.dropped), "dropped", quality.dropped > 0),
    fact(quality.complete ? "complete" : "not complete", "capture", !quality.complete),
    quality.skipped_lines && fact(number(quality.skipped_lines), "invalid lines skipped", true),
    quality.min_duration_ns && fact(duration(quality.min_duration_ns), "shortest kept", true),
    quality.where && fact(quality.where.join(" and "), "is true of all that is shown", true),
    quality.clock_error_ns && fact(duration(quality.clock_error_ns), "CUDA clock error, at most"),
  ];
  const warning = (notice) => html("li", {}, notice.message, " ", code(notice.code));
  const list = (notices) => html("ul", { class: "warnings" }, notices.map(warning));
  const rest = warnings.shown.slice(FIRST_WARNINGS);
  return section(
    "quality",
    warnings.count ? "Warnings" : "Quality",
    html("div", { class: "facts" }, facts),
    warnings.count && list(warnings.shown.slice(0, FIRST_WARNINGS)),
    rest.length && html("details", {}, html("summary", {}, counted(rest.length, "more warning")), list(rest)),
    cutNote(warnings, "warnings", "xprobe measure gives them all."),
  );
}

function capturesSection() {
  const { recordings } = report;
  const columns = [
    textColumn("file", (recording) => recording.file),
    textColumn("host", (recording) => recording.host),
    textColumn("command", (recording) => recording.command),
    textColumn("selectors", (recording) => recording.selectors),
    textColumn("format", (recording) => recording.imported_from),
    figureColumn("length, with set-up", (recording) => recording.duration_ns),
    textColumn("stopped by", (recording) => recording.stop_reason),
    figureColumn("dropped", (recording) => recording.dropped || undefined, number),
    textColumn("state", (recording) => (recording.complete ? undefined : "not complete")),
  ];
  return section(
    "captures",
    "Captures",
    new Table(columns, recordings.shown).node,
    cutNote(recordings, "captures", "Those with faults come first."),
  );
}
