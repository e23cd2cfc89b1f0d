// Keeps a page live and its forms in place. Every page also works without it.
// Markup comes only from the gateway's own templates, which have escaped all that people wrote.

const MOST_MESSAGES = 300;
const REFRESH_EVERY_MS = 5000;
const LONGEST_RETRY_MS = 15000;

const main = () => document.querySelector("main");
const when = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
let source, retry, failures = 0;

function enhance(root) {
  for (const time of root.querySelectorAll("time")) time.textContent = when.format(new Date(time.dateTime));
  for (const button of root.querySelectorAll("[data-copy]")) button.hidden = !navigator.clipboard;
  return root;
}

const parse = (markup) => enhance(new DOMParser().parseFromString(markup, "text/html"));

function showState(words) {
  const state = document.getElementById("live-state");
  if (state) Object.assign(state, { hidden: false, textContent: words, className: words === "Live" ? "live" : "live lost" });
}

// A child that has an id and a form stays as it is, since somebody may be typing in it.
function patch(region, fresh) {
  const kept = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...region.children]) if (!(child.querySelector("form") && child.id && kept.has(child.id))) child.remove();
  region.append(...[...fresh.children].filter((child) => !child.id || !document.getElementById(child.id)));
}

// Shows what the reader may see now. A page that has changed its nature is replaced whole.
async function refresh() {
  const answer = await fetch(location.href);
  if (answer.status === 429 || answer.status >= 500) throw new Error(answer.statusText);
  const page = parse(await answer.text());
  if (!page.querySelector("main")) throw new Error("this is no page of ours");
  const focused = document.activeElement.closest("[data-region] a")?.getAttribute("href");
  const nature = (root) => [".who", "h1", "[data-region]"].map((part) => root.querySelector(part)?.id || root.querySelector(part)?.textContent).join();
  if (nature(page) !== nature(document)) return document.body.replaceChildren(...page.body.children);
  for (const region of document.querySelectorAll("[data-region]")) patch(region, page.getElementById(region.id));
  if (focused) document.querySelector(`[data-region] a[href="${CSS.escape(focused)}"]`)?.focus();
  Object.assign(main().dataset, page.querySelector("main").dataset);
}

function disconnect() {
  source?.close();
  clearTimeout(retry);
}

// Starts from a fresh page, so that nothing is missed and no long absence is replayed.
function resume(delay = 0) {
  disconnect();
  retry = setTimeout(() => refresh().then(connect, fail), delay);
}

function fail() {
  showState("Reconnecting");
  resume(Math.min(LONGEST_RETRY_MS, 500 * 2 ** failures++));
}

function addMessage({ data }) {
  const messages = document.getElementById("messages");
  messages.querySelector(".empty")?.remove();
  messages.prepend(...parse(data).body.children);
  if (messages.children.length > MOST_MESSAGES) resume(1000);
}

function countRequests({ data }) {
  Object.assign(document.getElementById("request-count"), { textContent: data, hidden: data === "0" });
  if (main().dataset.refresh === "requests") refresh().catch(fail);
}

// A browser opens only six connections to a host, so a hidden tab gives its own up.
function connect() {
  disconnect();
  if (!main().dataset.live || document.hidden) return;
  source = new EventSource(main().dataset.live);
  source.onopen = () => { failures = 0; showState("Live"); };
  source.onerror = fail;
  source.onmessage = addMessage;
  source.addEventListener("requests", countRequests);
  source.addEventListener("stale", () => resume(200));
}

function tell(form, words, tone) {
  const notice = Object.assign(document.createElement("p"), { className: `notice ${tone}`, textContent: words, role: "alert" });
  form.querySelector(".notice")?.remove();
  if (words) form.append(notice);
}

// A refusal is shown in the form, so that nothing typed is lost.
async function submit(form) {
  const fields = new FormData(form);
  const sent = form.enctype === "multipart/form-data" ? fields : new URLSearchParams(fields);
  const request = { method: "POST", headers: { Accept: "application/json" }, body: sent };
  if (fields.get("file")?.size) tell(form, "Sending…", "");
  const answer = await fetch(form.getAttribute("action"), request);
  const body = await answer.json();
  if (!answer.ok) return tell(form, `${body.detail[0].toUpperCase()}${body.detail.slice(1)}.`.replaceAll(/`(.*?)`/g, "“$1”"), "bad");
  if (form.id !== "composer" || location.search) {
    disconnect();
    return location.assign(body);
  }
  form.reset();
  form.elements.once.value = crypto.getRandomValues(new Uint32Array(4)).join("-");
  form.elements.text.focus();
  tell(form, document.getElementById("messages") ? "" : "Posted.", "good");
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post" || "plain" in form.dataset) return;
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  form.ariaBusy = "true";
  await submit(form).catch(() => tell(form, "The gateway did not answer. Try again.", "bad"));
  form.ariaBusy = null;
});

document.addEventListener("keydown", ({ key, ctrlKey, metaKey, target }) => {
  if (key === "Enter" && (ctrlKey || metaKey) && target.form?.id === "composer") target.form.requestSubmit();
});

document.addEventListener("click", async ({ target }) => {
  if (!target.dataset?.copy) return;
  await navigator.clipboard.writeText(target.dataset.copy);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});

document.addEventListener("visibilitychange", () => (document.hidden || !main().dataset.live ? disconnect() : resume()));

setInterval(() => {
  const isInUse = document.activeElement.closest("[data-region]") || !getSelection().isCollapsed;
  if (main().dataset.refresh === "often" && !document.hidden && !isInUse) refresh().catch(fail);
}, REFRESH_EVERY_MS);

// So that a reload does not confirm again.
const address = new URL(location);
address.searchParams.delete("done");
history.replaceState(null, "", address);

enhance(document);
connect();
