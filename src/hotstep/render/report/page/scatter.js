// Points under roofs, on logarithmic axes. Each point is a link, so it is SVG and not a canvas.

const BOUNDS = { compute: "forward", memory: "backward", overhead: "data" };
const MARGIN = { left: 80, right: 14, top: 14, bottom: 40 };
const NAMED_POINTS = 5;

// From values to pixels, over whole decades. Bytes go by fours, which their units divide.
function logScale(values, { unit }, start, end) {
  const base = unit === "bytes" ? 4 : 10;
  const power = (value) => Math.log(value) / Math.log(base);
  const low = Math.floor(power(Math.min(...values)) - 0.15);
  const high = Math.ceil(power(Math.max(...values)) + 0.15);
  const every = Math.ceil(((high - low) * (end > start ? 70 : 30)) / Math.abs(end - start));
  const ticks = [];
  for (let at = low; at <= high; at += every) ticks.push(base ** at);
  return Object.assign((value) => start + ((end - start) * (power(value) - low)) / (high - low), { ticks });
}

class Scatter {
  constructor(block) {
    this.block = block;
    this.details = new Details();
    this.canvas = element("div", { class: "scatter" });
    const bounds = Object.entries(BOUNDS).filter(([bound]) => block.points.some((point) => point.bound === bound));
    const key = legend(bounds.map(([bound, name]) => [`bound by ${bound}`, name]));
    const caption = element("div", { class: "caption" }, element("h2", {}, block.title), key);
    const parts = [caption, this.details.element, this.canvas, paragraphs(block.notes, "notes")];
    this.element = element("section", { class: "card" }, parts);
    this.paint = onNewWidth(caption, (width) => this.draw(width, narrow.matches ? 280 : 340));
    this.details.show(block.points[0], block.points[0].facts);
  }

  draw(width, height) {
    const { points, roofs, title } = this.block;
    const [left, right, top, bottom] = [MARGIN.left, width - MARGIN.right, MARGIN.top, height - MARGIN.bottom];
    const ridges = roofs.map(({ corners }) => corners.at(-1));
    const slopes = this.block.x.unit === "number" ? ridges.map(([at]) => at) : [];
    const x = logScale([...points.map((point) => point.x), ...slopes], this.block.x, left, right);
    const y = logScale([...points.map((point) => point.y), ...ridges.map(([, at]) => at)], this.block.y, bottom, top);
    const text = (at, up, words, more) => element("svg:text", { x: at, y: up, ...more }, words);
    const line = (x1, y1, x2, y2) => element("svg:line", { x1, y1, x2, y2 });
    const end = { "text-anchor": "end" };
    const axes = [
      ...x.ticks.flatMap((tick) => [
        line(x(tick), top, x(tick), bottom),
        text(x(tick), bottom + 15, UNITS[this.block.x.unit](tick), x(tick) > right - 20 ? end : { "text-anchor": "middle" }),
      ]),
      ...y.ticks.flatMap((tick) => [
        line(left, y(tick), right, y(tick)),
        text(left - 5, y(tick) + 4, UNITS[this.block.y.unit](tick) + (this.block.y.unit === "bytes" ? "/s" : ""), end),
      ]),
      text((left + right) / 2, height - 5, this.block.x.heading, { "text-anchor": "middle" }),
    ];
    const above = roofs.flatMap(({ name, corners }) => {
      const at = corners.map(([across, up]) => [x(across), y(up)]);
      const path = [[Math.min(left, at[0][0]), at[0][1]], ...at, [Math.max(right, at.at(-1)[0]), at.at(-1)[1]]];
      return [element("svg:polyline", { points: path.join(" ") }), text(right - 4, at.at(-1)[1] - 5, name, end)];
    });
    const box = [left, 0, right - left, bottom];
    const clipped = element("svg:svg", { x: left, width: box[2], height: bottom, viewBox: box.join(" ") }, above);
    const radius = (point) => 3.5 + 13 * Math.sqrt(point.ns / points[0].ns);
    const dots = points.map((point) => {
      const dot = element("svg:circle", { cx: x(point.x), cy: y(point.y), r: radius(point) });
      dot.style.fill = `var(--${BOUNDS[point.bound] ?? "other"})`;
      const describe = () => this.details.show(point, point.facts);
      const attributes = { "aria-label": [point.name, ...point.facts].join(", "), mouseover: describe, focus: describe };
      return element("svg:a", { ...(point.route && linkTo(point.route)), ...attributes }, dot);
    });
    const named = [];
    for (const point of points) {
      const isClear = (other) => other.name !== point.name && (Math.abs(x(other.x) - x(point.x)) > 200 || Math.abs(y(other.y) - y(point.y)) > 22);
      if (named.length < NAMED_POINTS && point.ns > points[0].ns / 10 && named.every(isClear)) named.push(point);
    }
    const names = named.map((point) => {
      const side = x(point.x) > (left + right) / 2 ? -1 : 1;
      return text(x(point.x) + side * (radius(point) + 3), y(point.y) + 4, point.name, { class: "name", ...(side < 0 && end) });
    });
    this.canvas.replaceChildren(element("svg:svg", { width, height, role: "group", "aria-label": title }, axes, clipped, dots, names));
  }
}
