// Attaches files by the button, by pasting and by dropping, and lists them until they are sent.

import { element } from "./page.js";

const listed = new WeakMap();
const inputOf = (form) => form?.querySelector("[type=file]");

export const filesOf = (form) => listed.get(form) ?? [];

export function showFiles(form, files) {
  const input = inputOf(form);
  if (!input) return;
  const transfer = new DataTransfer();
  for (const file of files) transfer.items.add(file);
  input.files = transfer.files;
  listed.set(form, files);
  const row = (file) => {
    const remove = () => change(form, filesOf(form).filter((other) => other !== file));
    const button = element("button", { type: "button", ariaLabel: `Remove ${file.name}`, onclick: remove }, "Remove");
    return element("li", {}, element("bdi", {}, file.name), button);
  };
  form.querySelector(".chosen")?.remove();
  if (files.length) input.closest(".toolbar").before(element("ul", { className: "chosen" }, ...files.map(row)));
}

function change(form, files) {
  showFiles(form, files);
  form.elements.text.dispatchEvent(new Event("input", { bubbles: true }));
}

function add(files) {
  const form = document.getElementById("composer");
  const named = [...filesOf(form), ...files].map((file) => [`${file.name} ${file.size} ${file.lastModified}`, file]);
  change(form, [...new Map(named).values()]);
}

const hasFiles = (transfer) => document.getElementById("composer") && transfer?.types.includes("Files");

// Choosing again would otherwise take the place of what was chosen before.
document.addEventListener("change", ({ target }) => {
  if (target === inputOf(target.form)) add(target.files);
});

document.addEventListener("cancel", ({ target }) => target === inputOf(target.form) && add([]), true);

// A spreadsheet offers a picture of copied cells beside their text, and the text is meant.
document.addEventListener("paste", (event) => {
  const pasted = event.clipboardData;
  if (!hasFiles(pasted) || (pasted.types.includes("text/html") && pasted.getData("text/plain"))) return;
  event.preventDefault();
  add(pasted.files);
});

document.addEventListener("dragover", (event) => hasFiles(event.dataTransfer) && event.preventDefault());

document.addEventListener("drop", (event) => {
  if (!hasFiles(event.dataTransfer)) return;
  event.preventDefault();
  add(event.dataTransfer.files);
});
