// The slide's places: a card for each, and an outline on the map for each that has a label.
import { setUpPens } from "./drawing.js";
import { ask, image, layers, map, onKey, outline, showProblem, toMap, view } from "./viewer.js";

const SAVE_TIMEOUT_MS = 60_000;
const LABEL_OF_KEY = { n: "normal", b: "benign", m: "malignant", x: "" };
const URL_OF_LABELS = `/api/results/${view.slide_id}/labels`;

const gallery = document.getElementById("places");
// By key. `stored` is the service's word, and `wanted` the label that is being saved, if one is.
const places = new Map();

function add(stored) {
  const card = document.getElementById("place").content.firstElementChild.cloneNode(true);
  const points = stored.outline_px.map((point) => toMap(point, stored.image_width_px));
  const place = { stored, card, points, lines: L.layerGroup().addTo(layers.labels), wanted: undefined, problem: "" };
  card.addEventListener("click", ({ target }) => {
    if (target.matches("[value]")) choose(place, target.value || null);
    if (!target.matches(".locate")) return;
    map.fitBounds(L.latLngBounds(points).pad(0.2), { animate: false, maxZoom: 0 });
    map.getContainer().scrollIntoView({ block: "center" });
  });
  gallery.append(card);
  places.set(stored.key, place);
  return place;
}

function describe({ stored, wanted, problem }) {
  const { why, label, labeled_by, field_count, is_replaced, revision } = stored;
  if (wanted !== undefined) return "Saving…";
  if (problem) return problem;
  const origin = is_replaced ? "On images that were replaced." : why ? `Offered as ${why}.` : "";
  if (!label) return `${origin} ${revision ? `Label removed by ${labeled_by}.` : ""}`;
  return `${origin} Labeled by ${labeled_by}.${field_count > 1 ? ` ${field_count} fields were cut from it.` : ""}`;
}

function show(place) {
  const { card, stored, wanted, lines } = place;
  const label = wanted === undefined ? stored.label : wanted;
  const picture = card.querySelector("img");
  card.dataset.state = wanted !== undefined ? "saving" : place.problem ? "failed" : "saved";
  card.querySelector("[role=status]").textContent = describe(place);
  card.querySelector(".locate").hidden = stored.is_replaced;
  card.querySelector("[value='']").classList.toggle("idle", !label);
  for (const button of card.querySelectorAll("[value]")) button.setAttribute("aria-pressed", button.value === label);
  if (stored.picture && picture.getAttribute("src") !== stored.picture) picture.src = picture.parentElement.href = stored.picture;
  lines.clearLayers();
  if (!label || stored.is_replaced) return;
  const [halo, line] = outline(place.points, { className: `label ${label} ${card.dataset.state}` });
  lines.addLayer(halo).addLayer(line);
}

// Answers may overtake each other, and the higher revision is the later one.
function takeOver(listed) {
  for (const stored of listed) {
    if (!places.has(stored.key) && !stored.label && !stored.why) continue;
    const place = places.get(stored.key) ?? add(stored);
    if (stored.revision >= place.stored.revision) place.stored = stored;
    show(place);
  }
}

// Returns the problem, if there is one.
async function save(place, label) {
  const { key, revision } = place.stored;
  const needsCutting = label && !place.stored.label && key.startsWith("drawn-") && view.tiling && !place.stored.is_replaced;
  const outline_px = place.points.map(({ lat, lng }) => [Math.round(lng), Math.round(-lat)]);
  const { body, problem, status, isUnanswered } = await ask(`${URL_OF_LABELS}/${key}`, {
    method: "PUT",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ label, revision, drawing: needsCutting ? { pixels: view.tiling.pixels, outline_px } : null }),
    signal: AbortSignal.timeout(SAVE_TIMEOUT_MS),
  });
  place.status = status;
  // After a failure, only the service knows what stands.
  const listed = body || (await ask(URL_OF_LABELS, { signal: AbortSignal.timeout(SAVE_TIMEOUT_MS) })).body;
  if (listed) takeOver(listed);
  if (listed && place.stored.label === label) return "";
  if (!problem) return "It was saved, but the answer was lost. Reload the page.";
  return isUnanswered ? `It may not be saved. ${problem} Choose it again to retry.` : `Not saved. ${problem}`;
}

// A place has one save under way at a time, and the last choice is saved last.
async function choose(place, label) {
  const isSaving = place.wanted !== undefined;
  if (!isSaving && !place.problem && label === place.stored.label) return;
  const isForGood = !label && !place.stored.why && (!view.tiling || place.stored.is_replaced);
  if (isForGood && !confirm("Its pictures will be deleted, and cannot be cut again. Remove the label?")) return;
  place.wanted = label;
  show(place);
  if (isSaving) return;
  let sent;
  do {
    sent = place.wanted;
    place.problem = await save(place, sent);
  } while (place.wanted !== sent && !place.problem);
  place.wanted = undefined;
  show(place);
}

async function addDrawing(label, points) {
  const key = `drawn-${crypto.getRandomValues(new Uint32Array(3)).join("")}`;
  const outline_px = points.map(({ lat, lng }) => [lng, -lat]);
  const place = add({ key, outline_px, image_width_px: image.width_px, label: null, revision: 0, is_replaced: false });
  const shown = document.querySelector("[data-layer=labels]");
  if (!shown.checked) shown.click();
  await choose(place, label);
  showProblem(place.problem);
  // The service found nothing to learn in it, so another try would not help.
  if (place.status === 400) place.card.remove();
}

takeOver(JSON.parse(document.getElementById("stored-places").textContent));
const pens = [...document.querySelectorAll("#pens button")];
if (pens.length) setUpPens(pens, addDrawing);

onKey((key, { target }) => {
  const card = target.closest(".place");
  if (!card) return;
  const button = key in LABEL_OF_KEY ? card.querySelector(`[value='${LABEL_OF_KEY[key]}']`) : null;
  button?.click();
  if (key === "arrowleft") card.previousElementSibling?.focus();
  else if (button || key === "arrowright") card.nextElementSibling?.focus();
});
addEventListener("beforeunload", (event) => gallery.querySelector("[data-state=saving]") && event.preventDefault());
