// Keeps the page true. A page in view asks the server once a second, and holds no connection open in between.
// A hidden page asks nothing, except that one of a browser's tabs does if the person wants notifications.

import { settle } from "./guard.js";
import { patch } from "./patch.js";

const byId = (id) => document.getElementById(id);
const blocks = () => [...document.querySelectorAll(".block")];
const title = document.title;

// A change shows in Temporal's listings and in the receipts a little later, so the page is fetched again at these delays.
const followUps = [0, 2000, 5000];
const longestWithoutRefresh = 60000;

let version, newest, timer, isPolling, watchesForAll, isLeaving;
let refreshAt = [];
let refreshedAt = Date.now();

async function get(url, options) {
  const response = await fetch(url, options);
  if (response.status === 401 && !isLeaving) location.reload(); // signed out, which that page says
  if (!response.ok) throw new Error(response.statusText);
  return response;
}

// Where each guarded button is on the page, and what it does.
const buttons = () => [...document.querySelectorAll("[data-guarded]")].map((b) => [b.closest("[id]").id, b.textContent, Math.round(b.getBoundingClientRect().top)]).join();

async function refresh() {
  const response = await get(location.href, { headers: { "Countersign-Refresh": "1" } });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("live");
  if (isLeaving) return;
  const before = buttons();
  const shown = new Map(blocks().map((block) => [block, block.dataset.shown]));
  const changed = (block) => block.dataset.status === "pending" && shown.has(block) && shown.get(block) !== block.dataset.shown;
  patch(byId("live"), fresh);
  if (blocks().some(changed)) byId("changed").hidden = false;
  if (blocks().some(changed) || buttons() !== before || document.querySelector("[data-armed] [data-guarded]:disabled")) settle();
  refreshedAt = Date.now();
}

async function followOutput(block) {
  const text = await (await get(`/console/blocks/${block.dataset.id}/output?host=${block.dataset.host}`)).json();
  const output = block.querySelector(".output[data-live]");
  if (!output || !text || text === output.textContent) return;
  const wasAtEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 30;
  if (!output.textContent) output.scrollIntoView({ block: "nearest" });
  output.textContent = text;
  if (wasAtEnd) output.scrollTop = output.scrollHeight;
}

function showCounts(pulse) {
  byId("pending-count").textContent = pulse.pending || "";
  byId("alerts-count").textContent = pulse.alerts || "";
  document.title = (pulse.pending ? `(${pulse.pending}) ` : "") + title;
  if (pulse.newest > newest && watchesForAll && !document.hasFocus() && window.Notification?.permission === "granted") {
    new Notification("A block awaits approval", { body: `${pulse.pending} waiting.`, tag: "countersign" }).onclick = () => window.focus();
  }
  newest = Math.max(newest ?? 0, pulse.newest);
}

async function update() {
  const live = document.hidden ? null : byId("live");
  const query = new URLSearchParams(live ? [["session", live.dataset.session ?? ""], ...blocks().map((block) => ["block", block.dataset.id])] : []);
  const pulse = await (await get(`/console/pulse?${query}`)).json();
  showCounts(pulse);
  if (!live) return;
  if (byId("viewers")) {
    byId("viewers").textContent = `Also open by ${pulse.viewers.join(", ")}.`;
    byId("viewers").hidden = pulse.viewers.length === 0;
  }
  // The first version may already be newer than the page.
  if (pulse.version !== version) refreshAt = followUps.slice(version ? 0 : 1, version ? undefined : 2).map((delay) => Date.now() + delay);
  version = pulse.version;
  const isOver = blocks().length > 0 && !document.querySelector(".block:is([data-status=preparing], [data-status=pending], [data-status=approved], [data-status=running])");
  if (!isOver && (live.dataset.refresh === "always" || refreshAt[0] <= Date.now() || Date.now() - refreshedAt > longestWithoutRefresh)) {
    await refresh();
    refreshAt = refreshAt.filter((at) => at > Date.now());
  }
  await Promise.all(blocks().filter((block) => block.dataset.status === "running").map(followOutput));
}

async function poll() {
  clearTimeout(timer);
  if (isPolling) return;
  isPolling = true;
  try {
    if (!document.hidden || (watchesForAll && window.Notification?.permission === "granted")) await update();
    byId("offline").hidden = true;
  } catch {
    byId("offline").hidden = isLeaving ?? false;
  }
  isPolling = false;
  timer = setTimeout(poll, document.hidden ? 5000 : 1000);
}

function comeBack() {
  isLeaving = false;
  refreshedAt = 0;
  poll();
}

// The lock is held until this tab closes, and then passes to another.
navigator.locks?.request("countersign-notifications", () => new Promise(() => (watchesForAll = true)));
document.addEventListener("visibilitychange", () => document.hidden || comeBack());
window.addEventListener("pageshow", (event) => event.persisted && comeBack());
// A decision that is on its way must not be cut across. If it never arrives anywhere, the page carries on.
document.addEventListener("submit", () => {
  isLeaving = true;
  setTimeout(() => (isLeaving = false), 10000);
});
poll();
