// Text reaches the page only as text nodes, never as HTML.
const byId = (id) => document.getElementById(id);
const percent = (share) => (share === null ? "" : `${Math.round(100 * share)}%`);
const MOST_BOXES = 8, MOST_OBJECTS = 12, MOST_SENTENCES = 5;
let photo = null;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function weighted(made, weight) {
  made.style.setProperty("--weight", weight ?? 0);
  return made;
}

async function call(name, query = {}, body = undefined) {
  const reply = await fetch(`api/${name}?${new URLSearchParams(query)}`, { method: body ? "POST" : "GET", body });
  const result = await reply.json().catch(() => ({ error: `The server failed (HTTP ${reply.status}).` }));
  if (result.error) throw new Error(result.error);
  return result;
}

// Shows what `work` returns, unless a later request has taken the panel meanwhile.
async function fill(id, work) {
  const waiting = element("p", "quiet", "Working…");
  byId(id).replaceChildren(waiting);
  const content = await work().catch((error) => [element("p", "error", error.message)]);
  if (waiting.isConnected) byId(id).replaceChildren(...content);
}

function concept(term) {
  return Object.assign(element("button", "concept", term.replaceAll("_", " ")), { onclick: () => browse(term) });
}

const fact = (edge) => element("li", "", concept(edge.start), ` ${edge.relation} `, concept(edge.end), element("span", "quiet", edge.source ? ` ${edge.source}` : ""));

function sentence({ title, text, url, weight }) {
  const link = /^https?:\/\//.test(url) ? { href: url, target: "_blank", rel: "noreferrer" } : null;
  const source = link ? Object.assign(element("a", "", title), link) : element("b", "", title);
  return element("li", "", element("span", "quiet", weight === undefined ? "" : `${percent(weight)} `), source, `: ${text}`);
}

const list = (items, show) => (items.length ? element("ul", "", ...items.map(show)) : element("p", "quiet", "None found."));

function chips(items, text) {
  const heaviest = Math.max(1e-6, ...items.map((item) => item.weight));
  return element("p", "", ...items.map((item) => weighted(element("span", "chip", text(item)), item.weight / heaviest)));
}

function drawBoxes(objects, most = MOST_BOXES) {
  // Boxes are shares of the longer side, but a grid's cells cover the whole photo.
  const boxed = objects.filter((each) => each.box).slice(0, most);
  const isGrid = objects.some((each) => each.box?.[2] === 1 && each.box?.[3] === 1 && !each.label);
  const [across, down] = photo.size.map((side) => (isGrid ? 1 : Math.max(...photo.size) / side));
  byId("boxes").replaceChildren(...boxed.reverse().map(({ box: [x1, y1, x2, y2], label, weight }) => {
    const box = element("span", "box", element("span", "", `${label} ${percent(weight)}`));
    const place = { left: x1 * across, top: y1 * down, width: (x2 - x1) * across, height: (y2 - y1) * down };
    for (const [side, share] of Object.entries(place)) box.style[side] = `${100 * share}%`;
    box.style.opacity = weight === null ? 1 : 0.35 + 0.65 * weight / Math.max(...boxed.map((each) => each.weight));
    return box;
  }));
}

// Pointing at a step, or tabbing to it, boxes the objects that it selected.
function step({ step: name, objects, answer }, all) {
  const draw = () => drawBoxes(objects.map((at) => all[at]), Infinity);
  const button = Object.assign(element("button", "concept", name), { onmouseenter: draw, onfocus: draw });
  return element("li", "", button, element("span", "quiet", ` → ${answer ?? `${objects.length} selected`}`));
}

async function answer(question) {
  if (!photo) throw new Error("Choose a photo first.");
  const asked = photo;
  const { answers, evidence } = await call("ask", { question, run: byId("run").value }, asked.file);
  if (asked === photo) drawBoxes(evidence.objects, evidence.steps ? Infinity : MOST_BOXES);
  const parts = {
    program: ["Program", () => element("p", "", evidence.program)],
    steps: ["Steps", () => list(evidence.steps, (each) => step(each, evidence.objects))],
    words: ["Attention over words", () => chips(evidence.words, (each) => each.word)],
    objects: [evidence.steps ? "Objects" : "Attention over the image", () => chips(evidence.objects.slice(0, MOST_OBJECTS), (each) => `${each.label || "region"} ${percent(each.weight)}`)],
    captions: ["Captions", () => list(evidence.captions, (text) => element("li", "", text))],
    sentences: ["Sentences", () => list(evidence.sentences.slice(0, MOST_SENTENCES), sentence)],
    facts: ["Facts", () => list(evidence.facts, fact)],
  };
  const shown = (kinds, remark) => kinds.flatMap((kind) => [element("h3", "", parts[kind][0], element("small", "", remark)), parts[kind][1]()]);
  return [
    list(answers, (each) => weighted(element("li", "answer", element("span", "", each.answer), percent(each.score)), each.score)),
    ...(evidence.model_alone ? [element("p", "", `Without knowledge: ${evidence.model_alone.answer} (${percent(evidence.model_alone.score)})`)] : []),
    ...shown(evidence.used, evidence.model_alone ? "that support the answer" : "used by the model"),
    ...shown(evidence.related, "related, but not read by the model"),
    element("p", "quiet", evidence.features.note ?? ""),
  ];
}

function browse(text) {
  byId("browse").elements.text.value = text;
  fill("edges", async () => {
    const page = await call("edges", { text });
    return [element("p", "quiet", `${page.concept}: ${page.edges.length} of ${page.total} edges`), list(page.edges, fact)];
  });
}

function choose(file) {
  if (!file) return;
  photo = null;
  byId("frame").hidden = true;
  byId("hint").hidden = false;
  byId("boxes").replaceChildren();
  fill("reply", async () => {
    const { largest_upload: limit } = await call("runs");
    if (file.size > limit) throw new Error(`The photo is larger than ${limit >> 20} MB. Scale it down.`);
    const { url, size } = await call("preview", {}, file);
    photo = { file, size };
    byId("photo").src = url;
    byId("frame").hidden = false;
    byId("hint").hidden = true;
    return [element("p", "quiet", "Now ask a question. The first one about a photo takes a few seconds.")];
  });
}

function onSubmit(id, action) {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    action(event.target.elements.text.value);
  };
}

onSubmit("ask", (question) => fill("reply", () => answer(question)));
onSubmit("browse", browse);
onSubmit("search", (text) => fill("sentences", async () => [list((await call("search", { text })).sentences, sentence)]));
byId("file").onchange = (event) => choose(event.target.files[0]);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  choose(event.dataTransfer.files[0]);
};
byId("run").append(...(await call("runs")).runs.map((name) => new Option(name)));
