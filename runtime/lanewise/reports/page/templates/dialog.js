// One episode, beside those of other runs that have its task, seed and seat.
const MOST_CARDS = 4;
const dialog = find("dialog");

function rowWhere(group, isWanted) {
  for (let row = group.start; row < group.end; row++) if (isWanted(row)) return row;
  return -1;
}

function openedRows() {
  const { episode, seed } = data.columns, groups = data.groups.filter(({ task }) => task === chosen.get("on"));
  const own = groups.find(({ run }) => run.name === chosen.get("of")), wanted = parseInt(chosen.get("open"));
  const row = own ? rowWhere(own, (each) => episode[each] === wanted) : -1;
  if (row < 0) return [];
  const isPartner = (each) => seed[each] === seed[row] && episode[each] % own.seats === wanted % own.seats;
  const others = groups.filter((group) => group !== own).map((group) => rowWhere(group, isPartner));
  const isCompared = (each) => data.compared.includes(groupOf(each).run.name);
  const partners = others.filter((each) => each >= 0).sort((a, b) => isCompared(b) - isCompared(a));
  return [row, ...partners.slice(0, MOST_CARDS - 1)].sort((a, b) => a - b);
}

function showDialog() {
  const rows = openedRows(), request = JSON.stringify(["open", "of", "on"].map((name) => chosen.get(name)));
  if (dialog.open && dialog.request === request) return;
  dialog.request = request;
  for (const video of findAll("video", dialog)) URL.revokeObjectURL(video.src);
  find(".cards").replaceChildren();
  if (!rows.length) return dialog.close();
  find("#opened").textContent = `Seed ${data.columns.seed[rows[0]]} on ${groupOf(rows[0]).task}`;
  dialog.classList.toggle("alone", rows.length === 1);
  rows.forEach(addCard);
  if (!dialog.open) dialog.showModal();
}

function addCard(row) {
  const { columns } = data, group = groupOf(row), episode = columns.episode[row];
  const card = add(find(".cards"), "article"), heading = add(card, "h3");
  add(heading, "i", "", "key").style.color = group.run.colour;
  heading.append(`${group.run.name}, episode ${episode}`);
  add(heading, "span", outcomeOf(row), `tag ${outcomeOf(row)}`);
  if (isFilmed(row)) addVideo(card, group, episode);
  if (causeOf(row)[1]) add(card, "p", causeOf(row)[1], "message bad");
  const facts = add(card, "dl", "", "brief");
  const metrics = Object.keys(columns).filter((name) => name.startsWith("metrics."));
  for (const [name, text] of [
    [outcomeOf(row) === "error" ? "Scored as" : "Reward", number(columns.total_reward[row])],
    ["Steps", whole(columns.steps[row])],
    ...metrics.map((key) => [key.slice("metrics.".length), number(columns[key][row])]),
  ]) {
    if (!text) continue;
    const fact = add(facts, "div");
    add(fact, "dt", name);
    add(fact, "dd", text);
  }
  const box = add(card, "div", "", "command"), code = add(box, "code", `${group.replay} --episode ${episode}`);
  add(box, "button", "Copy").onclick = ({ target }) => copy(code, target);
  const film = isFilmed(row) ? "" : " Add --video to film it.";
  add(card, "p", `Plays it again. Run it in any folder, on a machine that has this run folder and the files that it used in ${group.run.ran_in}.${film}`, "aside");
}

function addVideo(card, group, episode) {
  const video = Object.assign(add(card, "video"), { controls: true, muted: true, autoplay: true, playsInline: true });
  const embedded = document.getElementById(`video-${group.number}-${episode}`);
  const address = `${group.videos}/episode-${episode}.mp4`;
  video.onerror = () => {
    const text = embedded
      ? "This browser cannot play the video, which is H.264 in an MP4 file."
      : `The video ${decodeURIComponent(address)} is missing, or cannot be played here. Keep the run folder beside this page, or write the page with --embed-videos.`;
    video.replaceWith(add(card, "p", text, "missing"));
  };
  video.src = embedded ? URL.createObjectURL(new Blob([bytesOf(embedded.textContent)], { type: "video/mp4" })) : address;
}

async function copy(code, button) {
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(code);
    button.textContent = "Selected";
  }
}

dialog.onclose = () => !dialog.open && chosen.has("open") && choose({ open: "", of: "", on: "" }, true);
dialog.onclick = ({ target }) => target === dialog && dialog.close();
