// What is being looked at, as in "#modules/Net.stem?sort=-own_ns". This is the truth, and the
// address bar follows it where it may: the frame that previews an attachment has no history.

const PAGE_WIDE = ["scope", "theme"]; // other settings are of one tab
const here = { route: "", settings: {} };

const tabOf = (route) => route.split("/")[0];
const rowName = (route) => route.slice(tabOf(route).length + 1);
const setting = (key) => here.settings[key] ?? "";
const pageWide = () => Object.fromEntries(PAGE_WIDE.map((key) => [key, setting(key)]));

function address(route, settings = pageWide()) {
  const query = new URLSearchParams(Object.entries(settings).filter(([, value]) => value)).toString();
  return `#${route.split("/").map(encodeURIComponent).join("/")}${query && `?${query}`}`;
}

function readAddress() {
  const [path, ...query] = location.hash.slice(1).split("?");
  const settings = Object.fromEntries(new URLSearchParams(query.join("?")));
  try {
    return { route: decodeURIComponent(path), settings };
  } catch {
    return { route: path, settings }; // a stray %, so it names no row
  }
}

// `method` is pushState or replaceState. Returns whether the browser allowed it.
function writeAddress(method, state) {
  try {
    history[method](state, "", location.href.split("#")[0] + address(here.route, here.settings));
    return true;
  } catch {
    return false;
  }
}

function remember(settings) {
  for (const [key, value] of Object.entries(settings)) here.settings[key] = String(value || "");
  // Browsers limit how often an address may be written.
  if (location.hash !== address(here.route, here.settings)) writeAddress("replaceState", history.state);
}

// How far things are scrolled and what has the focus, which an address does not say.
function currentSpot() {
  const focus = [];
  for (let at = document.activeElement; at?.parentElement; at = at.parentElement) {
    focus.unshift([...at.parentElement.children].indexOf(at));
  }
  const boxes = [...document.querySelectorAll(".scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
  return { top: scrollY, boxes, focus };
}

function returnTo({ top, boxes, focus }) {
  document.querySelectorAll(".scroll").forEach((box, at) => box.scrollTo(...(boxes[at] ?? [0, 0])));
  focus.reduce((at, child) => at?.children[child], document.documentElement)?.focus({ preventScroll: true });
  scrollTo(0, top);
}
