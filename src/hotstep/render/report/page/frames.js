// What the flame graph and the timeline share: frames, a line on the one at hand, and keys.

const FAMILIES = ["your code", "library", "module", "operator", "backward operator", "device"];
const FRAME_HELP = "Click a frame to zoom. Arrow keys move, Enter zooms, Escape zooms out, and O opens the frame.";

const frames = report.frames.name.map((_, at) => {
  const frame = Object.fromEntries(Object.entries(report.frames).map(([key, column]) => [key, texts[column[at]]]));
  return { ...frame, words: `${frame.name}\n${frame.place}`.toLowerCase() };
});

function familyLegend(indices) {
  const used = new Set(indices.map((index) => frames[index].family));
  return legend(FAMILIES.filter((family) => used.has(family)).map((family) => [family, `frame ${family}`]));
}

class Details {
  element = element("div", { class: "details", "aria-live": "polite" });

  show({ name, route, place }, facts) {
    const title = element("strong", {}, route ? link(route, name) : name);
    this.element.replaceChildren(title, element("span", {}, [...facts, place].filter(Boolean).join(" · ")));
  }

  open(frame) {
    if (frame.route) go(frame.route);
    else this.show(frame, [frame.why]);
  }
}

// `actions` are by the name of a key.
function keys(actions) {
  return (event) => {
    const action = actions[{ " ": "Enter", O: "o" }[event.key] ?? event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  };
}
