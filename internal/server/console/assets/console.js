// Untrusted text reaches the page only through the server's templates and textContent.

import "./keys.js";
import "./live.js";
import "./upload.js";
import { isLoading, reload } from "./pages.js";

document.addEventListener("pageenter", () => {
  const button = document.getElementById("notify");
  if (!button || window.Notification?.permission !== "default") return;
  button.hidden = false;
  button.onclick = () => Notification.requestPermission().then(() => (button.hidden = true));
});

document.addEventListener("change", (event) => {
  if (event.target.matches("#filters select")) event.target.form.requestSubmit();
});

// A link to a line of code leaves the address alone, since going back to an address loads its page again.
document.addEventListener("click", (event) => {
  const line = document.getElementById(event.target.closest(".effects a")?.hash.slice(1));
  if (!line) return;
  event.preventDefault();
  line.closest("details")?.toggleAttribute("open", true);
  line.tabIndex = -1;
  line.focus({ preventScroll: true });
  line.scrollIntoView({ block: "center" });
});

// The server answers an address with an empty page, since the browser sent no key.
if (isLoading()) reload();
