// A page takes no action until it has been in view, unchanged and with no key pressed, for a moment.
// A second press that was meant for the last block, or for a row that has moved, must not land on another.

import { say } from "./message.js";
import { isLoading } from "./pages.js";
import { holdStill } from "./position.js";

const settleTime = 700;
let settling;

const guarded = () => [...document.querySelectorAll("[data-guarded]")];

export const isArmed = () => document.body.hasAttribute("data-armed");

function setArmed(armed, buttons) {
  document.body.toggleAttribute("data-armed", armed);
  for (const button of buttons) button.disabled = !armed;
}

// holdBack stops the keys and some buttons from acting, until the page has settled.
function holdBack(buttons) {
  setArmed(false, buttons);
  clearTimeout(settling);
  if (!document.hidden && !isLoading()) settling = setTimeout(() => setArmed(true, guarded()), settleTime);
}

export const settle = () => holdBack(guarded());

// What a button does, to what, and where it is on the screen.
const describe = (button) => ({ meaning: button.textContent + button.closest("[data-shown]")?.dataset.shown, top: button.getBoundingClientRect().top });

// changePage makes a change to the page that is shown. It holds back each button that comes, moves or means something else.
export function changePage(change) {
  const before = new Map(guarded().map((button) => [button, describe(button)]));
  change();
  holdStill();
  const changed = guarded().filter((button) => {
    const [was, is] = [before.get(button), describe(button)];
    return was?.meaning !== is.meaning || Math.abs(was.top - is.top) >= 1;
  });
  if (changed.length > 0) holdBack(changed);
}

for (const event of ["visibilitychange", "pageleave", "pageenter", "pagestay"]) document.addEventListener(event, settle);
window.addEventListener("pageshow", settle);
window.addEventListener("focus", settle);

function explainIgnoredPress(event) {
  if (event.target.closest("[data-guarded]:disabled") && !isLoading()) say("Nothing was done, because the page had only just appeared or changed. Look, and press again.");
}

for (const event of ["pointerdown", "pointerup"]) document.addEventListener(event, explainIgnoredPress);
