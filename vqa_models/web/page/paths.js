// Draws the graph's paths from the photo to the answer, from top to bottom with one column for each.
import { element } from "./dom.js";
import { conceptAddress, termText } from "./links.js";

const MIN_COLUMN = 104;
const MAX_COLUMN = 190;
const NODE_HEIGHT = 54;
const EDGE_LENGTH = 58;
const GAP = 8;
const ORIGINS = { photo: "photo's label", question: "in the question" };
const ruler = document.createElement("canvas").getContext("2d");

export function pathsFigure(paths, answer) {
  const picture = element("div.picture");
  const key = element("figcaption");
  let drawnWidth = 0;
  new ResizeObserver(() => {
    const width = picture.clientWidth;
    if (!width || width === drawnWidth) return; // redrawing would drop the keyboard's focus
    drawnWidth = width;
    const fitting = paths.slice(0, Math.max(1, Math.floor(width / MIN_COLUMN)));
    picture.replaceChildren(draw(fitting, answer, width));
    key.replaceChildren(...legend(fitting));
  }).observe(key);
  return element("figure.paths", picture, key);
}

function legend(paths) {
  const edges = paths.flatMap((path) => path.edges);
  const entries = [];
  if (edges.some((edge) => edge.is_evidence)) entries.push(element("span.counted", "Counted as evidence"));
  if (edges.some((edge) => !edge.is_evidence)) entries.push(element("span.uncounted", "Only looked up after answering"));
  return entries;
}

function draw(unsorted, answer, fullWidth) {
  // Paths that start alike stand side by side.
  const rank = (path, step) => unsorted.findIndex((other) => other.concepts[step] === path.concepts[step]);
  const paths = unsorted.toSorted((a, b) => rank(a, 0) - rank(b, 0) || rank(a, 1) - rank(b, 1));
  const column = Math.min(MAX_COLUMN, fullWidth / paths.length);
  const lastRow = Math.max(...paths.map((path) => path.edges.length));
  const top = (row) => 2 + row * (NODE_HEIGHT + EDGE_LENGTH);
  const nodes = [];
  const arrows = [];
  paths.forEach(({ origin, concepts, edges }, index) => {
    const rows = concepts.map((_, step) => (step === edges.length ? lastRow : step));
    concepts.forEach((term, step) => {
      const role = step === edges.length ? "target" : step === 0 && origin;
      const shared = nodes.find((node) => node.term === term && node.role === role && node.last === index - 1);
      if (shared) shared.last = index; // with the neighbouring path
      else nodes.push({ term, role, row: rows[step], first: index, last: index });
    });
    edges.forEach((edge, step) => {
      if (JSON.stringify(edge) === JSON.stringify(paths[index - 1]?.edges[step])) return; // shared too
      const ends = [top(rows[step]) + NODE_HEIGHT, top(rows[step + 1])];
      arrows.push(arrow(edge, (index + 0.5) * column, edge.start === concepts[step] ? ends : ends.toReversed(), column));
    });
  });
  const boxes = nodes.toSorted((a, b) => a.row - b.row).map((node) => concept(node, answer, top(node.row), column));
  const size = { width: column * paths.length, height: top(lastRow) + NODE_HEIGHT + 2 };
  return shape("svg", { ...size, role: "group", "aria-label": "Facts that lead to the answer" }, ...arrows, ...boxes);
}

function concept({ term, role, first, last }, answer, y, column) {
  const width = (last - first + 1) * column - GAP;
  const x = first * column + GAP / 2;
  const name = termText(term);
  const caption = role === "target" ? (name === answer.toLowerCase() ? "the answer" : "has the answer") : ORIGINS[role];
  const lines = wrap(name.split(/(?<= )/), width - 10, "600 13px");
  const middle = y + NODE_HEIGHT / 2;
  return shape(
    "a",
    { href: conceptAddress(term), class: `node ${role || "between"}` },
    shape("title", {}, caption ? `${name}, ${caption}` : name),
    shape("rect", { x, y, width, height: NODE_HEIGHT, rx: 10 }),
    text(lines, x + width / 2, caption ? middle - 7 : middle, "name"),
    caption ? text([caption], x + width / 2, middle + 7 * lines.length + 2, "role") : "",
  );
}

function arrow(edge, x, [from, to], column) {
  const back = Math.sign(from - to) * 9;
  const lines = wrap(edge.relation.split(/(?=[A-Z/_])/), column - 12, "12px");
  const width = Math.max(...lines.map((line) => ruler.measureText(line).width)) + 8;
  const height = 14 * lines.length + 2;
  const middle = (from + to) / 2;
  const status = edge.is_evidence ? "counted as evidence" : "not counted";
  return shape(
    "g",
    { class: `edge ${edge.is_evidence ? "counted" : "uncounted"}`, role: "img" },
    shape("title", {}, `${termText(edge.start)} ${edge.relation} ${termText(edge.end)} (${status})`),
    shape("line", { x1: x, x2: x, y1: from, y2: to + back }),
    shape("polygon", { points: `${x},${to} ${x - 5},${to + back} ${x + 5},${to + back}` }),
    shape("rect", { x: x - width / 2, y: middle - height / 2, width, height }),
    text(lines, x, middle, "label"),
  );
}

// Breaks pieces of text into one or two lines of a width, cutting short what still does not fit.
function wrap(pieces, width, font) {
  ruler.font = `${font} system-ui, sans-serif`;
  const fits = (line) => ruler.measureText(line).width <= width;
  let first = 1;
  while (first < pieces.length && fits(pieces.slice(0, first + 1).join("").trim())) first += 1;
  const lines = [pieces.slice(0, first), pieces.slice(first)].map((line) => line.join("").trim());
  return lines.filter(Boolean).map((line) => {
    let letters = [...line];
    while (letters.length > 2 && !fits(letters.join(""))) letters = [...letters.slice(0, -2), "…"];
    return letters.join("");
  });
}

function text(lines, x, middle, className) {
  const spans = lines.map((line, index) => shape("tspan", { x, y: middle + 14 * (index - (lines.length - 1) / 2) + 4 }, line));
  return shape("text", { class: className }, ...spans);
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}
