// Shows the view that the address names, as in #/concepts?text=dog&page=2. The address is the page's whole state.
//
// A view has a `panel` and `render(query, signal)`, which resolves to the panel's content and the document's title.
// The signal is aborted when the view gets another address, and the old content is then never shown.
import { announce, byId, element, landing } from "./dom.js";

let views;
let current = null;
const states = {}; // by view: its address, its request, and where the user left it

export function address(view, query = {}) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return text ? `#/${view}?${text}` : `#/${view}`;
}

// Goes to an address, and renders it afresh even if it is the present one.
export function go(view, query) {
  const target = address(view, query);
  if (target !== location.hash) history.pushState(null, "", target);
  states[view].address = null;
  return show();
}

export function start(allViews) {
  views = allViews;
  for (const name of Object.keys(views)) {
    states[name] = {};
    byId(`${name}-tab`).href = sessionStorage.getItem(name) ?? address(name);
  }
  history.scrollRestoration = "manual";
  addEventListener("hashchange", show);
  show();
}

async function show() {
  const [, named, search] = location.hash.match(/^#\/(\w+)\??(.*)/) ?? [];
  const name = Object.hasOwn(views, named) ? named : "ask";
  const query = Object.fromEntries(new URLSearchParams(search));
  const target = address(name, query);
  const state = states[name];
  const previous = current;
  if (name !== previous) switchTo(name);
  byId(`${name}-tab`).href = target; // so that each tab leads back to what it last showed
  sessionStorage.setItem(name, target);

  if (state.address === target) {
    document.title = state.title ?? "kbtools";
    if (hasLostFocus()) state.focused?.focus({ preventScroll: true });
    scrollTo(0, state.scrolled ?? 0);
    return;
  }
  if (name !== previous) scrollTo(0, 0);
  const isShown = await render(name, query, target);
  if (!isShown || name !== current) return;
  document.title = state.title;
  const start = views[name].panel.querySelector(".landing");
  if (start && (previous || start.matches("mark")) && hasLostFocus()) {
    scrollTo(0, 0);
    start.focus();
  }
}

// Fills a view's panel. Returns false if a later address has taken the panel meanwhile.
async function render(name, query, target) {
  const state = states[name];
  state.request?.abort();
  const { signal } = (state.request = new AbortController());
  state.address = target;
  const { content, title } = await views[name].render(query, signal).catch((error) => {
    if (signal.aborted) return {};
    state.address = null; // so that coming back tries again
    announce(error.message);
    return { content: [landing(element("p.error", error.message))] };
  });
  if (signal.aborted) return false;
  views[name].panel.replaceChildren(...content.filter(Boolean));
  state.title = title ? `${title} · kbtools` : "kbtools";
  return true;
}

function switchTo(name) {
  if (current) {
    const focused = byId(`${current}-view`).contains(document.activeElement) ? document.activeElement : null;
    Object.assign(states[current], { focused, scrolled: scrollY });
    focused?.blur();
  }
  current = name;
  for (const each of Object.keys(views)) {
    byId(`${each}-view`).hidden = each !== name;
    byId(`${each}-tab`).setAttribute("aria-current", each === name ? "page" : "false");
  }
}

const hasLostFocus = () => document.activeElement === document.body;
