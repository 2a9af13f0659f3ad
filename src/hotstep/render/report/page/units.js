// Numbers as the terminal prints them. A test holds this to model/units.py.

const PREFIXES = ["", "k", "M", "G", "T", "P", "E"];
const DECIMALS = [0, 1, 2].map(
  (digits) =>
    new Intl.NumberFormat("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits }),
);

// toFixed rounds the binary value, as Python does, but takes an exact tie away from zero.
function fixed(value, digits) {
  const steps = value * 2 ** (digits + 1);
  const tie = Number.isInteger(steps) && steps % 2 !== 0;
  const scale = 10 ** digits;
  const rounded = tie ? (2 * Math.round((value * scale) / 2)) / scale : value.toFixed(digits);
  return DECIMALS[digits].format(rounded);
}

function threeDigits(value) {
  const size = Math.abs(value);
  if (size > 0 && size < 0.9995) return String(Number(value.toPrecision(3)));
  return fixed(value, size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2);
}

function scaled(value, base, units) {
  let power = 0;
  for (; Math.abs(value) >= base - 0.5 && power < units.length - 1; power++) value /= base;
  return `${power === 0 && Number.isInteger(value) ? value : threeDigits(value)} ${units[power]}`;
}

function duration(ns) {
  if (Math.abs(ns) >= 999.5e9) return `${fixed(ns / 1e9, 0)} s`;
  return ns ? scaled(ns, 1000, ["ns", "µs", "ms", "s"]) : "0";
}

const UNITS = {
  number: (value) => (Number.isInteger(value) ? String(value) : threeDigits(value)),
  count: (value) => (Number.isInteger(value) ? fixed(value, 0) : threeDigits(value)),
  ns: duration,
  bytes: (value) => (value ? scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]) : "0"),
  flops: (value) => scaled(value, 1000, PREFIXES).trim(),
  flops_per_s: (value) => scaled(value, 1000, PREFIXES.map((prefix) => `${prefix}FLOP/s`)),
  percent: (value) => `${fixed(value, 1)}%`,
  ratio: (value) => `${fixed(value, 2)}×`,
};
