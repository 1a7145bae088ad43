// Keep the page up to date while it is in view. What the reader has opened or chosen stays.
const POLL_MS = 700;
const statusBox = document.getElementById("status");
const partsOf = (page) => [...page.querySelectorAll("[data-part]")];

function keepingScroll(element, change) {
  const tops = [...element.querySelectorAll(".scroll")].map((each) => [each.scrollLeft, each.scrollTop]);
  change().querySelectorAll(".scroll").forEach((each, place) => tops[place] && each.scrollTo(...tops[place]));
}

async function renewPage() {
  const page = new DOMParser().parseFromString(await (await fetch("./")).text(), "text/html");
  const before = partsOf(document), after = partsOf(page);
  if (before.length !== after.length) return location.reload();
  statusBox.dataset.version = page.getElementById("status").dataset.version;
  const isOpen = new Map([...document.querySelectorAll("details")].map((each) => [each.dataset.name, each.open]));
  for (const each of page.querySelectorAll("details")) each.open = isOpen.get(each.dataset.name) ?? each.open;
  before.forEach((part, place) => {
    const next = after[place];
    if (part.asServed === (next.asServed = next.outerHTML)) return;
    keepingScroll(part, () => (part.replaceWith(next), next));
  });
  if (!after.length) return;
  show(); // at once, or the default measure would show for a moment
  await load();
}

async function poll() {
  try {
    if (!document.hidden) {
      const news = await (await fetch("news")).json();
      if (news.version !== statusBox.dataset.version) await renewPage();
      for (const [id, html] of Object.entries(news.parts)) {
        const part = document.getElementById(id);
        if (part && part.asServed !== (part.asServed = html)) keepingScroll(part, () => ((part.innerHTML = html), part));
      }
    }
  } catch {
    statusBox.asServed = statusBox.dataset.version = "";
    statusBox.innerHTML = '<div class="state died"><p><strong>lanewise watch does not answer, so this page is out of date. The run may be going on.</strong></p></div>';
  }
  setTimeout(poll, POLL_MS);
}
poll();
