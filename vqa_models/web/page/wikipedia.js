// Wikipedia: search the workspace's sentences, and read its copy of an article.
import { call } from "./api.js";
import { announce, byId, element, landing, onSubmit, quiet } from "./dom.js";
import { originalLink, sentenceItem } from "./links.js";
import { go } from "./router.js";

const SENTENCES_PER_PARAGRAPH = 5; // the corpus keeps no paragraphs, and one block is hard to read
const panel = byId("sentences");

async function render({ text = "", article, sentence }, signal) {
  byId("words").value = text;
  if (!text && !article) return { content: [quiet("Search the sentences of this workspace's articles.")], title: "Wikipedia" };
  panel.replaceChildren(element("p.waiting", "Looking it up…"));
  if (article) return showArticle(await call("article", { title: article }, { signal }), sentence);
  const { sentences } = await call("search", { text }, { signal });
  const heading = sentences.length ? `Best matches for “${text}”` : `No sentence matches “${text}”`;
  announce(heading);
  const items = sentences.map((each) => sentenceItem(each));
  return { content: [landing(element("h2", heading)), element("ul.rows", ...items)], title: text };
}

// `cited` is the sentence that led here. It is marked, and the reader starts at it.
function showArticle({ title, url, sentences }, cited) {
  const at = sentences.indexOf(cited);
  const parts = sentences.map((text, index) => (index === at ? landing(element("mark", text)) : text));
  const paragraphs = [];
  for (let first = 0; first < parts.length; first += SENTENCES_PER_PARAGRAPH) {
    paragraphs.push(element("p", ...parts.slice(first, first + SENTENCES_PER_PARAGRAPH).flatMap((part) => [part, " "])));
  }
  const heading = element("h2", title);
  const content = [element("div.heading", at < 0 ? landing(heading) : heading, originalLink(url))];
  return { content: [...content, quiet("The workspace's copy, as the models read it."), element("article", ...paragraphs)], title };
}

onSubmit("search", (text) => go("wikipedia", { text }));

export const wikipediaView = { panel, render };
