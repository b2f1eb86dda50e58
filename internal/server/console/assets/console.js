// Untrusted text reaches the page only through the server's templates and textContent.

import "./keys.js";
import "./live.js";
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

// The server answers an address with an empty page, since the browser sent no key.
if (isLoading()) reload();
