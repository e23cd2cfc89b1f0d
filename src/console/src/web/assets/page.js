// What the other scripts share: reading the gateway's markup, and speaking to the reader.

const ANSWER_WITHIN_MS = 8000;
const when = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const main = () => document.querySelector("main");
export const byId = (id) => document.getElementById(id);

export function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

export function enhance(root) {
  for (const time of root.querySelectorAll("time")) time.textContent = when.format(new Date(time.dateTime));
  for (const button of root.querySelectorAll("[data-copy]")) button.hidden = !navigator.clipboard;
  return root;
}

export const parse = (markup) => enhance(new DOMParser().parseFromString(markup, "text/html"));

export async function fetchPage(url) {
  const answer = await fetch(url, { signal: AbortSignal.timeout(ANSWER_WITHIN_MS) });
  if (answer.status === 429 || answer.status >= 500) throw new Error(answer.statusText);
  const page = parse(await answer.text());
  if (!page.querySelector("main")) throw new Error("this is no page of ours");
  return page;
}

// Shows a notice in a form, in place of the last one. With no words, it only takes that away.
export function tell(form, tone, ...words) {
  form.querySelector(":scope > .told")?.remove();
  if (words.length) form.append(element("p", { className: `notice told ${tone}`, role: "alert" }, ...words));
}

// Shows a notice that stays in sight. With no words, it only takes that away.
export function announce(id, tone, ...words) {
  byId(id)?.remove();
  if (words.length) main().prepend(element("p", { id, className: `notice announced ${tone}`, role: "alert" }, ...words));
}
