// The table of episodes. They stay in typed arrays, and only one page is ever in the document.
const PAGE = 20;
const ARRAYS = {
  uint8: Uint8Array, uint16: Uint16Array, int32: Int32Array, float32: Float32Array, float64: Float64Array,
};
const form = find("#filters");
let matching = { rows: [] }; // the rows that pass the filters, in order

function bytesOf(base64) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(base64);
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

// A group is one task of one run, and its rows lie together.
async function unpack() {
  const found = JSON.parse(find("#described").textContent);
  const packed = new Response(bytesOf(find("#columns").textContent)).body;
  const buffer = await new Response(packed.pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
  const size = found.groups.reduce((sum, group) => sum + group.size, 0);
  const columns = { group: new Uint32Array(size) };
  let start = 0, offset = 0;
  found.groups.forEach((group, number) => {
    Object.assign(group, { number, start, end: start + group.size, run: found.runs[group.run] });
    group.filmed = new Set(group.filmed);
    columns.group.fill(number, start, (start = group.end));
  });
  for (const [name, type] of found.columns) {
    columns[name] = new ARRAYS[type](buffer, offset, size);
    offset += Math.ceil(columns[name].byteLength / 8) * 8;
  }
  return { ...found, columns, size, tasks: [...new Set(found.groups.map((group) => group.task))] };
}

const groupOf = (row) => data.groups[data.columns.group[row]];
const outcomeOf = (row) => data.outcomes[data.columns.outcome[row]];
const causeOf = (row) => groupOf(row).causes[data.columns.cause?.[row]] ?? []; // fingerprint, message
const isFilmed = (row) => groupOf(row).filmed.has(data.columns.episode[row]);
const whole = (value) => value.toLocaleString("en");

function number(value) {
  if (Number.isNaN(value)) return "";
  const size = Math.abs(value);
  if (size && (size < 1 || size >= 1e12)) return value.toPrecision(3);
  return value.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
}

// The column that stands for the chosen measure: a metric, or else the reward.
function scoreColumn() {
  const key = chosenMeasure();
  if (key === "metrics.steps") return ["Steps", data.columns.steps];
  const isMetric = key.startsWith("metrics.") && key in data.columns;
  return isMetric ? [key.slice("metrics.".length), data.columns[key]] : ["Reward", data.columns.total_reward];
}

function fillFilters() {
  const options = {
    run: data.runs.map(({ name }) => [name, name]),
    task: data.tasks.map((name) => [name, name]),
    outcome: data.outcomes.filter((_, code) => data.columns.outcome.includes(code)).map((name) => [name, name]),
    fault: Object.entries(data.faults),
  };
  for (const [name, own] of Object.entries(options)) {
    const select = form.elements[name];
    select.isNeeded = own.length > (name === "fault" ? 0 : 1);
    if (select.holds === (select.holds = JSON.stringify(own))) continue; // it may be open
    select.replaceChildren(new Option("All", ""), ...own.map(([value, text]) => new Option(text, value)));
  }
}

function showFilters() {
  for (const name of FILTERS) {
    const field = form.elements[name], value = chosen.get(name) ?? "";
    if (field.options && ![...field.options].some((option) => option.value === value)) field.add(new Option(value));
    if (field.value.trim() !== value) field.value = value;
    field.parentElement.hidden = field.isNeeded === false && !value;
  }
  find("[type=reset]", form).disabled = !FILTERS.some((name) => chosen.get(name));
}

function filtered() {
  const [run, task, outcome, fault, ...numbers] = FILTERS.map((name) => chosen.get(name) || null);
  const [episode, seed] = numbers.map((text) => text && Number(text.replaceAll(",", "")));
  const code = outcome && data.outcomes.indexOf(outcome), columns = data.columns;
  const rows = new Uint32Array(data.size);
  let count = 0;
  for (const group of data.groups) {
    if ((run && group.run.name !== run) || (task && group.task !== task)) continue;
    for (let row = group.start, end = group.end; row < end; row++) {
      if (code !== null && columns.outcome[row] !== code) continue;
      if (episode !== null && columns.episode[row] !== episode) continue;
      if (seed !== null && columns.seed[row] !== seed) continue;
      if (fault === null || causeOf(row)[0] === fault) rows[count++] = row;
    }
  }
  return rows.subarray(0, count);
}

function tableColumns() {
  const { columns } = data, [scoreLabel, scores] = scoreColumn();
  const plain = (values, text) => ({ key: (row) => values[row], fill: (cell, row) => cell.append(text(values[row])) });
  const place = [
    data.runs.length > 1 && ["Run", (row) => groupOf(row).run.name],
    data.tasks.length > 1 && ["Task", (row) => groupOf(row).task],
  ].filter(Boolean);
  const opener = (cell, row, text) => {
    const { run, task } = groupOf(row), link = add(cell, "a", text);
    link.href = `#${new URLSearchParams({ open: columns.episode[row], of: run.name, on: task })}`;
    return link;
  };
  return [
    {
      label: "Episode",
      kind: "text",
      key: (row) => columns.episode[row],
      fill(cell, row) {
        opener(cell, row, columns.episode[row]);
        if (place.length) add(cell, "small", place.map(([, read]) => read(row)).join(", "), "narrow");
      },
    },
    ...place.map(([label, key]) => ({ label, kind: "text wide", key, fill: (cell, row) => cell.append(key(row)) })),
    { label: "Seed", kind: "wide", ...plain(columns.seed, String) },
    {
      label: "Outcome",
      kind: "text outcome",
      key: (row) => columns.outcome[row],
      fill(cell, row) {
        add(cell, "span", outcomeOf(row), `tag ${outcomeOf(row)}`);
        if (causeOf(row)[1]) add(cell, "small", causeOf(row)[1], "cause");
      },
    },
    { label: scoreLabel, ...plain(scores, scores === columns.steps ? whole : number) },
    scores !== columns.total_reward && { label: "Reward", kind: "wide", ...plain(columns.total_reward, number) },
    scores !== columns.steps && { label: "Steps", kind: "wide", ...plain(columns.steps, whole) },
    data.groups.some((group) => group.filmed.size) && {
      label: "Video",
      key: (row) => -isFilmed(row),
      fill: (cell, row) => isFilmed(row) && opener(cell, row, "Play"),
    },
  ].filter(Boolean);
}

function showEpisodes() {
  showFilters();
  const order = orderOf("sort"), columns = tableColumns();
  const request = JSON.stringify([FILTERS.map((name) => chosen.get(name)), order, chosenMeasure()]);
  if (matching.request !== request || matching.data !== data) {
    matching = { request, data, rows: filtered() };
    showHistogram(matching.rows);
    const key = columns.find(({ label }) => label === order.by)?.key;
    if (key) {
      matching.rows.sort((one, other) => {
        const a = key(one), b = key(other); // a missing value comes last either way
        return Number.isNaN(a) - Number.isNaN(b) || order.sign * ((a > b) - (a < b)) || one - other;
      });
    }
  }
  const { rows } = matching, pages = Math.max(Math.ceil(rows.length / PAGE), 1);
  const page = Math.min(Math.max(parseInt(chosen.get("page")) || 1, 1), pages);
  const start = (page - 1) * PAGE, shown = rows.subarray(start, start + PAGE);
  const head = find("#episodes thead tr"), body = find("#episodes tbody");
  while (head.cells.length > columns.length) head.deleteCell(-1);
  body.replaceChildren();
  columns.forEach(({ label, kind }, place) => {
    const heading = head.cells[place] ?? add(head, "th");
    heading.className = kind ?? "";
    sortButton(heading, label, "sort", order, { page: "" });
  });
  for (const row of shown) {
    const line = add(body, "tr", "", outcomeOf(row));
    for (const { kind, fill } of columns) fill(add(line, "td", "", kind), row);
  }
  find("#shown").textContent = rows.length
    ? `${whole(start + 1)} to ${whole(start + shown.length)} of ${whole(rows.length)}`
    : data.size ? "No episode matches these filters." : "No episode has ended.";
  for (const [id, next] of [["#previous", page - 1], ["#next", page + 1]]) {
    find(id).disabled = next < 1 || next > pages;
    find(id).onclick = () => choose({ page: next }, true);
  }
}

// Typing a number makes one step in the history, not one for each digit.
form.oninput = ({ target }) => {
  choose({ [target.name]: target.value.trim(), page: "" }, !target.options && chosen.has(target.name));
};
form.onsubmit = (event) => event.preventDefault();
form.onreset = (event) => {
  event.preventDefault();
  choose(noFilters());
};
