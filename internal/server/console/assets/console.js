// Untrusted text reaches the page only through the server's templates and textContent.

import "./keys.js";
import "./live.js";

const byId = (id) => document.getElementById(id);

if (byId("notify") && window.Notification?.permission === "default") {
  byId("notify").hidden = false;
  byId("notify").onclick = () => Notification.requestPermission().then(() => (byId("notify").hidden = true));
}

byId("back")?.addEventListener("click", (event) => {
  if (history.length < 2) return;
  event.preventDefault();
  history.back();
});

document.addEventListener("change", (event) => {
  if (event.target.form?.id === "filters") event.target.form.requestSubmit();
});

// A reload must not repeat what was just decided as if it were news.
const address = new URL(location);
if (address.searchParams.has("decided")) {
  address.searchParams.delete("decided");
  history.replaceState(null, "", address);
}

const current = document.querySelector(".block.current");
if (current && current !== document.querySelector(".block")) current.scrollIntoView();
