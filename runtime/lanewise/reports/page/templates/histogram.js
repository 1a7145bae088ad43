// How the episodes that pass the filters are spread, if they are of one task. Runs share an axis.
const BINS_A_TICK = 10, MOST_HISTOGRAMS = 6; // so that whole numbers fall evenly into bins
const POOR = new Set(["failure", "loss", "error"]);

function roundTicks(low, high) {
  if (high - low <= Math.abs(high) * 1e-9) {
    const margin = Math.abs(high) / 10 || 1;
    [low, high] = [low - margin, high + margin];
  }
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = [1, 2, 5, 10].map((each) => each * power).find((each) => each * 5.001 >= high - low);
  const first = Math.floor(low / step), count = Math.ceil(high / step) - first + 1;
  return Array.from({ length: count }, (_, place) => (first + place) * step);
}

function showHistogram(rows) {
  const figure = find("#spread"), [label, values] = scoreColumn(), { group, outcome } = data.columns;
  const present = new Uint32Array(data.groups.length);
  let least = Infinity, most = -Infinity;
  for (let at = 0; at < rows.length; at++) {
    const value = values[rows[at]];
    if (value < least) least = value;
    if (value > most) most = value;
    if (!Number.isNaN(value)) present[group[rows[at]]]++;
  }
  const groups = data.groups.filter(({ number }) => present[number]);
  const isOneTask = groups.every(({ task }) => task === groups[0].task);
  const ticks = roundTicks(least, most);
  figure.replaceChildren();
  figure.hidden = !(ticks.length > 1 && isOneTask && groups.length <= MOST_HISTOGRAMS && rows.length > groups.length);
  if (figure.hidden) return;

  const bins = (ticks.length - 1) * BINS_A_TICK, low = ticks[0], width = (ticks.at(-1) - low) / bins;
  const isPoor = data.outcomes.map((name) => POOR.has(name));
  const all = new Uint32Array(present.length * bins), poor = new Uint32Array(all.length);
  for (let at = 0; at < rows.length; at++) {
    const row = rows[at], bin = group[row] * bins + Math.min(Math.floor((values[row] - low) / width + 1e-9), bins - 1);
    if (Number.isNaN(bin)) continue;
    all[bin]++;
    if (isPoor[outcome[row]]) poor[bin]++;
  }
  const binsOf = (counts, each) => counts.subarray(each.number * bins, (each.number + 1) * bins);
  const tallest = Math.max(...groups.map((each) => Math.max(...binsOf(all, each)) / present[each.number]));
  const pale = poor.some(Boolean) ? " Pale bars are failures." : "";
  add(figure, "figcaption", `${label} of each episode.${pale}`, "aside");
  for (const each of groups) {
    if (data.runs.length > 1) add(figure, "small", each.run.name);
    const bars = add(figure, "div", "", "bars");
    bars.style.color = each.run.colour;
    binsOf(all, each).forEach((count, bin) => {
      const bar = add(bars, "i");
      if (!count) return;
      bar.style.height = `max(2px, ${(100 * count) / present[each.number] / tallest}%)`;
      bar.style.setProperty("--poor", `${(100 * binsOf(poor, each)[bin]) / count}%`);
      bar.title = `${whole(count)} from ${number(low + bin * width)} to ${number(low + (bin + 1) * width)}`;
    });
  }
  const axis = add(figure, "div", "", "ticks x");
  ticks.forEach((tick, place) => {
    const text = (tick || 0).toLocaleString("en", { maximumSignificantDigits: 12 });
    add(axis, "span", text).style.left = `${(100 * place) / (ticks.length - 1)}%`;
  });
}
