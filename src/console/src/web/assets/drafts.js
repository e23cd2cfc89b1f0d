// Keeps what was typed and not yet sent, for as long as the tab is open, and only for whoever typed it.

import { showFiles } from "./attachments.js";
import { announce, element, main, tell } from "./page.js";

const UNKEPT = "[type=hidden], [type=password], [type=file], [name=code], button, fieldset";
// A browser lets no page store files, so these last only until it is left.
const chosenFiles = new Map();

const forms = () => [...document.querySelectorAll("main form[method=post]")];
const controlsOf = (form) => [...form.elements].filter((control) => control.name && !control.matches(UNKEPT));
const isChoice = (control) => control.matches("[type=checkbox], [type=radio]");
const nameOf = (control) => (isChoice(control) ? `${control.name}=${control.value}` : control.name);
const stateOf = (control) => (isChoice(control) ? control.checked : control.value);

function firstStateOf(control) {
  if (isChoice(control)) return control.defaultChecked;
  if (!control.options) return control.defaultValue;
  return ([...control.options].find((option) => option.defaultSelected) ?? control.options[0])?.value;
}

function keyOf(form) {
  const action = form.getAttribute("action");
  const place = forms().filter((other) => other.getAttribute("action") === action).indexOf(form);
  return JSON.stringify([location.pathname, main().dataset.reader ?? "", action, place]);
}

export function keepDraft(form) {
  const changed = controlsOf(form).filter((control) => stateOf(control) !== firstStateOf(control));
  const files = form.querySelector("[type=file]")?.files;
  chosenFiles.set(keyOf(form), [...(files ?? [])]);
  form.toggleAttribute("data-typed", changed.length > 0 || files?.length > 0);
  if (!changed.length) return sessionStorage.removeItem(keyOf(form));
  const typed = Object.fromEntries(changed.map((control) => [nameOf(control), stateOf(control)]));
  // With the same `once`, a text that did arrive is not stored a second time.
  const draft = { typed, once: form.elements.once?.value, isUnanswered: "unanswered" in form.dataset };
  sessionStorage.setItem(keyOf(form), JSON.stringify(draft));
}

export function forgetDraft(form) {
  sessionStorage.removeItem(keyOf(form));
  chosenFiles.delete(keyOf(form));
}

function discard(form) {
  form.reset();
  showFiles(form, []);
  keepDraft(form);
  tell(form);
}

function restore(form) {
  const { typed = {}, once, isUnanswered = false } = JSON.parse(sessionStorage.getItem(keyOf(form))) ?? {};
  const restored = controlsOf(form).filter((control) => nameOf(control) in typed);
  for (const control of restored) {
    control[isChoice(control) ? "checked" : "value"] = typed[nameOf(control)];
    control.closest("details")?.setAttribute("open", "");
  }
  const files = chosenFiles.get(keyOf(form)) ?? [];
  if (files.length) showFiles(form, files);
  if (!restored.length && !files.length) return;
  if (once && form.elements.once) form.elements.once.value = once;
  form.toggleAttribute("data-unanswered", isUnanswered);
  keepDraft(form);
  const state = isUnanswered ? "It may have been sent already. " : "It is not sent yet. ";
  if (form.hasAttribute("data-typed")) tell(form, "", "This is what you had typed. ", state, discardButton(() => discard(form)));
}

const discardButton = (onclick) => element("button", { type: "button", onclick }, "Discard it");

// Its form has gone, as when the message that it answers was deleted.
function showLeftOver(key) {
  const { text } = JSON.parse(sessionStorage.getItem(key)).typed;
  if (!text) return;
  const box = element("textarea", { value: text, readOnly: true, rows: 4 });
  const label = element("label", { className: "field" }, element("span", {}, "What you had typed here"), box);
  const card = element("div", { className: "card" }, label);
  card.append(discardButton(() => {
    sessionStorage.removeItem(key);
    card.remove();
  }));
  main().append(card);
}

export function restoreDrafts() {
  forms().forEach(restore);
  const taken = forms().map(keyOf);
  const isLeftOver = (key) => key.startsWith(`[${JSON.stringify(location.pathname)},`) && !taken.includes(key);
  for (const key of Object.keys(sessionStorage).filter(isLeftOver)) {
    const [, author] = JSON.parse(key);
    const reader = main().dataset.reader ?? "";
    if (author === reader) showLeftOver(key);
    else if (!reader) announce("kept", "", "Your sign-in has ended. What you typed is back once you sign in again, in this tab.");
  }
}

document.addEventListener("input", ({ target }) => {
  if (target.form?.matches("main form[method=post]")) keepDraft(target.form);
});

document.addEventListener("submit", ({ target }) => {
  if (target.getAttribute("action") === "/sign-out") sessionStorage.clear();
});
