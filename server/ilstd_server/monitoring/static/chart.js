// Curves over time, in SVG. A point is an array that begins with its time, and null is a gap.

function add(parent, tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

const scale = (from, to, start, end) => (x) => start + ((x - from) / (to - from)) * (end - start);

/** The stretches of points in which a column is known. */
function stretches(points, column) {
  const found = [[]];
  for (const point of points) point[column] === null ? found.push([]) : found.at(-1).push(point);
  return found.filter((stretch) => stretch.length);
}

/** Draw each of `lines`, a class with its column, over the band between two columns. */
function trace(svg, points, x, y, lines, [low, high] = []) {
  const path = (stretch, column) => stretch.map((p) => `${x(p[0])},${y(p[column])}`).join("L");
  for (const stretch of high ? stretches(points, high) : []) {
    const floor = low ? path(stretch.toReversed(), low) : `${x(stretch.at(-1)[0])},${y(0)}H${x(stretch[0][0])}`;
    add(svg, "path", { class: "band", d: `M${path(stretch, high)}L${floor}Z` });
  }
  for (const [kind, column] of Object.entries(lines)) {
    add(svg, "path", { class: kind, d: stretches(points, column).map((s) => `M${path(s, column)}h0`).join("") });
  }
}

/** A small curve with no axes, from zero up. */
export function sparkline(svg, points, column) {
  const { width, height } = svg.getBoundingClientRect();
  svg.replaceChildren();
  if (points.length < 2) return;
  const x = scale(points[0][0], points.at(-1)[0], 1, width - 1);
  const y = scale(0, Math.max(...points.map((p) => p[column])) || 1, height - 1, 1);
  trace(svg, points, x, y, { line: column }, [0, column]);
}

/** Curves with axes. Without a band, the vertical axis begins at zero. */
export function chart(svg, points, lines, band, otherwise) {
  const { width, height } = svg.getBoundingClientRect();
  const known = (some, columns) => some.flatMap((p) => columns.map((c) => p[c])).filter((v) => v !== null);
  svg.replaceChildren();
  if (!height) return;
  const values = known(points, Object.values(lines));
  if (!values.length) {
    add(svg, "text", { x: width / 2, y: height / 2, "text-anchor": "middle" }, otherwise);
    return;
  }
  // The first intervals may be so wide that the rest would look flat, so they are cut off.
  values.push(...(band ? known(points.slice(points.length / 5), band) : [0]));
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const span = most - least > 1e-9 * Math.abs(most) ? most - least : Math.abs(most) / 10 || 1;
  const power = 10 ** Math.floor(Math.log10(span / 4));
  const step = power * [1, 2, 5, 10].find((times) => times * power >= span / 4);
  const first = Math.floor(least / step);
  const last = Math.max(Math.ceil(most / step), first + 1);
  const ticks = Array.from({ length: last - first + 1 }, (_, k) => Number(((first + k) * step).toPrecision(12)));
  const labels = ticks.map((v) => (v && (step < 1e-5 || step > 1e7) ? v.toExponential() : v.toLocaleString("en", { maximumFractionDigits: 6 })));

  const left = Math.max(44, 14 + 6.5 * Math.max(...labels.map((label) => label.length)));
  const [start, end, bottom] = [points[0][0], points.at(-1)[0], height - 20];
  const [x, y] = [scale(start, end, left, width - 2), scale(ticks[0], ticks.at(-1), bottom, 8)];
  ticks.forEach((tick, k) => {
    add(svg, "line", { class: "grid", x1: left, x2: width, y1: y(tick), y2: y(tick) });
    add(svg, "text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, labels[k]);
  });
  const format = end - start > 86400 ? { dateStyle: "short", timeStyle: "short" } : { timeStyle: "medium" };
  ["start", "middle", "end"].forEach((anchor, k) => {
    const time = start + (k / 2) * (end - start);
    add(svg, "text", { x: x(time), y: height - 3, "text-anchor": anchor }, new Date(1000 * time).toLocaleString([], { ...format, hourCycle: "h23" }));
  });
  trace(add(svg, "svg", { height: bottom + 1 }), points, x, y, lines, band);
}
