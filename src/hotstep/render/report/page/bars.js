// A stacked bar chart, drawn by Chart.js.

class Bars {
  constructor(block) {
    this.block = block;
    const label = `${block.title}. The ${block.axis}s tab has the numbers.`;
    this.canvas = element("canvas", { role: "img", "aria-label": label });
    const names = Object.keys(block.series);
    const title = element("h2", {}, block.title);
    this.element = element(
      "section",
      { class: "card" },
      element("div", { class: "caption" }, title, legend(names.map((name) => [name, name]))),
      element("div", { class: "chart" }, this.canvas),
      paragraphs(block.notes, "notes"),
    );
  }

  paint() {
    const { axis, labels, series, top } = this.block;
    const text = { color: colour("muted") };
    const datasets = Object.entries(series).map(([label, data]) => ({
      label,
      data,
      backgroundColor: colour(label),
      categoryPercentage: 1,
      barPercentage: labels.length > 100 ? 1 : 0.8,
      maxBarThickness: 56,
    }));
    const callbacks = {
      title: ([item]) => `${axis} ${item?.label}`,
      label: (item) => ` ${item.dataset.label} ${duration(item.raw)}`,
    };
    const x = {
      stacked: true,
      grid: { display: false },
      ticks: { ...text, maxRotation: 0, autoSkipPadding: 24 },
      title: { ...text, display: true, text: axis, padding: 0 },
    };
    const y = {
      stacked: true,
      max: top ?? undefined,
      grid: { color: colour("line") },
      border: { display: false },
      ticks: { ...text, maxTicksLimit: 6, includeBounds: false, callback: duration },
    };
    this.chart?.destroy();
    libraries.Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
    this.chart = new libraries.Chart(this.canvas, {
      type: "bar",
      data: { labels, datasets },
      options: {
        animation: false,
        maintainAspectRatio: false,
        interaction: { mode: "index", intersect: false },
        plugins: { tooltip: { callbacks, filter: (item) => item.raw > 0 } },
        scales: { x, y },
      },
    });
  }
}
