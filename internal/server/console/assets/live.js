// Keeps the page true. A page in view asks the server once a second, and holds no connection open in between.
// A hidden page asks nothing, except that one of a browser's tabs does if the person wants notifications.

import { changePage } from "./guard.js";
import { say } from "./message.js";
import { address, isLoading, reload } from "./pages.js";
import { patch } from "./patch.js";
import { pageOf, person, refusalOn, request } from "./request.js";

const byId = (id) => document.getElementById(id);
const blocks = () => [...document.querySelectorAll(".block")];

// A change shows in Temporal's listings and in the receipts a little later, so the page is fetched again at these delays.
const followUps = [0, 2000, 5000];
const longestWithoutRefresh = 60000;

let title = document.title;
let version, newest, timer, watchesForAll, refreshAt, refreshedAt;
// polling is aborted when a page is left, so that no answer for it changes the next.
let polling = new AbortController();

async function get(url, headers) {
  const response = await request(url, { headers, signal: polling.signal });
  if (response.status === 401) reload(); // signed out, which that page says
  if (response.status === 409) say(refusalOn(await pageOf(response))); // someone else has signed in
  if (!response.ok) throw response;
  return response;
}

async function refresh() {
  const fresh = (await pageOf(await get(address, { "Countersign-Refresh": "1" }))).getElementById("live");
  const shown = new Map(blocks().map((block) => [block, block.dataset.shown]));
  const changed = (block) => block.dataset.status === "pending" && shown.has(block) && shown.get(block) !== block.dataset.shown;
  changePage(() => {
    patch(byId("live"), fresh);
    if (blocks().some(changed)) byId("changed").hidden = false;
  });
  refreshedAt = Date.now();
}

async function followOutput(block) {
  const text = await (await get(`/console/blocks/${block.dataset.id}/output?host=${block.dataset.host}`)).json();
  const output = block.querySelector(".output[data-live]");
  if (!output || !text || text === output.textContent) return;
  const wasAtEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 30;
  output.textContent = text;
  if (wasAtEnd) output.scrollTop = output.scrollHeight;
}

async function followOutcome(notice) {
  const outcome = await (await get(`/console/blocks/${notice.dataset.awaits}/outcome`)).json();
  if (outcome?.IsFinal) delete notice.dataset.awaits;
  if (outcome) changePage(() => (notice.querySelector("span").textContent = outcome.Text));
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

function showViewers(viewers) {
  byId("viewers").textContent = `Also open by ${viewers.join(", ")}.`;
  byId("viewers").hidden = viewers.length === 0;
}

async function update() {
  const live = document.hidden ? null : byId("live");
  const query = new URLSearchParams(live ? [["session", live.dataset.session ?? ""], ...blocks().map((block) => ["block", block.dataset.id])] : []);
  const pulse = await (await get(`/console/pulse?${query}`)).json();
  showCounts(pulse);
  if (!live) return;
  if (byId("outcome")?.dataset.awaits) await followOutcome(byId("outcome"));
  if (byId("viewers")) changePage(() => showViewers(pulse.viewers));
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

function stopPolling() {
  clearTimeout(timer);
  polling.abort();
}

async function poll() {
  stopPolling();
  if (!person() || isLoading()) return;
  const { signal } = (polling = new AbortController());
  let isAway = false;
  try {
    if (!document.hidden || (watchesForAll && window.Notification?.permission === "granted")) await update();
  } catch (failure) {
    isAway = failure.status !== 409;
  }
  if (signal.aborted) return;
  changePage(() => (byId("offline").hidden = !isAway));
  timer = setTimeout(poll, document.hidden ? 5000 : 1000);
}

function comeBack() {
  refreshedAt = 0;
  poll();
}

// The lock is held until this tab closes, and then passes to another.
navigator.locks?.request("countersign-notifications", () => new Promise(() => (watchesForAll = true)));
document.addEventListener("visibilitychange", () => document.hidden || comeBack());
window.addEventListener("pageshow", (event) => event.persisted && comeBack());
document.addEventListener("pageleave", stopPolling);
document.addEventListener("pagestay", comeBack);
document.addEventListener("pageenter", () => {
  [title, version, refreshAt, refreshedAt] = [document.title, undefined, [], Date.now()];
  poll();
});
