// The concept browser: one page of a concept's facts, filtered by relation and direction.
import { call } from "./api.js";
import { announce, byId, count, element, landing, link, onSubmit, quiet } from "./dom.js";
import { conceptLink, termText, triple } from "./links.js";
import { address, go } from "./router.js";

const panel = byId("edges");
let shown = {}; // the query on screen

async function render(query, signal) {
  const { text = "", relation = "", direction = "" } = (shown = query);
  const page = Math.max(1, Number.parseInt(query.page) || 1);
  byId("concept").value = termText(text);
  byId("direction").value = direction;
  if (!text) {
    byId("filters").hidden = true;
    return { content: [quiet("Look up a word or a phrase to see what the graph says about it.")], title: "Concepts" };
  }
  panel.replaceChildren(element("p.waiting", "Looking it up…"));
  try {
    const found = await call("edges", { text, relation, direction, page }, { signal });
    signal.throwIfAborted();
    showFilters(found.relations, relation);
    return { content: facts(found, query, page), title: termText(found.concept) };
  } catch (error) {
    if (!signal.aborted) byId("filters").hidden = true;
    if (!error.suggestions) throw error;
    announce(error.message);
    return { content: unknownConcept(text, error.suggestions), title: termText(text) };
  }
}

function showFilters(relations, chosen) {
  const total = Object.values(relations).reduce((sum, each) => sum + each, 0);
  const counts = Object.entries(relations);
  if (chosen && !Object.hasOwn(relations, chosen)) counts.push([chosen, 0]);
  const options = counts.map(([name, number]) => new Option(`${name} (${count(number)})`, name));
  byId("relation").replaceChildren(new Option(`All (${count(total)})`, ""), ...options);
  byId("relation").value = chosen;
  byId("filters").hidden = false;
}

function facts({ concept, edges, total, page_size: pageSize }, query, page) {
  const first = (page - 1) * pageSize;
  let summary = `Facts ${count(first + 1)} to ${count(first + edges.length)} of ${count(total)}, heaviest first.`;
  if (!edges.length) summary = total ? "There is no such page." : "No fact matches these filters.";
  announce(`${termText(concept)}. ${summary}`);
  const item = (edge) => {
    const source = edge.dataset.replace(/^\/d\//, "");
    return element("li", triple(edge, concept), element("span.aside", `${source} · ${+edge.weight.toFixed(2)}`));
  };
  const search = link(address("wikipedia", { text: termText(concept) }), "Search Wikipedia");
  return [
    element("div.heading", landing(element("h2", termText(concept))), search),
    element("div.heading.quiet", element("span", summary), edges.length > 0 && element("span.aside", "source · weight")),
    element("ul.rows", ...edges.map(item)),
    pager(query, page, Math.max(1, Math.ceil(total / pageSize))),
  ];
}

function pager(query, page, pages) {
  if (page === 1 && pages === 1) return null;
  const step = (text, to) => {
    const leadsOn = to >= 1 && to <= pages && to !== page;
    return leadsOn ? link(address("concepts", { ...query, page: to > 1 && to }), text) : element("span.quiet", text);
  };
  const place = element("span.place", `Page ${count(page)} of ${count(pages)}`);
  const steps = [step("First", 1), step("Previous", page - 1), place, step("Next", page + 1), step("Last", pages)];
  return Object.assign(element("nav.pager", ...steps), { ariaLabel: "Pages" });
}

function unknownConcept(text, suggestions) {
  const links = suggestions.flatMap((term, index) => [index ? ", " : "", conceptLink(term)]);
  return [
    landing(element("h2", `“${termText(text)}” is not in the graph`)),
    links.length ? element("p", "Did you mean: ", ...links, "?") : quiet("No spelling is close to it."),
  ];
}

onSubmit("browse", (text) => go("concepts", { text }));
byId("filters").onchange = () => {
  go("concepts", { text: shown.text, relation: byId("relation").value, direction: byId("direction").value });
};

export const conceptsView = { panel, render };
