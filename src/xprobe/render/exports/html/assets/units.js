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

function percent(share) {
  return `${(100 * share).toFixed(1)}%`;
}

function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}
