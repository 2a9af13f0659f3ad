// What opens under a row.

const ALSO_TITLES = { source: "Source", functions: "Function", classes: "Class" };

// The rows of a block of parts, by the route of the row that they belong to.
function rowsByOwner(block) {
  if (!block.byOwner) {
    block.byOwner = new Map();
    block.table.owner?.forEach((text, row) => {
      if (!block.byOwner.get(texts[text])?.push(row)) block.byOwner.set(texts[text], [row]);
    });
  }
  return block.byOwner;
}

const partsOfTab = (route) =>
  scope().parts.map((index) => report.blocks[index]).filter(({ of }) => of === tabOf(route));
const hasParts = (route) => partsOfTab(route).some((block) => rowsByOwner(block).has(route));

// `hidden` are the row's facts that its cells have no room for, as pairs of heading and text.
function partsElement(route, { also, why, hidden }) {
  const [tables, reasons] = [[], [why]];
  for (const block of partsOfTab(route)) {
    const rows = rowsByOwner(block).get(route);
    const more = rows && block.table.more?.[rows[0]];
    const notes = more ? [`And ${UNITS.count(more)} more, which take less.`] : [];
    if (rows) tables.push(new Table({ table: { ...block.table, notes }, small: true }, rows).element);
    else reasons.push(block.otherwise);
  }
  if (!tables.length && !also && !reasons.some(Boolean)) {
    reasons.push(`It has no time of its own in: ${scope().title}.`);
  }
  const fact = (heading, ...value) => element("span", {}, element("small", {}, `${heading} `), ...value);
  const facts = [
    also && fact(ALSO_TITLES[tabOf(also)], link(also, rowName(also))),
    ...hidden.filter(([, text]) => !also || text !== rowName(also)).map(([heading, text]) => fact(heading, text)),
  ].filter(Boolean);
  return element(
    "div",
    { class: "panel" },
    facts.length > 0 && element("p", { class: "facts" }, facts),
    paragraphs(reasons.filter(Boolean), "notes"),
    element("div", { class: "grid" }, tables),
  );
}
