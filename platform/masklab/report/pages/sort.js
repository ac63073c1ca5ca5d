const SECONDS = { s: 1, min: 60, h: 3600, days: 86400 };

function number(text) {
  const found = text.replaceAll(",", "").match(/^(?:± )?([-+]?[\d.]+(?:e[-+]?\d+)?) ?(\w*)/);
  return found ? Number(found[1]) * (SECONDS[found[2]] ?? 1) : NaN;
}

document.addEventListener("click", (event) => {
  const heading = event.target.closest("th");
  if (!heading) return;
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const body = heading.closest("table").tBodies[0];
  const text = (row) => row.cells[heading.cellIndex].textContent;
  const figure = (row) => (heading.classList.contains("figure") ? number(text(row)) : NaN);
  // Cells without a figure come last, in either direction.
  const order = (a, b) =>
    isNaN(figure(a)) - isNaN(figure(b)) ||
    sign * (figure(a) - figure(b) || text(a).localeCompare(text(b), undefined, { numeric: true }));
  body.append(...[...body.rows].sort(order));
});
