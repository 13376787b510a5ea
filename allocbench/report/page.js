/* Sorts tables and filters allocators. The page reads whole without it. */
"use strict";

const SCALES = {
  ns: 1e-9, µs: 1e-6, ms: 1e-3, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, TiB: 2 ** 40,
};
const NAMING_COLUMNS = ["allocator", "candidate", "measurement", "what"];
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const headingsOf = (table) => all("th", table).map((heading) => heading.textContent);

/* A figure's size, whatever its unit. NaN for a cell with none, such as "crashed". */
function size(text) {
  const [, number, unit] = text.match(/^([-+]?\d[\d,.]*(?:e[-+]\d+)?) ?(\S*)/) ?? [];
  return Number(number?.replaceAll(",", "")) * (SCALES[unit] ?? 1);
}

function order(a, b, isFigure, sign) {
  if (!isFigure) return sign * a.localeCompare(b, "en", { numeric: true });
  const [x, y] = [size(a), size(b)];
  return isNaN(x) - isNaN(y) || sign * (x - y) || 0;
}

/* A click sorts upwards, the next downwards, and a third restores the table's own order. */
function makeSortable(table) {
  const body = table.tBodies[0];
  const rows = [...body.rows];
  for (const heading of rows.length > 1 ? all("th", table) : []) {
    const name = heading.textContent;
    if (!name || name.includes("interval")) continue; /* its unit is in another column */
    const button = Object.assign(document.createElement("button"), { textContent: name });
    heading.replaceChildren(button);
    heading.addEventListener("click", () => {
      const next = { null: "ascending", ascending: "descending" }[heading.ariaSort] ?? null;
      for (const other of all("th", table)) other.ariaSort = other === heading ? next : null;
      const text = (row) => row.cells[heading.cellIndex].textContent;
      const sign = next === "ascending" ? 1 : -1;
      const compare = (a, b) => order(text(a), text(b), heading.classList.contains("n"), sign);
      body.append(...(next ? [...rows].sort(compare) : rows));
    });
  }
}

/* Hides the rows of the allocators that aren't ticked, and fades their marks in the charts. */
function applyFilter(filter) {
  const boxes = all("input", filter);
  const off = boxes.filter((box) => !box.checked).map((box) => box.value);
  const isOff = (cell) => off.some((name) => ` ${cell} `.replace(", ", " ").includes(` ${name} `));
  for (const table of all("table")) {
    const column = headingsOf(table).findIndex((name) => NAMING_COLUMNS.includes(name));
    for (const row of column < 0 ? [] : table.tBodies[0].rows) {
      row.hidden = isOff(row.cells[column].textContent);
    }
  }
  for (const mark of all("[data-allocator]")) {
    mark.classList.toggle("off", off.includes(mark.dataset.allocator));
  }
  const count = ` (${boxes.length - off.length} of ${boxes.length})`;
  filter.querySelector("summary span").textContent = off.length ? count : "";
}

all("table").forEach(makeSortable);
for (const filter of all("#filter")) {
  filter.hidden = false;
  filter.addEventListener("change", () => applyFilter(filter));
  for (const button of all("button", filter)) {
    button.addEventListener("click", () => {
      for (const box of all("input", filter)) box.checked = button.value === "all";
      applyFilter(filter);
    });
  }
  addEventListener("pageshow", () => applyFilter(filter)); /* a browser may restore the ticks */
}
