// Draws each figure when it nears the window, switches its views and saves it.
"use strict";

const figures = JSON.parse(document.getElementById("figures").textContent);
const chosen = {};
const config = { displayModeBar: false, responsive: true, showTips: false, doubleClick: "reset" };
const MISSING = 255;
const plotOf = (name) => document.getElementById(`figure-${name}`);

// A trace with `meta.levels` holds more time bins than there are pixels. This gives the means that fit `range`.
function rebin(trace, range, pixels) {
  const { levels, step, begin, width, bins, pixelsPerBin, hideZero } = trace.meta;
  const bytes = atob(levels);
  const clamp = (bin) => Math.min(Math.max(bin, 0), bins);
  const first = Math.min(clamp(Math.floor((range[0] - begin) / width)), bins - 1);
  const end = Math.max(clamp(Math.ceil((range[1] - begin) / width)), first + 1);
  const size = Math.ceil(((end - first) * pixelsPerBin) / pixels);
  const rows = [];
  for (let offset = 0; offset < bytes.length; offset += bins) {
    const row = [];
    for (let bin = first; bin < end; bin += size) {
      let sum = 0, count = 0;
      for (let at = bin; at < Math.min(bin + size, bins); at++) {
        const level = bytes.charCodeAt(offset + at);
        if (level !== MISSING) { sum += level; count++; }
      }
      row.push(count && (sum || !hideZero) ? (step * sum) / count : null);
    }
    rows.push(row);
  }
  const values = trace.type === "heatmap" ? { z: rows } : { y: rows[0] };
  return { ...trace, ...values, x0: begin + (first + size / 2) * width, dx: size * width };
}

function fitted(data, range, plot) {
  const pixels = Math.max(plot.clientWidth - 160, 200);
  return data.map((trace) => (trace.meta?.levels ? rebin(trace, range, pixels) : trace));
}

// Figures that share a time axis zoom together, and keep the zoom when their view changes.
let zoom = null;

function refit(plot, range) {
  const layout = { ...plot.layout, xaxis: { ...plot.layout.xaxis, range: [...range], autorange: false } };
  return Plotly.react(plot, fitted(plot.data, range, plot), layout, config);
}

async function draw(name) {
  const plot = plotOf(name);
  const { data, layout } = structuredClone(figures[name][chosen[name] ?? 0]);
  const whole = layout.xaxis.range?.slice(), partners = layout.meta?.zoomsWith;
  await Plotly.newPlot(plot, fitted(data, whole, plot), layout, config);
  if (partners) {
    plot.on("plotly_relayout", (change) => {
      if (!Object.keys(change).some((key) => key.startsWith("xaxis"))) return;
      zoom = plot.layout.xaxis.range;
      for (const own of partners.map(plotOf)) if (own.dataset.drawn) refit(own, zoom);
    });
    if (zoom) await refit(plot, zoom);
  }
  plot.dataset.drawn = chosen[name] ?? 0;
}

// A table's picture has no place on the page: it is drawn only to be saved.
async function save(name, format) {
  const plot = plotOf(name);
  if (plot && !plot.dataset.drawn) await draw(name);
  const { height, width = plot.clientWidth } = figures[name][chosen[name] ?? 0].layout;
  const scale = format === "png" ? 3 : 1;
  const link = document.createElement("a");
  link.href = await Plotly.toImage(plot ?? figures[name][0], { format, width, height, scale });
  link.download = `${name}.${format}`;
  link.click();
}

document.addEventListener("click", ({ target }) => {
  if (!target.matches("[data-figure] > button")) return;
  const group = target.parentElement, name = group.dataset.figure;
  if (group.matches(".save")) return save(name, target.value);
  for (const button of group.children) button.setAttribute("aria-pressed", button === target);
  chosen[name] = Number(target.value);
  draw(name);
});

// Numbers fall and texts rise at the first click on a heading. The same number of rows stays unfolded.
function sort(head) {
  const body = head.closest("table").tBodies[0], rows = [...body.rows];
  const shown = rows.filter((row) => !row.matches(".folded")).length;
  const falling = head.ariaSort ? head.ariaSort === "ascending" : head.matches(".number");
  const compare = (a, b) => ("key" in a.dataset ? a.dataset.key - b.dataset.key : a.textContent.localeCompare(b.textContent));
  rows.sort((a, b) => (falling ? -1 : 1) * compare(a.cells[head.cellIndex], b.cells[head.cellIndex]));
  rows.forEach((row, place) => row.classList.toggle("folded", place >= shown));
  body.append(...rows);
  for (const other of head.parentElement.children) other.ariaSort = null;
  head.ariaSort = falling ? "descending" : "ascending";
}

document.addEventListener("click", ({ target }) => target.matches("button.sort") && sort(target.parentElement));

document.addEventListener("change", ({ target }) => {
  if (!target.matches("select")) return;
  chosen[target.dataset.figure] = target.selectedIndex;
  draw(target.dataset.figure);
});

const watcher = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    watcher.unobserve(target);
    setTimeout(() => draw(target.dataset.figure));
  }
}, { rootMargin: "300px" });
document.querySelectorAll(".plot").forEach((plot) => watcher.observe(plot));
addEventListener("beforeprint", () => document.querySelectorAll(".plot:not([data-drawn])").forEach((plot) => draw(plot.dataset.figure)));
