// Keeps the Queue page up to date, and never changes what the user points at, has selected or has tabbed to.
const REFRESH_MS = 2000;
const PATIENCE_MS = 5000;
const TIMEOUT_MS = 30_000;
const OUT_OF_DATE = "The service does not answer, so this page is out of date.";

const live = document.getElementById("live");
const headline = document.getElementById("headline");
let isBehind = false;
let requestCount = 0;
let shownRequest = 0;

function isInUse(node) {
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(node, true)) return true;
  return [...live.querySelectorAll(":focus-visible, :is(tr, a, button):hover")].some((used) => node.contains(used));
}

// Makes a change, and takes it back if it has moved what is under the pointer.
function attempt(change, undo) {
  const aimedAt = [...live.querySelectorAll(":is(tr, a, button):hover")];
  const places = () => aimedAt.map((one) => one.getBoundingClientRect()).map(({ x, y }) => [x, y].map(Math.round)).join();
  const [before, top] = [places(), scrollY];
  change();
  if (places() === before) return true;
  undo();
  scrollTo(scrollX, top);
  isBehind = true;
  return false;
}

// Puts `node` before `next`, or takes it away if there is no parent.
function move(node, parent, next) {
  const [oldParent, oldNext] = [node.parentNode, node.nextSibling];
  const put = (into, before) => (into ? into.insertBefore(node, before) : node.remove());
  if (!isInUse(node)) return attempt(() => put(parent, next), () => put(oldParent, oldNext));
  isBehind = true;
  return false;
}

function updateRows(list, fresh) {
  for (const row of [...list.children]) {
    if (!fresh.children.namedItem(row.id) && !move(row, null)) row.classList.add("gone");
  }
  let previous = null;
  for (const freshRow of [...fresh.children]) {
    if (list.children.namedItem(freshRow.id)) update(list.children.namedItem(freshRow.id), freshRow);
    const row = list.children.namedItem(freshRow.id) ?? freshRow;
    let next = previous ? previous.nextElementSibling : list.firstElementChild;
    while (next?.matches(".gone")) next = next.nextElementSibling;
    if (row === next || move(row, list, next)) previous = row;
  }
}

function update(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  // A link or form that leads elsewhere is another thing, however alike it looks.
  const identity = (one) => [one.nodeName, ...["id", "href", "action"].map((name) => one.getAttribute(name))].join();
  const isSame = node instanceof Element && fresh instanceof Element && identity(node) === identity(fresh);
  if (isSame && (node.matches("[data-rows]") || node.childNodes.length === fresh.childNodes.length)) {
    for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    if (node.matches("[data-rows]")) return updateRows(node, fresh);
    const children = [...node.childNodes];
    [...fresh.childNodes].forEach((child, index) => update(children[index], child));
  } else if (isInUse(node)) isBehind = true;
  else attempt(() => node.replaceWith(fresh), () => fresh.replaceWith(node));
}

function showOutage(message) {
  headline.className = "headline bad";
  headline.textContent = message;
}

// Returns the service's objection, if it has one.
async function load(url, method) {
  const request = ++requestCount;
  const answer = await fetch(url, { method, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (new URL(answer.url).pathname === "/sign-in") return location.assign(answer.url);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  if (!answer.ok) return page.getElementById("message")?.textContent ?? `The service answered with error ${answer.status}.`;
  // Answers may overtake each other.
  if (request < shownRequest) return;
  shownRequest = request;
  isBehind = false;
  const { className, textContent } = page.getElementById("headline");
  if (headline.textContent !== textContent) Object.assign(headline, { className, textContent });
  update(live, page.getElementById("live"));
  document.getElementById("behind").hidden = !isBehind;
}

async function refresh() {
  const patience = setTimeout(showOutage, PATIENCE_MS, OUT_OF_DATE);
  try {
    const objection = await load(location.href, "GET");
    if (objection) showOutage(`${objection} This page is out of date.`);
  } catch {
    showOutage(OUT_OF_DATE);
  }
  clearTimeout(patience);
  setTimeout(refresh, REFRESH_MS);
}

// Without loading a new page, which would put another row under the pointer.
addEventListener("submit", async (event) => {
  const form = event.target;
  if (event.defaultPrevented || !live.contains(form)) return;
  event.preventDefault();
  showTrouble("");
  try {
    showTrouble((await load(form.action, "POST")) ?? "");
  } catch {
    showTrouble("The service did not answer, so that may not have been done. Trying again does no harm.");
  }
  form.ariaBusy = null;
});

setTimeout(refresh, REFRESH_MS);
