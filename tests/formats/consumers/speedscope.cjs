// Imports a file with speedscope's own importer, and prints each profile's weights as JSON.
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const [tools, file] = process.argv.slice(2);
const folder = path.join(tools, "node_modules/speedscope/dist/release");
const name = fs.readdirSync(folder).find((each) => /^speedscope-.*\.js$/.test(each));
const bundle = fs.readFileSync(path.join(folder, name), "utf8");

// The package is a web page and exports nothing. Its importer is loaded lazily just before the page
// is drawn, so the bundle is run up to there, with a stand-in for whatever it asks of a browser.
const lazy = bundle.match(/\(await (\w+)\)\.importProfileGroupFromText/)[1];
const start = bundle.indexOf(`var ${lazy}=`);
const cut = bundle.indexOf(";", start) + 1;
const nothing = new Proxy(function () {}, {
  get: (_, key) => (key === Symbol.toPrimitive ? () => "" : nothing),
  apply: () => nothing,
  construct: () => nothing,
});
const quiet = { log() {}, warn() {}, error: console.error };
const browser = { console: quiet, TextDecoder, TextEncoder, setTimeout, clearTimeout, URL };
for (const key of ["self", "window", "document", "navigator", "matchMedia", "location"]) {
  browser[key] = nothing;
}
const importer = vm.runInNewContext(`${bundle.slice(0, cut)}return ${lazy};})()`, browser);

importer.then(async ({ importProfileGroupFromText }) => {
  const group = await importProfileGroupFromText("export", fs.readFileSync(file, "utf8"));
  const profiles = group.profiles.map((profile) => {
    const self = {};
    profile.forEachFrame((frame) => {
      self[frame.name] = (self[frame.name] || 0) + frame.getSelfWeight();
    });
    const [unit, total] = [profile.getWeightUnit(), profile.getTotalNonIdleWeight()];
    return { name: profile.getName(), unit, total, self };
  });
  console.log(JSON.stringify(profiles));
});
