// Concepts, facts and sentences as links into the concept browser and to articles.
import { element, link } from "./dom.js";
import { address } from "./router.js";

export const conceptAddress = (term) => address("concepts", { text: term });
export const conceptLink = (term) => link(conceptAddress(term), termText(term));

// Spells out a term: "ice_cream" is "ice cream", and "/c/fr/chat" is "chat (fr)".
export const termText = (term) => term.replace(/^\/c\/([^/]+)\/(.*)/, "$2 ($1)").replaceAll("_", " ");

// A fact's two concepts with its relation between them. The concept `here` is not a link.
export function triple({ start, relation, end }, here = null) {
  const concept = (term) => (term === here ? element("strong", termText(term)) : conceptLink(term));
  return element("span", concept(start), " ", element("span.relation", relation), " ", concept(end));
}

export function sentenceItem({ title, text }, remark = "") {
  const article = link(address("wikipedia", { article: title, sentence: text }), title || "Untitled");
  return element("li", element("span", article, `: ${text}`), remark && element("span.aside", remark));
}

// The link to an article's own site, or null if it has no web address.
export function originalLink(url) {
  if (!/^https?:\/\//.test(url) || !URL.canParse(url)) return null;
  return Object.assign(link(url, `Open on ${new URL(url).hostname}`), { target: "_blank", rel: "noreferrer" });
}
