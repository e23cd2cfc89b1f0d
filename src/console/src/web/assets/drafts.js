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
  const draft = Object.fromEntries(changed.map((control) => [nameOf(control), stateOf(control)]));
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
  const draft = JSON.parse(sessionStorage.getItem(keyOf(form))) ?? {};
  const restored = controlsOf(form).filter((control) => nameOf(control) in draft);
  for (const control of restored) {
    control[isChoice(control) ? "checked" : "value"] = draft[nameOf(control)];
    control.closest("details")?.setAttribute("open", "");
  }
  const files = chosenFiles.get(keyOf(form)) ?? [];
  if (files.length) showFiles(form, files);
  if (!restored.length && !files.length) return;
  keepDraft(form);
  const button = element("button", { type: "button", onclick: () => discard(form) }, "Discard it");
  if (form.hasAttribute("data-typed")) tell(form, "", "This is what you had typed. It is not sent yet. ", button);
}

export function restoreDrafts() {
  forms().forEach(restore);
  const isForThisPage = (key) => key.startsWith(JSON.stringify([location.pathname]).slice(0, -1));
  const isSignedInDraft = (key) => isForThisPage(key) && JSON.parse(key)[1];
  if (!main().dataset.reader && Object.keys(sessionStorage).some(isSignedInDraft)) {
    announce("kept", "", "Your sign-in has ended. What you typed is back once you sign in again, in this tab.");
  }
}

document.addEventListener("input", ({ target }) => {
  if (target.form?.matches("main form[method=post]")) keepDraft(target.form);
});

document.addEventListener("submit", ({ target }) => {
  if (target.getAttribute("action") === "/sign-out") sessionStorage.clear();
});
