// A table that sorts, filters, folds a tree, and opens a row to show its parts.

const PAGE_ROWS = 150;
const byName = new Intl.Collator("en", { numeric: true }).compare;

class Table {
  constructor(block, rows = block.rows.map((_, row) => row)) {
    Object.assign(this, { block, rows, filter: "", order: null, open: -1, limit: PAGE_ROWS });
    this.scales = barScales(block, rows);
    const keys = block.columns.map((column) => column.key);
    const named = (block.listing ? ["source", "line"] : ["path", "name", "place"]).map((key) =>
      keys.indexOf(key),
    );
    this.linked = named.find((at) => at >= 0) ?? 0;
    this.nests = Boolean(block.indent) && !block.heading;
    this.folded = new Set();
    this.body = element("tbody");
    this.count = element("span", { class: "count", role: "status" });
    this.more = button({ class: "more", click: () => this.showMore() });
    const sortable = !block.listing && !block.heading && (!block.small || block.owner);
    this.headings = block.columns.map((column, at) => this.heading(column, at, sortable));
    const head = element("thead", {}, element("tr", {}, this.headings));
    const table = element("table", { class: block.listing && "listing" }, head, this.body);
    const search = searchBox("Filter rows", (filter) => this.change({ filter }));
    this.element = element(
      "section",
      { class: block.small && "small" },
      block.title && element("h2", {}, block.title),
      paragraphs(block.lead?.sentences, "lead"),
      !block.small && !block.listing && element("div", { class: "tools" }, search, this.count),
      rows.length > 0 && element("div", { class: "scroll" }, table),
      this.more,
      paragraphs(block.notes, "notes"),
    );
    this.draw();
  }

  heading(column, at, sortable) {
    const kind = isNumber(column) ? "figure" : "words";
    const name = sortable ? button({ click: () => this.sort(at) }, column.heading) : column.heading;
    return element("th", { scope: "col", class: `${kind} column-${column.key}` }, name);
  }

  // Measures go downwards first and names upwards. A third click restores the view's own order.
  sort(at) {
    const column = this.block.columns[at];
    const first = isNumber(column) && column.unit !== "number" ? -1 : 1;
    const sign = this.order?.at !== at ? first : this.order.sign === first ? -first : 0;
    for (const heading of this.headings) heading.removeAttribute("aria-sort");
    if (sign) this.headings[at].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    this.change({ order: sign ? { at, sign } : null });
  }

  change(state) {
    Object.assign(this, state, { limit: PAGE_ROWS });
    this.draw();
  }

  showMore() {
    const first = this.body.rows.length;
    this.limit += 5 * PAGE_ROWS;
    this.draw();
    if (this.more.hidden && this.body.rows[first]) focusOn(this.body.rows[first]);
  }

  get isTree() {
    return !this.filter && !this.order;
  }

  chosenRows() {
    const { columns, rows: cells, indent } = this.block;
    let rows = [...this.rows];
    if (this.filter) {
      const has = (value, at) =>
        !isNumber(columns[at]) && texts[value].toLowerCase().includes(this.filter);
      rows = rows.filter((row) => cells[row].some(has));
    }
    if (this.order) {
      const { at, sign } = this.order;
      const numeric = isNumber(columns[at]);
      const missing = (row) => (numeric ? cells[row][at] === null : cells[row][at] === 0);
      const compare = (a, b) => (numeric ? a - b : byName(texts[a], texts[b]));
      rows.sort((a, b) => missing(a) - missing(b) || sign * compare(cells[a][at], cells[b][at]));
    }
    if (!this.nests || !this.isTree) return rows;
    let foldedAt = Infinity;
    return rows.filter((row) => {
      if (indent[row] > foldedAt) return false;
      foldedAt = this.folded.has(row) ? indent[row] : Infinity;
      return true;
    });
  }

  draw() {
    const rows = this.chosenRows();
    if (this.block.listing) this.limit = Math.max(this.limit, 10 * PAGE_ROWS);
    this.limit = Math.max(this.limit, rows.indexOf(this.open) + 20);
    const shown = rows.slice(0, this.limit);
    this.drawn = new Map(shown.map((row) => [row, this.rowElement(row)]));
    this.body.replaceChildren(...this.drawn.values());
    this.drawn.get(this.open)?.after(this.partsElement(this.open));
    const all = `${UNITS.count(this.rows.length)} ${this.rows.length === 1 ? "row" : "rows"}`;
    this.count.textContent = this.filter ? `${UNITS.count(rows.length)} of ${all}` : all;
    this.more.hidden = shown.length === rows.length;
    this.more.textContent = `Show more of the other ${UNITS.count(rows.length - shown.length)}`;
  }

