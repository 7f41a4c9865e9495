// A pen for mouse, touch and keyboard. A loop is taken as it is drawn, and a straight drag spans a rectangle.
import { map, onKey } from "./viewer.js";

const MIN_STEP_PX = 4;
const MIN_SIDE_PX = 10;
const STRAIGHT_SHARE = 0.9;

const corners = (bounds) => [bounds.getNorthWest(), bounds.getNorthEast(), bounds.getSouthEast(), bounds.getSouthWest()];
const screenPx = (one, other) => map.distance(one, other) * 2 ** map.getZoom();

function shapeOf(points) {
  const length = points.slice(1).reduce((sum, point, index) => sum + screenPx(points[index], point), 0);
  const isStraight = screenPx(points[0], points.at(-1)) >= STRAIGHT_SHARE * length;
  return isStraight ? corners(L.latLngBounds(points[0], points.at(-1))) : points;
}

// `onDrawn` gets the pen's label and the outline. The pen is then put down, so that the next drag pans again.
export function setUpPens(buttons, onDrawn) {
  const surface = map.getContainer();
  const preview = L.polygon([], { interactive: false, className: "stroke" }).addTo(map);
  let pen = "";
  let points = null;

  function take(label) {
    pen = label;
    points = null;
    preview.setLatLngs([]);
    surface.dataset.pen = pen;
    map.dragging[pen ? "disable" : "enable"]();
    for (const button of buttons) button.setAttribute("aria-pressed", button.value === pen);
  }

  function finish(shape) {
    onDrawn(pen, shape);
    take("");
  }

  for (const button of buttons) {
    button.addEventListener("click", () => {
      take(button.value);
      surface.focus();
    });
  }
  surface.addEventListener("pointerdown", (event) => {
    if (!pen || event.button || event.target.closest(".leaflet-control")) return;
    // A second finger means a pinch.
    if (!event.isPrimary) return take(pen);
    points = [map.mouseEventToLatLng(event)];
    surface.setPointerCapture(event.pointerId);
  });
  surface.addEventListener("pointermove", (event) => {
    const point = map.mouseEventToLatLng(event);
    if (!points || screenPx(points.at(-1), point) < MIN_STEP_PX) return;
    points.push(point);
    preview.setLatLngs(shapeOf(points));
  });
  surface.addEventListener("pointerup", () => {
    if (!points) return;
    const bounds = L.latLngBounds(points);
    const isClick = screenPx(bounds.getNorthWest(), bounds.getSouthEast()) < MIN_SIDE_PX;
    isClick ? take(pen) : finish(shapeOf(points));
  });
  surface.addEventListener("pointercancel", () => take(pen));
  onKey((key, event) => {
    if (key === "enter" && pen && event.target === surface) finish(corners(map.getBounds().pad(-0.25)));
    if (!event.target.closest(".place")) buttons.find((button) => button.dataset.key === key)?.click();
  });
}
