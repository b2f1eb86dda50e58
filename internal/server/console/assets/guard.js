// A page takes no action until it has been in view, unchanged and with no key pressed, for a moment.
// A second press that was meant for the last block, or for a row that has moved, must not land on another.

const settleTime = 700;
let settling;

export const isArmed = () => document.body.hasAttribute("data-armed");

function setArmed(armed) {
  document.body.toggleAttribute("data-armed", armed);
  for (const button of document.querySelectorAll("[data-guarded]")) button.disabled = !armed;
}

export function settle() {
  setArmed(false);
  clearTimeout(settling);
  if (!document.hidden) settling = setTimeout(() => setArmed(true), settleTime);
}

settle();
document.addEventListener("visibilitychange", settle);
document.addEventListener("submit", () => setTimeout(settle));
window.addEventListener("pageshow", settle);
window.addEventListener("focus", settle);
