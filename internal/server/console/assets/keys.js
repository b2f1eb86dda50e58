// The keyboard. Keys act only on the block in the page's address, for as long as the page is open.

import { isArmed, settle } from "./guard.js";

const inCurrent = (selector) => document.querySelector(`.block.current ${selector}`);

function move(step) {
  const rows = [...document.querySelectorAll("a.row")];
  rows[Math.max(0, Math.min(rows.length - 1, rows.indexOf(document.activeElement) + step))]?.focus();
}

function showHint(text) {
  let hint = document.getElementById("key-hint");
  if (!hint) {
    hint = document.body.appendChild(document.createElement("p"));
    Object.assign(hint, { id: "key-hint", className: "notice", role: "status" });
  }
  hint.textContent = text;
}

// The person may have scrolled on to another block of the reply, and must not decide this one by mistake.
function isBeingRead() {
  const block = document.querySelector(".block.current");
  const share = (element) => {
    const box = element.getBoundingClientRect();
    return (Math.min(box.bottom, innerHeight) - Math.max(box.top, 0)) / Math.min(box.height, innerHeight);
  };
  if ([...document.querySelectorAll(".block")].every((other) => share(other) <= share(block) + 0.2)) return true;
  block.scrollIntoView();
  showHint("Nothing was decided. Keys act on this block, which was out of view.");
  settle();
  return false;
}

// No key that types text approves, since a reason can be typed at any moment, and the "d" before it can be lost.
function approve(event) {
  const typingReason = event.target.matches("input") || [...document.querySelectorAll(".reason")].some((field) => field.value !== "");
  if (typingReason) return showHint("Nothing was approved, because you are writing a reason. Esc discards it, and the Approve button keeps it.");
  if (event.repeat || !isArmed()) return settle();
  if (!isBeingRead()) return;
  if (inCurrent(".code").getBoundingClientRect().top > inCurrent(".decide").getBoundingClientRect().top) {
    inCurrent(".review").scrollIntoView();
    showHint("Nothing was approved, because the code was out of view. Here it is.");
    return settle();
  }
  inCurrent(".approve").click();
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey) return;
  if (event.altKey) {
    if (event.key === "Enter" && inCurrent(".approve")) {
      event.preventDefault();
      approve(event);
    }
    return;
  }
  if (event.target.matches("input, select")) {
    if (event.key !== "Escape") return;
    if (event.target.matches(".reason")) event.target.value = "";
    return event.target.blur();
  }
  if (!inCurrent(".skip")) {
    if (event.key === "j" || event.key === "k") move(event.key === "j" ? 1 : -1);
    return;
  }
  if (event.key === "d" && inCurrent(".reason")) {
    event.preventDefault();
    isBeingRead();
    return inCurrent(".reason").focus();
  }
  const deliberate = isArmed() && !event.repeat;
  if (event.key === "n" && deliberate) return inCurrent(".skip").click();
  if (event.key === "x" && deliberate && inCurrent(".forbidden button") && isBeingRead()) return inCurrent(".forbidden button").click();
  if (event.key === "a" && inCurrent(".approve")) showHint("To approve, press Alt+Enter. To deny, press d and type a reason.");
  const typed = event.key.length === 1 && event.key !== " ";
  // Otherwise the next space or Enter would press a focused Approve button.
  if (typed) event.target.blur();
  if (typed || !isArmed()) settle();
});