  rowElement(row) {
    const { block } = this;
    if (block.heading?.[row]) {
      const heading = element("th", { colspan: block.columns.length }, texts[block.heading[row]]);
      return element("tr", { class: "heading" }, heading);
    }
    const values = [...block.rows[row]];
    if (this.isTree && block.short?.[row]) values[this.linked] = block.short[row];
    const cells = block.columns.map((column, at) => cellElement(column, values[at], this.scales[at]));
    const named = cells[this.linked];
    const route = texts[block.route?.[row] ?? 0];
    const hasParts = route && partsOf(route).length > 0;
    if (route && (hasParts || !block.opens)) {
      const anchor = link(row === this.open ? route.split("/")[0] : route, named.firstChild);
      if (block.opens) anchor.setAttribute("aria-expanded", row === this.open);
      named.append(anchor);
    }
    if (block.indent && this.isTree) this.nest(named, row);
    const tone = texts[block.tone?.[row] ?? 0] || null;
    const current = row === this.open ? "true" : null;
    const gap = block.listing && this.followsGap(row) ? "gap" : null;
    return element("tr", { class: gap, "data-tone": tone, "aria-current": current }, cells);
  }

  // Whether lines of the source are left out above this one.
  followsGap(row) {
    const at = this.block.columns.findIndex((column) => column.key === "line");
    const above = this.block.rows[row - 1]?.[at];
    return Boolean(above) && this.block.rows[row][at] > above + 1;
  }

  nest(cell, row) {
    const { indent } = this.block;
    cell.style.setProperty("--indent", indent[row]);
    cell.classList.add("nested");
    if (!this.nests || !(indent[row + 1] > indent[row])) return;
    const click = () => {
      if (!this.folded.delete(row)) this.folded.add(row);
      this.draw();
      this.drawn.get(row).querySelector(".fold").focus();
    };
    const state = { "aria-expanded": String(!this.folded.has(row)) };
    cell.prepend(button({ class: "fold", "aria-label": `Rows under ${cell.textContent}`, click, ...state }));
  }

  partsElement(row) {
    const tables = partsOf(texts[this.block.route[row]]).map(({ block, rows }) => {
      const more = block.more?.[rows[0]];
      const notes = more ? [`And ${UNITS.count(more)} cheaper.`] : [];
      return new Table({ ...block, notes }, rows).element;
    });
    const nothing = paragraphs(["No operator or call is charged to this itself."], "notes");
    const parts = element("div", { class: "grid" }, tables.length ? tables : nothing);
    const cell = element("td", { colspan: this.block.columns.length }, parts);
    return element("tr", { class: "parts" }, cell);
  }

  // Opens the row with this route and closes any other. Returns what should have the focus.
  reveal(route) {
    if (!this.block.opens) return null;
    const before = this.open;
    this.open = this.block.route?.findIndex((text) => texts[text] === route) ?? -1;
    if (this.open === -1 && before === -1) return null;
    if (this.open !== -1 && !this.chosenRows().includes(this.open)) {
      this.folded.clear();
      this.filter = this.element.querySelector("input").value = "";
    }
    this.draw();
    return this.drawn.get(this.open === -1 ? before : this.open);
  }
}

function focusOn(row) {
  const target = row.querySelector("a") ?? row;
  if (target === row) row.tabIndex = -1;
  target.focus({ preventScroll: true });
}

let partsByOwner;

// The tables that open under the row with this route, each with the rows that belong to it.
function partsOf(route) {
  if (!partsByOwner) {
    partsByOwner = new Map();
    for (const block of report.parts) {
      block.owner.forEach((text, row) => {
        const found = partsByOwner.get(texts[text]) ?? [];
        if (found.at(-1)?.block !== block) found.push({ block, rows: [] });
        found.at(-1).rows.push(row);
        partsByOwner.set(texts[text], found);
      });
    }
  }
  return partsByOwner.get(route) ?? [];
}
