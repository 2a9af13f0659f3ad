// Builds the page's elements. Text only ever becomes text nodes, never markup.

const report = JSON.parse(document.getElementById("data").textContent);
const texts = [];
for (const text of report.texts) texts.push(Array.isArray(text) ? `${texts[text[0]]}:${text[1]}` : text);

function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else if (value != null && value !== false) made.setAttribute(name, value);
  }
  made.append(...children.flat().filter(Boolean));
  return made;
}

const address = (route) => `#${route.split("/").map(encodeURIComponent).join("/")}`;

function link(route, ...children) {
  return element("a", { href: address(route), "data-route": route }, ...children);
}

const button = (attributes, ...children) =>
  element("button", { type: "button", ...attributes }, ...children);

function selector(label, titles, choose) {
  const options = titles.map((title) => element("option", {}, title));
  const select = element("select", { change: () => choose(select.selectedIndex) }, options);
  select.setAttribute("aria-label", label);
  return element("label", {}, `${label} `, select);
}

function searchBox(label, search) {
  const attributes = { type: "search", placeholder: label, "aria-label": label };
  const box = element("input", { ...attributes, input: () => search(box.value.toLowerCase()) });
  return box;
}

function paragraphs(sentences, style) {
  if (!sentences?.length) return null;
  return element("div", { class: style }, sentences.map((text) => element("p", {}, text)));
}

// Charts are not styled by CSS, so they look their colours up by name.
function colour(name) {
  const variable = `--${name.replaceAll(" ", "-")}`;
  return getComputedStyle(document.documentElement).getPropertyValue(variable).trim();
}

function legend(entries) {
  const items = entries.map(([label, name]) => {
    const swatch = element("i");
    swatch.style.background = `var(--${name.replaceAll(" ", "-")})`;
    return element("li", {}, swatch, label);
  });
  return element("ul", { class: "legend" }, items);
}
