// The flame graph, drawn by d3-flame-graph, with a search box and a cursor for the keyboard.

const FAMILIES = ["your code", "library", "module", "operator", "backward operator", "device"];
const TONES = {
  slower: "slower",
  faster: "faster",
  added: "added",
  up: "up, noise unknown",
  down: "down, noise unknown",
};
const MOST_DRAWN = 1200; // at once; zooming in brings the narrower ones
const FLAME_HELP =
  "Click a frame to zoom. Arrow keys move, Enter zooms, Escape zooms out, and O opens the frame.";

class Flame {
  constructor(block) {
    Object.assign(this, { block, graph: block.graphs[0], width: 0, term: "" });
    this.frames = block.frames.map((frame) => {
      const [name, label, place, family, route] = frame.map((at) => texts[at]);
      const words = `${name}\n${place}`.toLowerCase();
      return { name, label, place, family, route, words };
    });
    this.canvas = element("div", {
      class: "flame",
      tabindex: 0,
      role: "application",
      "aria-label": `Flame graph. ${FLAME_HELP}`,
      keydown: (event) => this.press(event),
      mouseleave: () => this.describe(this.cursor),
    });
    this.details = element("div", { class: "details", "aria-live": "polite" });
    this.matches = element("span", { class: "count", role: "status" });
    this.notes = element("div");
    const choice = (label, options, choose) => {
      const rebuild = (at) => (choose(at), this.build());
      return options.length > 1 && selector(label, options.map((each) => each.title), rebuild);
    };
    const tools = element(
      "div",
      { class: "tools" },
      searchBox("Search frames", (term) => this.search(term)),
      choice("Width", this.graph.widths, (at) => (this.width = at)),
      choice("Show", block.graphs, (at) => (this.graph = block.graphs[at])),
      button({ click: () => this.chart.resetZoom() }, "Zoom out"),
      this.matches,
    );
    const parts = [tools, this.legend(), this.details, this.canvas, this.notes];
    this.element = element("section", {}, parts);
    new ResizeObserver(() => requestAnimationFrame(() => this.fit())).observe(tools);
  }

  legend() {
    const { change, graphs } = this.block;
    if (!change) {
      const families = FAMILIES.filter((each) => this.frames.some(({ family }) => family === each));
      return legend(families.map((family) => [family, `frame ${family}`]));
    }
    const used = new Set(graphs.flatMap((graph) => graph.tone.map((text) => texts[text])));
    const tones = Object.keys(TONES).filter((tone) => used.has(tone));
    const entries = tones.map((tone) => [TONES[tone], `frame ${tone}`]);
    return legend([...entries, ["no clear change", "frame other"]]);
  }

  paint() {
    const names = [...FAMILIES, ...Object.keys(TONES), "other", "match", "unmatched"];
    this.colours = Object.fromEntries(names.map((name) => [name, colour(`frame ${name}`)]));
    if (this.chart) this.chart.width(this.canvas.clientWidth).update();
    else this.build();
  }

  fit() {
    const width = this.canvas.clientWidth;
    if (this.chart && width && width !== this.chart.width()) this.chart.width(width).update();
  }

  build() {
    const { parent, frame, widths, notes } = this.graph;
    const { total } = (this.measure = widths[this.width]);
    const nodes = total.map((value, at) => {
      return { at, value, frame: this.frames[frame[at]], children: [] };
    });
    for (const node of nodes.slice(1)) if (node.value) nodes[parent[node.at]].children.push(node);
    for (const node of nodes) node.children.sort((a, b) => b.value - a.value);
    const width = this.canvas.clientWidth;
    const narrowest = [...total].sort((a, b) => b - a)[MOST_DRAWN] ?? 0;
    this.chart?.destroy();
    this.chart = libraries
      .flamegraph()
      .width(width)
      .cellHeight(21)
      .inverted(true)
      .resetHeightOnZoom(true)
      .transitionDuration(0)
      .minFrameSize(Math.min(Math.max(1.5, (width * narrowest) / (total[0] || 1)), 8))
      .getName((node) => node.data.frame.label)
      .label((node) => node.data.frame.name)
      .setColorMapper((node) => this.colourOf(node))
      .setSearchMatch((node, term) => term && node.depth && node.data.frame.words.includes(term))
      .setSearchHandler((found, sum) => this.sayFound(found.length, sum))
      .onHover((node) => this.describe(node))
      .onClick((node) => this.moveTo((this.zoomed = node)));
    const selection = libraries.select(this.canvas).datum(nodes[0]).call(this.chart);
    this.moveTo((this.zoomed = selection.datum()));
    const coloured = "The colour is of a frame's self time, or of a module's forward and backward.";
    const said = [...notes, ...(this.block.change ? [coloured] : []), FLAME_HELP];
    this.notes.replaceChildren(paragraphs(said, "notes"));
    if (this.term) this.search(this.term);
  }

  colourOf(node) {
    if (this.term) return this.colours[node.highlight ? "match" : "unmatched"];
    const { at, frame } = node.data;
    return this.colours[this.block.change ? texts[this.graph.tone[at]] || "other" : frame.family];
  }

  search(term) {
    this.term = term;
    this.chart.search(term);
  }

  amount(value) {
    const { total, unit } = this.measure;
    return `${UNITS[unit](value)} (${UNITS.percent((100 * value) / (total[0] || 1))})`;
  }

  sayFound(count, sum) {
    const found = `${UNITS.count(count)} ${count === 1 ? "frame" : "frames"}`;
    this.matches.textContent = this.term ? `${found}, ${this.amount(sum)}` : "";
  }

  describe(node) {
    const { at, frame } = node.data;
    const { own, total, calls, unit } = this.measure;
    const column = this.block.change;
    const change = this.graph.change?.[at] ?? null;
    const facts = [
      `total ${this.amount(total[at])}`,
      `self ${UNITS[unit](own[at])}`,
      calls[at] && `${UNITS.count(calls[at])} ${calls[at] === 1 ? "call" : "calls"}`,
      change !== null && `${column.heading} ${cellText(column, change)}`,
      column && TONES[texts[this.graph.tone[at]]],
      frame.place,
    ];
    const name = element("strong", {}, frame.route ? link(frame.route, frame.name) : frame.name);
    this.details.replaceChildren(name, element("span", {}, facts.filter(Boolean).join(" · ")));
  }

  // Returns the frame's element, unless it is too narrow to be drawn.
  moveTo(node) {
    this.cursor = node;
    this.describe(node);
    const frames = libraries.select(this.canvas).selectAll("g");
    frames.attr("data-cursor", (each) => (each === node ? "" : null));
    return this.canvas.querySelector("[data-cursor]");
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { cursor } = this;
    const inView = (nodes) => (nodes ?? []).filter((node) => node.value > 0);
    const level = inView(this.zoomed.ancestors().at(-1).descendants()).filter(
      (node) => node.depth === cursor.depth,
    );
    const moves = {
      ArrowUp: cursor.parent,
      ArrowDown: inView(cursor.children)[0],
      ArrowLeft: level[level.indexOf(cursor) - 1],
      ArrowRight: level[level.indexOf(cursor) + 1],
    };
    if (event.key in moves) {
      this.moveTo(moves[event.key] ?? cursor)?.scrollIntoView({ block: "nearest" });
    } else if (event.key === "Enter" || event.key === " ") this.chart.zoomTo(cursor);
    else if (event.key === "Escape") this.chart.resetZoom();
    else if (event.key.toLowerCase() === "o") this.details.querySelector("a")?.click();
    else return;
    event.preventDefault();
  }
}
