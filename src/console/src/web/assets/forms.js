// Sends forms without leaving the page, so that a refusal loses nothing that was typed.

import { filesOf, showFiles } from "./attachments.js";
import { forgetDraft, keepDraft } from "./drafts.js";
import { disconnect, refresh } from "./live.js";
import { byId, element, fetchPage, tell } from "./page.js";

const busy = new WeakSet();

function tellRefusal(form, status, detail) {
  const words = `${detail[0].toUpperCase()}${detail.slice(1)}. `.replaceAll(/`(.*?)`/g, "“$1”");
  const href = `/sign-in?${new URLSearchParams({ back: location.pathname + location.search })}`;
  const mustSignIn = status === 401 && location.pathname !== "/sign-in";
  tell(form, "bad", words, ...(mustSignIn ? [element("a", { href }, "Sign in again")] : []));
}

// Takes out of the form what has been sent, and leaves what was typed meanwhile.
function clearSent(form, fields, files) {
  for (const control of form.querySelectorAll("textarea, input:not([type])")) {
    const sent = fields.get(control.name).replaceAll("\r\n", "\n");
    const added = control.value.slice(sent.length);
    const isIntact = control.value.startsWith(sent) && (/^(\s|$)/.test(added) || /\s$/.test(sent));
    if (isIntact) control.value = added.trimStart();
  }
  showFiles(form, filesOf(form).filter((file) => !files.includes(file)));
  form.elements.once.value = crypto.getRandomValues(new Uint32Array(4)).join("-");
  keepDraft(form);
}

function clearAll(form) {
  form.reset();
  keepDraft(form);
}

// A form that posts messages says nothing where the page shows them.
async function confirmInPlace(form, next) {
  const showsIt = form.dataset.stays === "silently" && document.querySelector(".messages");
  if (showsIt) return tell(form);
  const page = await fetchPage(next);
  const flash = page.getElementById("flash");
  tell(form, flash.matches(".warning") ? "warning" : "good", flash.textContent);
  await refresh();
}

function noteUnanswered(form, isUnanswered) {
  form.toggleAttribute("data-unanswered", isUnanswered);
  keepDraft(form);
}

async function submit(form, submitter) {
  const fields = new FormData(form, submitter);
  const files = filesOf(form);
  const sent = form.enctype === "multipart/form-data" ? fields : new URLSearchParams(fields);
  const request = { method: "POST", headers: { Accept: "application/json" }, body: sent };
  tell(form, "", ...(files.length ? ["Sending…"] : []));
  noteUnanswered(form, true);
  const answer = await fetch(form.getAttribute("action"), request);
  const body = await answer.json();
  noteUnanswered(form, false);
  if (!answer.ok) return tellRefusal(form, answer.status, body.detail);
  const stays = form.dataset.stays === "silently" || ("stays" in form.dataset && new URL(body, location).pathname === location.pathname);
  if (form === byId("composer")) clearSent(form, fields, files);
  else if (stays) clearAll(form);
  else forgetDraft(form);
  if (stays) form.querySelector("details")?.removeAttribute("open");
  // What was sent has arrived, whatever becomes of the confirmation.
  if (stays) return confirmInPlace(form, body).catch(() => tell(form, "good", "Done."));
  disconnect();
  location.assign(body);
  // The form stays busy while the next page loads, so that a second click sends nothing.
  await new Promise((resolve) => addEventListener("pageshow", resolve, { once: true }));
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  if (busy.has(form) || (form.dataset.confirm && !confirm(form.dataset.confirm))) return event.preventDefault();
  busy.add(form);
  if ("plain" in form.dataset) {
    forgetDraft(form);
    // A download leaves the page where it is.
    return setTimeout(() => busy.delete(form), 2000);
  }
  event.preventDefault();
  form.ariaBusy = "true";
  await submit(form, event.submitter).catch(() => tell(form, "bad", "The gateway did not answer. Try again."));
  form.ariaBusy = null;
  busy.delete(form);
});

document.addEventListener("keydown", ({ key, ctrlKey, metaKey, target }) => {
  if (key === "Enter" && (ctrlKey || metaKey) && target.matches("form textarea")) target.form.requestSubmit();
});
