// Makes a part of the page equal to a newer one, and touches nothing that is the same.
// The reader thus keeps their place, their selection and their focus.

// A form's field can hide the form's own `id`.
const idOf = (node) => node.getAttribute?.("id");

export function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.data = fresh.data;
  } else if (!old.matches("form[data-typed]")) {
    patchAttributes(old, fresh);
    patchChildren(old, fresh);
  } else if (!isSameForm(old, fresh)) {
    old.replaceWith(fresh);
  }
}

// Without an id of its own, a row may now stand for something else, which must not get what was typed.
function isSameForm(old, fresh) {
  return old.getAttribute("action") === fresh.getAttribute("action") && !old.closest("[id]").matches("[data-region]");
}

function patchAttributes(old, fresh) {
  for (const { name } of [...old.attributes]) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
}

function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  const wantedIds = new Set(wanted.map(idOf));
  const named = new Map();
  for (const child of [...old.children].filter(idOf)) {
    if (wantedIds.has(idOf(child))) named.set(idOf(child), child);
    else child.remove();
  }
  const left = new Set([...old.childNodes].filter((child) => !child.matches?.(".told")));
  for (const node of wanted) {
    const [place] = left;
    const fitsPlace = place && !idOf(place) && place.nodeName === node.nodeName;
    const match = idOf(node) ? named.get(idOf(node)) : fitsPlace && place;
    if (!match || match !== place) old.insertBefore(match || node, place ?? null);
    left.delete(match);
    if (match) patch(match, node);
  }
  for (const child of left) child.remove();
}
