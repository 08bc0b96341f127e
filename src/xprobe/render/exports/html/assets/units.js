// Formats figures as the terminal does.

function number(value) {
  return value.toLocaleString("en-US");
}

function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function duration(ns) {
  if (ns === undefined) return "–";
  const size = Math.abs(ns);
  if (size < 999.5) return `${ns.toFixed(0)} ns`;
  const [unit, scale] = size < 999.5e3 ? ["µs", 1e3] : size < 999.5e6 ? ["ms", 1e6] : ["s", 1e9];
  const decimals = size / scale < 9.995 ? 2 : size / scale < 99.95 ? 1 : 0;
  return `${(ns / scale).toFixed(decimals)} ${unit}`;
}

// All the times in plots and lists have one unit, so that they can be matched by eye.
const LONGEST_PLOT_NS = report.charts.shown
  .flatMap((charts) => charts.timelines)
  .reduce((most, timeline) => Math.max(most, timeline.length_ns), 0);

// Words a time that counts from the first measured start on its clock.
function moment(ns) {
  const [unit, scale] = LONGEST_PLOT_NS >= 1e9 ? ["s", 1e9] : LONGEST_PLOT_NS >= 1e6 ? ["ms", 1e6] : ["µs", 1e3];
  return `${ns < 0 ? "" : "+"}${(ns / scale).toFixed(3)} ${unit}`;
}

// Words such a time for an axis, without the zeros at its end.
function roundMoment(ns) {
  return moment(ns).replace(/\.?0+ /, " ");
}

function percent(share) {
  return `${(100 * share).toFixed(1)}%`;
}

function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}
