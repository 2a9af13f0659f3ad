// One cell of a table.

// Columns that get a bar, by its colour. Those on one line share a scale.
const BARS = [
  { forward_ns: "forward", backward_ns: "backward", recompute_ns: "optimizer", self_ns: "work" },
  { device_forward_ns: "forward", device_backward_ns: "backward" },
  { device_ns: "on-device", device_self_ns: "on-device" },
];
const KEYWORDS =
  "and|as|assert|async|await|break|class|continue|def|del|elif|else|except|finally|for|from|" +
  "if|import|in|is|lambda|not|or|pass|raise|return|try|while|with|yield|None|True|False";
const TOKENS = new RegExp(`(#.*|"[^"]*"|'[^']*'|\\b(?:${KEYWORDS})\\b)`);

const isNumber = (column) => column.unit in UNITS;

function cellText(column, value) {
  if (!isNumber(column)) return texts[value];
  if (typeof value !== "number") return value ?? "-";
  return (column.key.startsWith("change_") && value > 0 ? "+" : "") + UNITS[column.unit](value);
}

function highlighted(source) {
  return source.split(TOKENS).map((token, index) => {
    if (index % 2 === 0) return token;
    const kind = token[0] === "#" ? "comment" : /^["']/.test(token) ? "string" : "keyword";
    return element("span", { class: kind }, token);
  });
}

// For each column, its bar's colour and the value that fills it; null if it has no bar.
function barScales(block, rows) {
  return block.columns.map((column) => {
    const group = block.bars && BARS.find((each) => column.key in each);
    if (!group) return null;
    let most = 0;
    block.columns.forEach((other, at) => {
      if (other.key in group) for (const row of rows) most = Math.max(most, block.rows[row][at]);
    });
    return most ? { name: group[column.key], most } : null;
  });
}

function cellElement(column, value, bar) {
  const text = cellText(column, value);
  const kinds = [isNumber(column) ? "figure" : column.unit, `column-${column.key}`];
  const cell = element("td", { class: kinds.join(" ") });
  if (column.unit === "source") cell.append(element("span", {}, highlighted(text)));
  else cell.append(element("span", { title: text.length > 32 ? text : null }, text));
  if (isNumber(column) && !value && column.unit !== "number") cell.classList.add("nothing");
  if (bar) {
    cell.classList.add("bar");
    cell.style.setProperty("--bar", `var(--${bar.name})`);
    cell.style.setProperty("--share", value / bar.most);
  }
  return cell;
}
