// Runs in the Temporal UI, before its own scripts.

// Its calls need what request.js sends: this browser's key, and who was signed in when the page was opened.
(() => {
  const plainFetch = window.fetch;
  let person = "";
  window.fetch = async (resource, options) => {
    const request = new Request(resource, options);
    if (new URL(request.url).origin !== location.origin) return plainFetch(request);
    request.headers.set("Countersign-Key", localStorage.getItem("countersign-key") ?? "");
    request.headers.set("Countersign-Person", person);
    const response = await plainFetch(request);
    person ||= response.headers.get("Countersign-Person") ?? "";
    return response;
  };
})();

// It would otherwise stay on an error page after a sign-out or a restart of the server.
(() => {
  let wasAway = false;
  setInterval(async () => {
    if (document.hidden) return;
    const response = await fetch("/console/pulse").catch(() => null);
    await response?.text().catch(() => null); // a request is not over until its answer has been read
    if (response?.status === 401) location.assign("/console/");
    if (response?.ok && wasAway) location.reload();
    wasAway = !response?.ok;
  }, 1000);
})();
