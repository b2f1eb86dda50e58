"use strict";
// Untrusted text reaches the page only through the server's templates and textContent.

const byId = (id) => document.getElementById(id);
const title = document.title;

// Counts, notifications, and lists that refresh in place.

let newest;

async function fetchOK(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(response.statusText);
  return response;
}

async function refreshList() {
  const list = byId("live");
  if (!list || document.hidden) return;
  const page = new DOMParser().parseFromString(await (await fetchOK(location.pathname)).text(), "text/html");
  const fresh = page.getElementById("live");
  if (fresh.innerHTML === list.innerHTML) return;
  // Focus stays with its block, or goes nowhere: it never falls to another.
  const focused = list.contains(document.activeElement) && document.activeElement.id;
  list.replaceWith(fresh);
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

async function beat() {
  try {
    const pulse = await (await fetchOK("/console/pulse")).json();
    byId("pending-count").textContent = pulse.pending || "";
    byId("alerts-count").textContent = pulse.alerts || "";
    document.title = (pulse.pending ? `(${pulse.pending}) ` : "") + title;
    if (pulse.newest?.at > newest && !document.hasFocus() && window.Notification?.permission === "granted") {
      const note = new Notification("A block awaits approval", { body: `From ${pulse.newest.by}. ${pulse.pending} waiting.`, tag: "countersign" });
      note.onclick = () => window.focus();
    }
    newest = Math.max(newest ?? 0, pulse.newest?.at ?? 0);
    await refreshList();
    byId("offline").hidden = true;
  } catch {
    byId("offline").hidden = false;
  }
  setTimeout(beat, 1000);
}
beat();

if (window.Notification?.permission === "default") {
  byId("notify").hidden = false;
  byId("notify").onclick = () => Notification.requestPermission().then(() => (byId("notify").hidden = true));
}

// A page is about one block for as long as it is open. It takes no decision
// until it has been in view, with no key pressed, for a moment: a second press
// meant for the last block must not land on this one.

const settleTime = 700;
let settling;

function setArmed(armed) {
  document.body.toggleAttribute("data-armed", armed);
  for (const button of document.querySelectorAll("#decide button")) button.disabled = !armed;
}

function settle() {
  setArmed(false);
  clearTimeout(settling);
  if (!document.hidden) settling = setTimeout(() => setArmed(true), settleTime);
}
settle();
document.addEventListener("visibilitychange", settle);
window.addEventListener("pageshow", settle);
window.addEventListener("focus", settle);

function move(step) {
  const rows = [...document.querySelectorAll("a.row")];
  rows[Math.max(0, Math.min(rows.length - 1, rows.indexOf(document.activeElement) + step))]?.focus();
}

// No key that types text approves, since a reason can be typed at any moment, and the "d" before it can be lost.
function approveByKey(event) {
  const typingReason = event.target.matches("input") || byId("reason").value !== "";
  if (typingReason) return showKeyHint("Nothing was approved, because you are writing a reason to deny. Esc discards it.");
  if (event.repeat || !document.body.hasAttribute("data-armed")) return settle();
  byId("approve").requestSubmit();
}

function showKeyHint(text) {
  byId("key-hint").textContent = text;
  byId("key-hint").hidden = false;
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey) return;
  if (event.altKey) {
    if (event.key === "Enter" && byId("approve")) {
      event.preventDefault();
      approveByKey(event);
    }
    return;
  }
  if (event.target.matches("input, select")) {
    if (event.key !== "Escape") return;
    if (event.target.id === "reason") event.target.value = "";
    return event.target.blur();
  }
  if (event.key === "j" || event.key === "k") return move(event.key === "j" ? 1 : -1);
  if (!byId("decide")) return;
  if (event.key === "d") {
    event.preventDefault();
    return byId("reason").focus();
  }
  const armed = document.body.hasAttribute("data-armed");
  if (event.key === "n" && armed && !event.repeat) return byId("skip").click();
  if (event.key === "a" && byId("approve")) showKeyHint("To approve, press Alt+Enter. To deny, press d and type a reason.");
  const typed = event.key.length === 1 && event.key !== " ";
  // Otherwise the next space or Enter would press a focused Approve button.
  if (typed) event.target.blur();
  if (typed || !armed) settle();
});
document.addEventListener("submit", () => setTimeout(settle));

// Live output, and then the result.

const block = byId("block");
if (block && !block.hasAttribute("data-finished")) {
  const kept = 200000;
  const output = byId("output");
  const events = new EventSource(`/console/blocks/${block.dataset.id}/events`);
  events.addEventListener("start", () => (output.textContent = ""));
  events.addEventListener("output", (event) => {
    byId("output-section").hidden = false;
    output.textContent = (output.textContent + JSON.parse(event.data)).slice(-kept);
  });
  events.addEventListener("finished", () => {
    events.close();
    if (block.dataset.status !== "pending") return location.reload();
    // Not a reload, which could cut across this page's own decision on its way.
    byId("decide")?.remove();
    byId("ended").hidden = false;
  });
  window.addEventListener("pagehide", () => events.close());
}
