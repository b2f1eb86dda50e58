// Follows links and sends forms, and shows the page that the server answers with.
// The browser cannot do that itself: it would send no key, lose keys that are typed between two pages, and replace a
// typed reason with an error page.
//
// The document gets three events: "pageleave", and then "pageenter" or, if the old page stays, "pagestay".

import { say } from "./message.js";
import { pageOf, refusalOn, request } from "./request.js";

// latest is the request whose answer is awaited. Those before it are ignored.
let latest;

// address is that of the page that is shown. After Back or Forward, the browser's own is ahead of it.
export let address = location.href;

export const isLoading = () => document.body.hasAttribute("aria-busy");

function announce(event) {
  if (event === "pageleave") document.body.setAttribute("aria-busy", "true");
  else document.body.removeAttribute("aria-busy");
  document.dispatchEvent(new Event(event));
}

function stay(why) {
  announce("pagestay");
  say(why);
}

function enter(page, url, isNewEntry) {
  url.searchParams.delete("decided"); // a reload must not repeat what was just decided as if it were news
  if (isNewEntry && url.href !== location.href) {
    history.replaceState({ scrollY }, "");
    history.pushState(null, "", url);
  } else {
    history.replaceState(isNewEntry ? null : history.state, "", url);
  }
  address = url.href;
  document.title = page.title;
  const menu = document.activeElement?.matches("select") && document.activeElement.id;
  document.body.replaceChildren(...page.body.childNodes);
  const current = document.querySelector(".block.current");
  if (!history.state && current && current !== document.querySelector(".block")) current.scrollIntoView();
  else scrollTo(0, history.state?.scrollY ?? 0);
  (document.getElementById(menu) ?? document.querySelector("[autofocus]"))?.focus();
  announce("pageenter");
}

// load shows the page at an address or, given a form's fields, posts them there first.
async function load(url, { fields, isNewEntry = true } = {}) {
  const own = (latest = { isPost: Boolean(fields) });
  announce("pageleave");
  let response, page;
  try {
    response = await request(url, { method: fields ? "POST" : "GET", body: fields, headers: { Accept: "text/html" } });
    page = await pageOf(response);
    if (!page && !response.ok) throw response; // a proxy has answered for the server
  } catch {
    if (own === latest) stay(fields ? "The server did not answer, so that may not have been sent. Try again." : "The server does not answer. Try again in a moment.");
    return;
  }
  if (own !== latest) return;
  if (!page) return location.assign(response.url); // the Temporal UI, for one
  const isRefused = fields && !response.ok && !response.redirected;
  if (isRefused && response.status !== 401) return stay(refusalOn(page));
  // A server that has restarted may have newer scripts.
  if (response.ok && (!fields || response.redirected) && page.body.dataset.started !== document.body.dataset.started) return location.assign(response.url);
  enter(page, new URL(isRefused ? address : response.url), isNewEntry);
}

export const reload = () => load(location.href, { isNewEntry: false });

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='/console/']:not([download]), a[href^='?']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (link.id === "back" && history.length > 1) history.back();
  else load(link.href);
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (isLoading() && latest?.isPost) return; // the second press of two
  const form = event.target;
  const url = new URL(event.submitter?.getAttribute("formaction") ?? form.getAttribute("action") ?? address, address);
  const fields = new URLSearchParams(new FormData(form));
  if (form.getAttribute("method") === "post") return load(url, { fields });
  url.search = fields;
  load(url);
});

history.scrollRestoration = "manual";
window.addEventListener("popstate", reload);
window.addEventListener("pageshow", (event) => event.persisted && isLoading() && reload());
