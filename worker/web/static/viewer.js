// The slide on a Leaflet map. Zoom 0 shows one pixel of the image on one of the page, and each step down halves that.
const HOT_SPOT_MPP = 1;
const SCALE_BAR_PX = 140;
// Zoomed in this many steps past its own pixels, a heat map that includes the tissue would only blur the view.
const PAINTED_ZOOM_STEPS = 2;

export const view = JSON.parse(document.getElementById("view").textContent);
const { tiling, overlay } = view;
export const image = tiling ?? overlay;
const byId = (id) => document.getElementById(id);

export function toMap([x, y], imageWidth) {
  const scale = image.width_px / imageWidth;
  return L.latLng(-y * scale, x * scale);
}

export function showProblem(message) {
  byId("view-problem").textContent = message;
  byId("view-problem").hidden = !message;
}

// Never throws. `problem` says what happened, and `isUnanswered` that the request may still have had its effect.
export async function ask(url, options) {
  try {
    const answer = await fetch(url, options);
    if (answer.ok) return { body: await answer.json().catch(() => null) };
    if (answer.status === 401) return { problem: "Your session has ended. Sign in again in another tab." };
    const { detail } = await answer.json().catch(() => ({}));
    return { problem: detail ?? `The service answered with error ${answer.status}.`, status: answer.status, isUnanswered: !detail };
  } catch {
    return { problem: "The service did not answer.", isUnanswered: true };
  }
}

// Keys are shortcuts only while nobody is typing.
export function onKey(handle) {
  document.addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("textarea, select, input:not([type=checkbox], [type=range])");
    if (!(isTyping || event.ctrlKey || event.metaKey || event.altKey || event.repeat)) handle(event.key.toLowerCase(), event);
  });
}

// A white line under the colored one keeps it visible on any tissue.
export function outline(points, options) {
  const line = (own) => L.polygon(points, { fill: false, interactive: false, ...own });
  return [line({ color: "#fff", weight: 4, opacity: 0.8 }), line({ weight: 2, ...options })];
}

const whole = L.latLngBounds([0, 0], [-image.height_px, image.width_px]);
const mapOptions = { crs: L.CRS.Simple, attributionControl: false, minZoom: -24, maxZoom: 2, fadeAnimation: false };

// Leaflet's own tile layer cancels a tile with a `data:` address, which the content security policy forbids.
const Tiles = L.GridLayer.extend({
  createTile({ x, y, z }, done) {
    const tile = Object.assign(new Image(), { alt: "", src: `/api/tiles/${view.slide_id}/${tiling.pixels}/${-z}/${x}/${y}.jpg` });
    tile.onload = () => done(null, tile);
    tile.onerror = (error) => tile.src && done(error, tile);
    return tile;
  },
});

function addPixels(map) {
  map.createPane("kept").style.zIndex = 100;
  if (overlay) L.imageOverlay(overlay.overview, whole, { pane: "kept", alt: "The whole slide" }).addTo(map);
  if (!tiling) return null;
  const hasAllLevels = tiling.tile_px * 2 ** tiling.max_halvings >= Math.max(image.width_px, image.height_px);
  return new Tiles({
    tileSize: tiling.tile_px,
    bounds: whole,
    minZoom: hasAllLevels ? -24 : -tiling.max_halvings,
    minNativeZoom: -tiling.max_halvings,
    maxNativeZoom: 0,
    updateWhenZooming: false,
  })
    .on("tileunload", ({ tile }) => tile.removeAttribute("src"))
    .addTo(map);
}

// The map takes the height that the notices above it leave.
byId("map").style.setProperty("--top", `${byId("map").getBoundingClientRect().top + scrollY}px`);
export const map = L.map("map", { ...mapOptions, zoomSnap: 0.25, wheelPxPerZoomLevel: 100, keyboardPanDelta: 200 });
map.fitBounds(whole).setMinZoom(map.getZoom() - 1).setMaxBounds(whole.pad(1));
const tiles = addPixels(map);
for (const { url, box: [x, y, width, height] } of overlay?.crops ?? []) {
  const corners = [[x, y], [x + width, y + height]].map((corner) => toMap(corner, overlay.width_px));
  L.imageOverlay(url, corners, { pane: "kept" }).addTo(map);
}

// What shows through a missing tile is blurred, and must not be taken for the tissue's own look.
let tileProblem = null;
tiles?.on("tileerror", async ({ tile }) => {
  if (tileProblem) return;
  tileProblem = ask(tile.src);
  showProblem(`Part of this view could not be loaded. ${(await tileProblem).problem ?? "Zoom out and in to try again."}`);
  tileProblem = null;
});
tiles?.on("loading load", ({ type }) => byId("map").setAttribute("aria-busy", type === "loading"));
map.on("zoomstart", () => showProblem(""));

const locator = L.map("locator", {
  ...mapOptions,
  zoomSnap: 0,
  ...Object.fromEntries(
    ["zoomControl", "dragging", "keyboard", "scrollWheelZoom", "doubleClickZoom", "touchZoom", "boxZoom"].map((name) => [name, false]),
  ),
}).fitBounds(whole);
addPixels(locator);
const frame = L.rectangle(whole, { color: "#0a58a5", weight: 2, fill: false, interactive: false }).addTo(locator);
locator.on("click", ({ latlng }) => map.panTo(latlng));

