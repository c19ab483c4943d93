// Draws objects' boxes over the photo, with labels that stay inside it and never cover each other.
import { byId, element, percent } from "./dom.js";

const layer = byId("boxes");

export const objectText = ({ label, weight }) => `${label || "region"}${weight === null ? "" : ` ${percent(weight)}`}`;
export const clearBoxes = () => layer.replaceChildren();

// Returns a function that draws some of a reply's objects on a photo of this size.
export function boxDrawer(allObjects, size) {
  // Boxes are shares of the longer side, but a grid's cells cover the whole photo.
  const isGrid = allObjects.some(({ box, label }) => box?.[2] === 1 && box?.[3] === 1 && !label);
  const [across, down] = size.map((side) => (isGrid ? 1 : Math.max(...size) / side));
  return (objects) => {
    const boxes = objects.filter((each) => each.box).map((object) => {
      const [x1, y1, x2, y2] = object.box;
      const box = element("div.box", element("span", objectText(object)));
      const edges = { left: x1 * across, top: y1 * down, right: 1 - x2 * across, bottom: 1 - y2 * down };
      for (const [side, share] of Object.entries(edges)) box.style[side] = `${100 * Math.max(0, share)}%`;
      return box;
    });
    layer.replaceChildren(...boxes);
    placeLabels();
  };
}

// Moves each label down its box to the first free line, earlier boxes first. One that finds none is hidden.
function placeLabels() {
  const frame = layer.getBoundingClientRect();
  if (!frame.width) return;
  const taken = [];
  for (const box of layer.children) {
    const label = box.firstChild;
    label.hidden = false;
    Object.assign(label.style, { translate: "none", maxWidth: `${frame.width}px` });
    const natural = label.getBoundingClientRect();
    const { width, height } = natural;
    const left = Math.min(natural.left, frame.right - width);
    let top = Math.min(natural.top, frame.bottom - height);
    const covers = (other) => left < other.right && other.left < left + width && top < other.bottom && other.top < top + height;
    while (taken.some(covers)) top = taken.find(covers).bottom + 1;
    label.hidden = top > Math.min(box.getBoundingClientRect().bottom, frame.bottom - height);
    label.style.translate = `${left - natural.left}px ${top - natural.top}px`;
    if (!label.hidden) taken.push(new DOMRect(left, top, width, height));
  }
}

new ResizeObserver(placeLabels).observe(layer);
