// A tab is a list of blocks. Each has an `element`, and may have `paint()` and `reveal(route)`.

class Group {
  constructor(blocks, attributes = {}) {
    this.parts = blocks.map((block) => BLOCKS[block.type](block));
    this.element = element("div", attributes, this.parts.map((part) => part.element));
  }

  // Once it is on the screen, and again when the colours change.
  paint() {
    for (const part of this.parts) part.paint?.();
  }

  reveal(route) {
    return this.parts.map((part) => part.reveal?.(route)).find(Boolean);
  }
}

// One of several lists of blocks, such as the files of the source.
class Choice {
  constructor({ label, choices }) {
    this.choices = choices;
    const picker = selector(label, choices.map((choice) => choice.title), (at) => this.choose(at));
    this.select = picker.querySelector("select");
    this.slot = element("div");
    this.element = element("div", {}, element("div", { class: "tools" }, picker), this.slot);
    this.choose(0);
  }

  choose(at) {
    this.select.selectedIndex = at;
    this.chosen = new Group(this.choices[at].blocks);
    this.slot.replaceChildren(this.chosen.element);
  }

  reveal(route) {
    const has = (block) => block.opens && block.route?.some((text) => texts[text] === route);
    const at = this.choices.findIndex((choice) => choice.blocks.some(has));
    if (at !== -1 && at !== this.select.selectedIndex) this.choose(at);
    return this.chosen.reveal(route);
  }
}

function findingElement({ kind, message, advice, source, saving, links }) {
  const places = links.map(([name, route]) =>
    route ? link(texts[route], texts[name]) : element("span", {}, texts[name]),
  );
  const caption = element(
    "div",
    { class: "caption" },
    element("h3", {}, kind),
    element("span", { class: "places" }, places),
    saving && element("span", { class: "saving" }, `would save ${saving}`),
  );
  return element(
    "article",
    { class: "finding card" },
    caption,
    element("p", {}, message),
    source && element("pre", {}, highlighted(source)),
    element("p", { class: "advice" }, advice),
  );
}

function findings({ items }) {
  const title = element("h2", {}, "Findings");
  return items.length ? element("section", {}, title, items.map(findingElement)) : null;
}

const BLOCKS = {
  prose: (block) => ({ element: paragraphs(block.sentences, block.style) }),
  findings: (block) => ({ element: findings(block) }),
  grid: (block) => new Group(block.blocks, { class: "grid" }),
  choice: (block) => new Choice(block),
  table: (block) => new Table(block),
  bars: (block) => new Bars(block),
  flame: (block) => new Flame(block),
};
