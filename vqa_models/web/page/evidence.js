// A reply's evidence. Each heading says whether the model used it, or it was only looked up afterwards.
import { objectText } from "./boxes.js";
import { element, link, percent, quiet, weighted } from "./dom.js";
import { conceptAddress, conceptLink, sentenceItem, triple } from "./links.js";
import { pathsFigure } from "./paths.js";

const MAX_BOXES = 5;
const MAX_OBJECTS = 12;
const MAX_SENTENCES = 5;

// `drawBoxes` shows some of the evidence's objects on the photo.
export function evidenceSections({ answers, evidence, paths }, drawBoxes) {
  const isVerified = Boolean(evidence.model_alone); // vlm, which checks its answers against the passages
  const usual = evidence.steps ? evidence.objects : evidence.objects.filter((each) => each.box).slice(0, MAX_BOXES);
  drawBoxes(usual);
  // Pointing at an item, or tabbing to it, boxes only its own objects.
  const boxing = (made, objects) => {
    made.onmouseenter = made.onfocus = () => drawBoxes(objects);
    made.onmouseleave = made.onblur = () => made.isConnected && drawBoxes(usual);
    return made;
  };
  const parts = {
    program: ["Program", () => element("p", element("code", evidence.program))],
    steps: ["Steps", () => steps(evidence, boxing)],
    facts: ["Facts", () => rows(evidence.facts.map(factItem))],
    sentences: ["Sentences", () => sentences(evidence.sentences, !isVerified)],
    objects: [evidence.objects[0]?.weight ? "Attention over objects" : "Objects", () => objectChips(evidence.objects.slice(0, MAX_OBJECTS), boxing)],
    captions: ["Captions", () => rows(evidence.captions.map((text) => element("li", text)))],
    words: ["Attention over words", () => wordChips(evidence.words)],
  };
  const section = (kinds, remark) => Object.entries(parts)
    .filter(([kind]) => kinds.includes(kind))
    .flatMap(([, [title, content]]) => [heading(title, remark), content()]);

  const changed = isVerified && evidence.model_alone.answer !== answers[0].answer;
  const hasPassages = evidence.facts.length + evidence.sentences.length > 0;
  const pathsTitle = paths.some((path) => path.origin === "photo") ? "From the photo to the answer" : "Paths to the answer";
  return [
    changed && !hasPassages && quiet("No one passage explains the change. How often words occur together also counts."),
    ...(paths.length ? [heading(pathsTitle), pathsFigure(paths, answers[0].answer)] : []),
    ...section(evidence.used, isVerified ? "that support the answer" : "used by the model"),
    ...section(evidence.related, "related, but not read by the model"),
    ...(evidence.labels?.length ? [heading("Labels", "of the photo, for finding knowledge"), labelChips(evidence.labels)] : []),
    evidence.features.note && element("p.note", evidence.features.note),
  ];
}

const heading = (title, remark) => element("h3", title, remark && " ", remark && element("small", remark));
const rows = (items) => (items.length ? element("ul.rows", ...items) : quiet("None found."));
const chips = (items) => (items.length ? element("p.chips", ...items) : quiet("None found."));

function factItem(fact) {
  const source = (fact.source ?? fact.dataset ?? "").replace(/^\/d\//, "");
  return element("li", triple(fact), element("span.aside", source));
}

function sentences(all, haveAttention) {
  return rows(all.slice(0, MAX_SENTENCES).map((each) => sentenceItem(each, haveAttention && `${percent(each.weight)} attention`)));
}

function steps(evidence, boxing) {
  return rows(evidence.steps.map(({ step, objects, answer }) => {
    const button = boxing(element("button.link", step), objects.map((number) => evidence.objects[number]));
    return element("li", button, element("span.aside", answer ?? `${objects.length} selected`));
  }));
}

function chip(made, share = 0) {
  made.classList.add("chip");
  return weighted(made, share);
}

// Each item's weight as a share of the largest.
const shares = (items) => items.map(({ weight }) => (weight ?? 0) / Math.max(1e-6, ...items.map((each) => each.weight ?? 0)));

function objectChips(objects, boxing) {
  return chips(shares(objects).map((share, index) => {
    const object = objects[index];
    const made = object.label ? link(conceptAddress(object.label), objectText(object)) : element("button", objectText(object));
    return boxing(chip(made, share), [object]);
  }));
}

const wordChips = (words) => chips(shares(words).map((share, index) => chip(element("span", words[index].word), share)));
const labelChips = (labels) => chips(labels.map((label) => chip(conceptLink(label))));
