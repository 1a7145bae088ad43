// The episode table. Only one page of rows is ever in the document.
const PAGE = 20;
const { groups, rows } = JSON.parse(document.getElementById("data").textContent);
const [GROUP, EPISODE, SEED, RESULT, REWARD, STEPS, VIDEO] = [0, 1, 2, 3, 4, 5, 6];
const section = document.getElementById("episodes");
const find = (selector) => section.querySelector(selector);
const columns = {
  Run: (row) => groups[row[GROUP]].run,
  Task: (row) => groups[row[GROUP]].task,
  Episode: (row) => row[EPISODE],
  Seed: (row) => row[SEED],
  Result: (row) => row[RESULT],
  Reward: (row) => row[REWARD],
  Steps: (row) => row[STEPS],
  Video: (row) => row[VIDEO],
  Replay: (row) => `${groups[row[GROUP]].replay} --episode ${row[EPISODE]}`,
};
let matching = rows;
let start = 0;

function add(parent, tag, text = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  return child;
}

function play(row) {
  find("video").src = `./${groups[row[GROUP]].videos}/episode-${row[EPISODE]}.mp4`;
  find("dialog").showModal();
}

function show(first) {
  start = first;
  const end = Math.min(start + PAGE, matching.length);
  find("tbody").replaceChildren();
  for (const row of matching.slice(start, end)) {
    const line = add(find("tbody"), "tr");
    for (const [name, read] of Object.entries(columns)) {
      const value = read(row);
      if (name !== "Video") {
        add(line, "td", name === "Reward" && value !== null ? +value.toPrecision(6) : (value ?? ""));
      } else if (value) {
        add(add(line, "td"), "button", "Play").onclick = () => play(row);
      } else {
        add(line, "td");
      }
    }
  }
  find("#shown").textContent = `${Math.min(start + 1, end)} to ${end} of ${matching.length}`;
  find("#previous").disabled = start === 0;
  find("#next").disabled = end === matching.length;
}

function filter() {
  const words = find("input").value.toLowerCase().split(/\s+/).filter(Boolean);
  const textOf = (row) =>
    `${columns.Run(row)} ${columns.Task(row)} ${row[RESULT]} ${row[SEED]}`.toLowerCase();
  matching = rows.filter((row) => words.every((word) => textOf(row).includes(word)));
  show(0);
}

function sortBy(heading, read) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of section.querySelectorAll("th")) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  rows.sort((one, other) => {
    const a = read(one), b = read(other);
    // Errors have no reward, and come last either way.
    return (a === null) - (b === null) || sign * ((a > b) - (a < b));
  });
  filter();
}

for (const [name, read] of Object.entries(columns)) {
  const heading = add(find("thead tr"), "th");
  add(heading, "button", name).onclick = () => sortBy(heading, read);
}
find("input").oninput = filter;
find("#previous").onclick = () => show(start - PAGE);
find("#next").onclick = () => show(start + PAGE);
find("dialog").onclose = () => find("video").pause();
show(0);
