// Keeps the page true, and says so when it cannot.

import { restoreDrafts } from "./drafts.js";
import { announce, byId, element, fetchPage, main, parse } from "./page.js";
import { patch } from "./patch.js";

const MOST_MESSAGES = 300;
const REFRESH_EVERY_MS = 5000;
const LONGEST_RETRY_MS = 15000;
// The gateway gives a sign of life every 15 seconds.
const LONGEST_SILENCE_MS = 25000;

let source, retry, silence;
let failures = 0;
let lastHeard = new Date();
// The stream's address, which follows the last entry that the page has taken in.
let stream = streamOf(main());
// Refreshes run one after another, and those that wait are one.
let lastRefresh = Promise.resolve();
let waitingRefresh = null;

function streamOf({ dataset }) {
  return dataset.live && new URL(dataset.live, location);
}

// The reader has scrolled down among the messages, which must then stay where they are.
const isReadingOn = () => byId("messages")?.getBoundingClientRect().top < 0;

function showState(words) {
  const state = byId("live-state");
  if (state) Object.assign(state, { hidden: false, textContent: words, className: words === "Live" ? "live" : "live lost" });
}

function showOutOfDate(isOutOfDate) {
  if (!isOutOfDate) lastHeard = new Date();
  if (isOutOfDate === !!byId("out-of-date")) return;
  document.body.classList.toggle("out-of-date", isOutOfDate);
  const words = `This page is out of date. The gateway has not answered since ${lastHeard.toLocaleTimeString()}.`;
  announce("out-of-date", "warning", ...(isOutOfDate ? [words] : []));
}

function natureOf(root) {
  const regions = [...root.querySelectorAll("[data-region]")].map((region) => region.id);
  return JSON.stringify([root.querySelector(".who").textContent, root.querySelector("h1").textContent, regions]);
}

// Shows what the reader may see now. A page that has changed its nature is replaced whole.
async function fetchAndShow(mayKeepMessages) {
  const page = await fetchPage(location.href);
  showOutOfDate(false);
  const fresh = page.querySelector("main");
  if (natureOf(page) !== natureOf(document)) {
    document.body.replaceChildren(...page.body.children);
    stream = streamOf(fresh);
    restoreDrafts();
    return connect();
  }
  const kept = mayKeepMessages && isReadingOn() && byId("messages");
  for (const region of document.querySelectorAll("[data-region], nav .count")) {
    const newer = page.getElementById(region.id);
    if (newer && !(kept && region.contains(kept))) patch(region, newer);
  }
  main().dataset.refresh = fresh.dataset.refresh ?? "";
  if (kept) return;
  stream = streamOf(fresh);
  announce("newer");
  // The stream may have brought a message that is newer than this page, and must bring it again.
  if (byId("messages") && source?.readyState !== EventSource.CLOSED) connect();
}

export function refresh(mayKeepMessages = true) {
  const run = () => {
    waitingRefresh = null;
    return fetchAndShow(mayKeepMessages);
  };
  if (!waitingRefresh || !mayKeepMessages) lastRefresh = waitingRefresh = lastRefresh.then(run, run);
  return waitingRefresh;
}

export function disconnect() {
  source?.close();
  clearTimeout(retry);
  clearTimeout(silence);
}

// Starts from a fresh page, so that nothing is missed and no long absence is replayed.
function resume(delay = 0, mayKeepMessages = true) {
  disconnect();
  retry = setTimeout(() => refresh(mayKeepMessages).then(connect, giveUpForNow), delay);
}

function reconnect() {
  showState("Reconnecting");
  resume(Math.min(LONGEST_RETRY_MS, 500 * 2 ** failures++));
}

function giveUpForNow() {
  showOutOfDate(true);
  reconnect();
}

function addThread(markup) {
  const messages = byId("messages");
  const fresh = parse(markup).body.firstElementChild;
  const known = byId(fresh.id);
  messages.querySelector(":scope > .empty")?.remove();
  if (!known) {
    // A reply whose parent was deleted now starts a thread, and must not stand twice.
    for (const message of fresh.querySelectorAll(".message")) byId(message.id)?.remove();
    messages.prepend(fresh);
  } else {
    const replies = [...fresh.querySelectorAll(".replies > *")].filter((reply) => !byId(reply.id));
    known.querySelector(".replies").append(...replies);
    if (!replies.length) return;
    known.querySelector(".whole").hidden = false;
    const isInUse = isReadingOn() || known.contains(document.activeElement);
    if (!isInUse) messages.prepend(known);
  }
  if (messages.querySelectorAll(".message").length > MOST_MESSAGES) stopAdding();
}

function stopAdding() {
  if (!isReadingOn()) return resume(1000);
  const show = () => {
    scrollTo(0, 0);
    resume();
  };
  announce("newer", "", "More messages have come. ", element("button", { type: "button", onclick: show }, "Show the newest"));
  stream.searchParams.set("only", "changes");
  connect();
}

// Where a message stands is the page's to say, so that part of its header stays.
function changeMessage(markup) {
  const fresh = parse(markup).body.firstElementChild;
  const known = byId(fresh.id);
  if (!known) return;
  for (const part of [".edited", ".body", "footer"]) patch(known.querySelector(part), fresh.querySelector(part));
}

function removeMessage(id) {
  const known = byId(id);
  const gone = element("p", { className: "message gone" }, "This message was deleted.");
  known?.replaceWith(gone);
}

function showCount(id, count) {
  if (byId(id)) Object.assign(byId(id), { textContent: count, hidden: count === "0" });
}

const HANDLERS = {
  thread: addThread,
  change: changeMessage,
  deletion: removeMessage,
  refresh: () => refresh().catch(giveUpForNow),
  outdated: (id) => byId(id) && refresh().catch(giveUpForNow),
  counts: (counts) => Object.entries(JSON.parse(counts)).forEach(([id, count]) => showCount(id, count)),
  requests: (count) => {
    showCount("request-count", count);
    if (main().dataset.refresh === "requests") refresh().catch(giveUpForNow);
  },
  renew: () => resume(),
  stale: () => resume(200, false),
};

function noteLife() {
  showOutOfDate(false);
  clearTimeout(silence);
  silence = setTimeout(giveUpForNow, LONGEST_SILENCE_MS);
}

// A browser opens only six connections to a host, so a hidden tab gives its own up.
export function connect() {
  disconnect();
  if (!stream || document.hidden) return;
  source = new EventSource(stream);
  silence = setTimeout(giveUpForNow, LONGEST_SILENCE_MS);
  source.onopen = () => {
    failures = 0;
    showState("Live");
  };
  source.onerror = reconnect;
  for (const [name, handle] of Object.entries(HANDLERS)) {
    source.addEventListener(name, ({ data, lastEventId }) => {
      noteLife();
      if (lastEventId) stream?.searchParams.set("after", lastEventId);
      handle(data);
    });
  }
}

document.addEventListener("visibilitychange", () => (document.hidden || !stream ? disconnect() : resume()));

setInterval(() => {
  const isDue = main().dataset.refresh === "often" && !document.hidden && !byId("out-of-date");
  if (isDue) refresh().catch(giveUpForNow);
}, REFRESH_EVERY_MS);
