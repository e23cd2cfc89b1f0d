// Keeps a page live and its forms in place. Every page also works without it.
// Markup comes only from the gateway's own templates, which have escaped all that people wrote.

import "./forms.js";
import { restoreDrafts } from "./drafts.js";
import { connect } from "./live.js";
import { enhance } from "./page.js";

document.addEventListener("click", async ({ target }) => {
  if (!target.dataset?.copy) return;
  await navigator.clipboard.writeText(target.dataset.copy);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});

// A reload must not confirm again.
const address = new URL(location);
address.searchParams.delete("done");
history.replaceState(null, "", address);

document.documentElement.classList.add("scripted");
enhance(document);
restoreDrafts();
if (location.hash === "#composer") document.querySelector("#composer textarea")?.focus();
connect();
