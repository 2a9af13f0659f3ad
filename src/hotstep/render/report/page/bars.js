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
    const { axis, labels, series, top, marks, routes, left_out: leftOut } = this.block;
    const text = { color: colour("muted") };
    const datasets = Object.entries(series).map(([label, data]) => ({
      label,
      data,
      backgroundColor: data.map((_, bar) => colour(label) + (leftOut[bar] ? "66" : "")),
      categoryPercentage: 1,
      barPercentage: labels.length > 100 ? 1 : 0.8,
      maxBarThickness: 56,
    }));
    const callbacks = {
      title: ([item]) => [`${axis} ${item?.label}`, marks[item?.dataIndex]].filter(Boolean).join(", "),
      footer: (items) => `in all ${duration(items.reduce((sum, item) => sum + item.raw, 0))}`,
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
    libraries.Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
    this.chart = new libraries.Chart(this.canvas, {
      type: "bar",
      data: { labels, datasets },
      options: {
        animation: false,
        maintainAspectRatio: false,
        layout: { padding: { top: 16 } },
        // Chart.js is still at work on the click, and leaving the tab destroys it.
        onClick: (_, [bar]) => routes[bar?.index] && setTimeout(go, 0, routes[bar.index]),
        interaction: { mode: "index", intersect: false },
        plugins: { tooltip: { callbacks, filter: (item) => item.raw > 0 } },
        scales: { x, y },
      },
      plugins: [{ afterDatasetsDraw: (chart) => this.drawMarks(chart, text.color) }],
    });
  }

  // A word above each marked bar, unless that would cover another.
  drawMarks({ ctx, scales, chartArea, width }, fillStyle) {
    const { marks, series } = this.block;
    const taken = [];
    ctx.save();
    Object.assign(ctx, { fillStyle, textAlign: "center", font: `11px ${libraries.Chart.defaults.font.family}` });
    marks.forEach((mark, bar) => {
      if (!mark) return;
      const half = ctx.measureText(mark).width / 2;
      const x = Math.max(chartArea.left + half, Math.min(scales.x.getPixelForValue(bar), width - half));
      const height = Object.values(series).reduce((sum, values) => sum + values[bar], 0);
      const y = Math.max(scales.y.getPixelForValue(height), chartArea.top) - 4;
      if (taken.some((other) => Math.abs(other.x - x) < other.half + half && Math.abs(other.y - y) < 12)) return;
      taken.push({ x, y, half });
      ctx.fillText(mark, x, y);
    });
    ctx.restore();
  }

  leave() {
    this.chart.destroy();
  }
}