function showScale() {
  const perScreenPx = (image.mpp ?? 1) / 2 ** map.getZoom();
  const longest = SCALE_BAR_PX * perScreenPx;
  const length = [5, 2, 1].map((digit) => digit * 10 ** Math.floor(Math.log10(longest))).find((one) => one <= longest);
  byId("scale-bar").style.width = `${length / perScreenPx}px`;
  byId("scale-bar").textContent = !image.mpp ? `${length} px` : length < 1000 ? `${length} µm` : `${length / 1000} mm`;
}

export const layers = { heat: L.layerGroup(), outlines: L.layerGroup(), quality: L.layerGroup(), labels: L.layerGroup() };
const switches = [...document.querySelectorAll("[data-layer]")];
const heatUrl = overlay?.tint ?? overlay?.painted_heat_map;
map.createPane("heat").style.zIndex = 300;
const heat = heatUrl && L.imageOverlay(heatUrl, whole, { pane: "heat", className: "heat" }).addTo(layers.heat);

function showLayers() {
  for (const { checked, dataset } of switches) layers[dataset.layer][checked ? "addTo" : "removeFrom"](map);
  const zoomSteps = map.getZoom() + Math.log2(image.width_px / (heat?.getElement()?.naturalWidth || 1024));
  heat?.setOpacity(overlay.painted_heat_map && zoomSteps > PAINTED_ZOOM_STEPS ? 0 : byId("opacity").value / 100);
}

const marks = overlay?.marks ?? [];
let shownMark = -1;
const markPoints = (mark) => mark.outline_px.map((point) => toMap(point, overlay.width_px));
const markButtons = [...document.querySelectorAll(".regions button")];

function goToMark(index) {
  shownMark = (index + marks.length) % marks.length;
  const mark = marks[shownMark];
  markButtons.forEach((button, other) => button.setAttribute("aria-current", other === shownMark));
  const list = markButtons[shownMark].closest(".regions");
  list.scrollTop = markButtons[shownMark].offsetTop - list.clientHeight / 2;
  if (mark.hot_spot_px && (tiling || overlay.crops.some(({ url }) => url.endsWith(`/region-${mark.rank}.jpg`)))) {
    const zoom = Math.min(0, Math.round(Math.log2((image.mpp ?? HOT_SPOT_MPP) / HOT_SPOT_MPP)));
    map.setView(toMap(mark.hot_spot_px, overlay.width_px), zoom, { animate: false });
  } else {
    map.fitBounds(L.latLngBounds(markPoints(mark)).pad(tiling ? 0.1 : 1), { animate: false, maxZoom: 0 });
  }
}

marks.forEach((mark, index) => {
  const points = markPoints(mark);
  const top = points.reduce((highest, point) => (point.lat > highest.lat ? point : highest));
  const icon = L.divIcon({ html: markButtons[index].querySelector("svg").cloneNode(true), className: "number", iconSize: [22, 22], iconAnchor: [11, 22] });
  const number = L.marker(top, { icon, title: `${mark.name}: ${mark.meaning}`, keyboard: false, zIndexOffset: -1000 * index });
  number.on("click", () => goToMark(index));
  const lines = outline(points, { color: mark.color, className: "region" });
  L.layerGroup([...lines, number]).addTo(mark.is_quality ? layers.quality : layers.outlines);
  markButtons[index].addEventListener("click", () => {
    goToMark(index);
    byId("map").scrollIntoView({ block: "nearest" });
  });
});

function writeLink() {
  const { lat, lng } = map.getCenter();
  const link = new URLSearchParams({ x: Math.round(lng), y: Math.round(-lat), zoom: map.getZoom() });
  if (heat) link.set("opacity", byId("opacity").value);
  for (const { checked, dataset } of switches) if (!checked) link.append("hide", dataset.layer);
  history.replaceState(null, "", `#${link}`);
}

function followLink() {
  const link = new URLSearchParams(location.hash.slice(1));
  const [x, y, zoom] = ["x", "y", "zoom"].map((name) => parseFloat(link.get(name)));
  for (const one of switches) one.checked = !link.getAll("hide").includes(one.dataset.layer);
  if (heat && link.has("opacity")) byId("opacity").value = link.get("opacity");
  if ([x, y, zoom].every(Number.isFinite)) map.setView([-y, x], zoom, { animate: false });
  showView();
}

function showView() {
  frame.setBounds(map.getBounds());
  // With the whole in view, it would only cover some of it.
  byId("locator").classList.toggle("idle", map.getBounds().contains(whole.pad(-0.02)));
  byId("no-level").hidden = !tiles || map.getZoom() >= tiles.options.minZoom;
  showScale();
  showLayers();
}

followLink();
map.on("move", showView).on("moveend", writeLink);
addEventListener("hashchange", followLink);
byId("layers").addEventListener("input", showLayers);
byId("layers").addEventListener("change", writeLink);
byId("whole").addEventListener("click", () => map.fitBounds(whole, { animate: false }));
byId("next-region")?.addEventListener("click", () => goToMark(shownMark + 1));
onKey((key, event) => {
  if (key === "r" && marks.length) goToMark(event.shiftKey ? Math.max(shownMark, 0) - 1 : shownMark + 1);
  if (key === "0") byId("whole").click();
  switches.find((one) => one.dataset.key === key)?.click();
});
byId("map").focus({ preventScroll: true });

byId("fetch")?.addEventListener("click", async ({ target: button }) => {
  const status = byId("fetch-status");
  button.disabled = true;
  status.textContent = "Fetching. A large slide takes some minutes.";
  const { problem, isUnanswered } = await ask(`/api/results/${view.slide_id}/fetch`, { method: "POST" });
  if (!problem) return location.reload();
  status.textContent = isUnanswered ? `${problem} It may still be fetching, so reload the page in a while.` : problem;
  button.disabled = false;
});
