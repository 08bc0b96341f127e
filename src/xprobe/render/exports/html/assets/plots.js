// Draws the scales, axes and frame of a plot.

const MARGIN = { left: 62, right: 28, top: 18, bottom: 24 };

// Both kinds of scale map a value to its share of the axis, from 0 to 1.
function linearScale(most, label) {
  const ticks = (count) => {
    const rough = Math.max(most / count, 1);
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = [1, 2, 5, 10].map((digit) => digit * power).find((size) => size >= rough);
    return Array.from({ length: Math.floor(most / step) + 1 }, (_, at) => at * step);
  };
  return { share: (value) => value / (most || 1), ticks, label };
}

// asinh is a logarithm that also takes zero and negative latencies.
function latencyScale(least, most) {
  const [low, whole] = [Math.asinh(least), Math.asinh(most) - Math.asinh(least)];
  const share = (value) => (whole ? (Math.asinh(value) - low) / whole : 0.5);
  const value = (at) => Math.sinh(low + at * whole);
  const ticks = (count) => {
    const powers = Array.from({ length: 19 }, (_, exponent) => 10 ** exponent);
    const roundestFirst = [[1], [2, 5], [3, 1.5, 4, 7]]
      .flatMap((digits) => digits.flatMap((digit) => powers.map((power) => digit * power)))
      .flatMap((tick) => [tick, -tick]);
    const spaced = (candidates) =>
      candidates.reduce((kept, tick) => {
        const isClear = kept.every((other) => Math.abs(share(other) - share(tick)) >= 1 / count);
        return tick >= least && tick <= most && isClear ? [...kept, tick] : kept;
      }, []);
    const round = spaced([0, ...roundestFirst]);
    return round.length > 1 ? round : spaced([least, most, value(0.5)]);
  };
  return { share, value, ticks, label: duration };
}

// Returns a plot that redraws itself when its width changes. `marks` takes two functions from a
// share of an axis to pixels, and returns what to draw.
function plot({ label, height, x, y, marks }) {
  const node = html("div", { class: "plot", style: { height: `${height}px` } });
  const draw = (width) => {
    const across = (share) => MARGIN.left + share * (width - MARGIN.left - MARGIN.right);
    const up = (share) => height - MARGIN.bottom - share * (height - MARGIN.top - MARGIN.bottom);
    const columns = x.ticks(Math.max((across(1) - across(0)) / 70, 2)).map((value) => {
      const at = across(x.share(value));
      return [
        svg("line", { class: "grid", x1: at, x2: at, y1: up(0), y2: up(0) + 5 }),
        svg("text", { x: at, y: height - 5, "text-anchor": "middle" }, x.label(value)),
      ];
    });
    const rows = y.ticks((up(0) - up(1)) / 26).map((value) => {
      const at = up(y.share(value));
      return [
        svg("line", { class: "grid", x1: across(0), x2: across(1), y1: at, y2: at }),
        svg("text", { x: across(0) - 7, y: at + 4, "text-anchor": "end" }, y.label(value)),
      ];
    });
    const base = svg("line", { class: "grid", x1: across(0), x2: across(1), y1: up(0), y2: up(0) });
    const frame = { width, height, role: "img", "aria-label": label };
    refill(node, svg("svg", frame, base, columns, rows, marks(across, up)));
  };
  new ResizeObserver(([{ contentRect }]) => contentRect.width && draw(contentRect.width)).observe(node);
  return node;
}
