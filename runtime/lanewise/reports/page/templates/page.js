// All that the reader chooses is kept in the address. `choose` changes it, and `show` follows it.
const find = (selector, root = document) => root.querySelector(selector);
const findAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const FILTERS = ["run", "task", "outcome", "fault", "episode", "seed"];
let chosen = new URLSearchParams();
let data; // the episodes, as `unpack` gives them

function add(parent, tag, text = "", className = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  if (className) child.className = className;
  return child;
}

function addressWith(changes) {
  const next = new URLSearchParams(chosen);
  for (const [name, value] of Object.entries(changes)) {
    if (value === "") next.delete(name);
    else next.set(name, value);
  }
  return `#${next}`;
}

function choose(changes, replace = false) {
  history[replace ? "replaceState" : "pushState"](null, "", addressWith(changes));
  show();
}

function show() {
  chosen = new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");
  if (!data) return;
  const measure = chosenMeasure();
  for (const panel of findAll("[data-measure]")) panel.hidden = panel.dataset.measure !== measure;
  for (const button of findAll("[data-choose]")) button.ariaPressed = button.dataset.choose === measure;
  findAll("table[data-table]").forEach(sortTable);
  showEpisodes();
  showDialog();
}

function chosenMeasure() {
  return data.measures.includes(chosen.get("measure")) ? chosen.get("measure") : data.measures[0];
}

// A table's order is a column's heading, with a minus before it for the largest first.
function orderOf(name) {
  const text = chosen.get(name) ?? "";
  return { by: text.replace(/^[-+]/, ""), sign: text.startsWith("-") ? -1 : 1 };
}

function sortButton(heading, label, name, order, also = {}) {
  const isChosen = order.by === label;
  heading.replaceChildren();
  heading.ariaSort = isChosen ? (order.sign > 0 ? "ascending" : "descending") : null;
  const next = (isChosen && order.sign > 0 ? "-" : "+") + label;
  add(heading, "button", label).onclick = () => {
    choose({ [name]: next, ...also }, true);
    find("button", heading).focus();
  };
}

const inWords = new Intl.Collator("en", { numeric: true }).compare;

function sortTable(table) {
  const name = `sort-${table.dataset.table}`, order = orderOf(name), body = table.tBodies[0];
  if (body.rows.length < 2 || table.sortedBy === chosen.get(name)) return;
  table.sortedBy = chosen.get(name);
  table.asWritten ??= [...body.rows];
  const headings = findAll("th", table), rows = [...table.asWritten];
  for (const heading of headings) {
    if (!heading.matches(".plot")) sortButton(heading, heading.textContent, name, order);
  }
  const column = headings.findIndex((heading) => heading.ariaSort);
  if (column >= 0) {
    rows.sort((one, other) => {
      const a = one.cells[column], b = other.cells[column];
      const gap = a.dataset.order - b.dataset.order;
      const byValue = Number.isNaN(gap) ? inWords(a.textContent, b.textContent) : gap;
      return !a.textContent - !b.textContent || order.sign * byValue; // blanks come last
    });
  }
  if (rows.some((row, place) => row !== body.rows[place])) body.append(...rows);
}

function follow(link) {
  const target = link.hash.slice(1), wanted = Object.fromEntries(new URLSearchParams(target));
  if (!target.includes("=")) return document.getElementById(target).scrollIntoView();
  if ("open" in wanted) return choose(wanted);
  choose({ ...noFilters(), ...wanted });
  find("#episodes").scrollIntoView();
}

const noFilters = () => Object.fromEntries([...FILTERS, "page"].map((name) => [name, ""]));

document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]'), button = event.target.closest("[data-choose]");
  if (button) choose({ measure: button.dataset.choose }, true);
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    follow(link);
  }
});
addEventListener("hashchange", show);

async function load() {
  const isFirst = !data;
  data = await unpack();
  fillFilters();
  show();
  const isNew = performance.getEntriesByType("navigation")[0]?.type === "navigate";
  if (isFirst && isNew && FILTERS.some((name) => chosen.has(name))) find("#episodes").scrollIntoView();
}
