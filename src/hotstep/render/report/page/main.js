// The tabs, the address bar and the theme. A tab is built when it is first opened.

const main = document.querySelector("main");
const navigation = document.querySelector("nav");
const opened = new Map();
let shown;

function buildTab({ missing, blocks }) {
  return new Group(blocks ?? [{ type: "prose", style: "missing", sentences: [missing] }]);
}

function show(route) {
  const tab = report.tabs.find(({ name }) => name === route.split("/")[0]) ?? report.tabs[0];
  if (!opened.has(tab)) opened.set(tab, buildTab(tab));
  const arriving = shown !== opened.get(tab);
  if (arriving) {
    shown = opened.get(tab);
    main.replaceChildren(shown.element);
    shown.paint();
    scrollTo(0, 0);
  }
  for (const anchor of navigation.children) {
    anchor.ariaCurrent = anchor.dataset.route === tab.name ? "page" : null;
  }
  const row = shown.reveal(route);
  if (!row || (arriving && route === tab.name)) return;
  focusOn(row);
  if (arriving) row.scrollIntoView({ block: "center", inline: "start" });
  if (arriving && getComputedStyle(row.closest(".scroll")).maxHeight !== "none") scrollTo(0, 0);
  for (const part of [row.nextElementSibling, row]) part?.scrollIntoView({ block: "nearest" });
}

function showAddress() {
  try {
    show(decodeURIComponent(location.hash.slice(1)));
  } catch (error) {
    if (!(error instanceof URIError)) throw error;
    show("");
  }
}

// Links are followed here, since the frame that previews an attachment may forbid navigation.
function follow(event) {
  const route = event.target.closest("a")?.dataset.route;
  if (!route || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  try {
    history.pushState(null, "", address(route));
  } catch {
    // Such a frame has no history either.
  }
  show(route);
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  themeButton.textContent = dark ? "Light" : "Dark";
  themeButton.onclick = () => setTheme(!dark);
  shown?.paint();
}

function focusSearch(event) {
  const box = main.querySelector("input");
  if (event.key !== "/" || !box || event.target.matches("input, select")) return;
  event.preventDefault();
  box.focus();
}

const themeButton = document.getElementById("theme");
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
themeButton.hidden = false;
setTheme(prefersDark.matches);
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));

// What the profile has nothing for comes last, and says why.
for (const tab of [...report.tabs].sort((a, b) => Boolean(a.missing) - Boolean(b.missing))) {
  const anchor = navigation.appendChild(link(tab.name, tab.title));
  if (tab.missing) Object.assign(anchor, { className: "absent", title: tab.missing });
}
addEventListener("click", follow);
addEventListener("keydown", focusSearch);
addEventListener("popstate", showAddress);
showAddress();
