// Builds elements. Text reaches the page only as text nodes, never as HTML.
export const byId = (id) => document.getElementById(id);
export const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
export const count = (number) => number.toLocaleString("en");

// `name` is a tag with any classes, as in "p.quiet". Children that are null, false or "" are left out.
export function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children.filter(Boolean));
  return made;
}

export const link = (href, ...children) => Object.assign(element("a", ...children), { href });
export const quiet = (...children) => element("p.quiet", ...children);

// Sets the share, from 0 to 1, that the style sheet draws as a bar or a tint.
export function weighted(made, weight) {
  made.style.setProperty("--weight", weight);
  return made;
}

// Marks where the keyboard's focus goes when the link that led here has left the screen.
export function landing(made) {
  made.classList.add("landing");
  return Object.assign(made, { tabIndex: -1 });
}

// Tells a screen reader what has changed.
export function announce(text) {
  byId("announcement").textContent = text;
}

export function onSubmit(form, action) {
  byId(form).onsubmit = (event) => {
    event.preventDefault();
    action(event.target.elements.text.value.trim());
  };
}
