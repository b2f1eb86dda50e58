// Runs in the Temporal UI, which otherwise stays on an error page after a sign-out or a restart of the server.
(() => {
  let wasAway = false;
  setInterval(async () => {
    if (document.hidden) return;
    const response = await fetch("/console/pulse").catch(() => null);
    await response?.text().catch(() => null); // a request is not over until its answer has been read
    if (response?.status === 401 || (response?.ok && wasAway)) location.reload();
    wasAway = !response?.ok;
  }, 1000);
})();
