// The keyboard. Keys act only on the block in the page's address, for as long as the page is open.

import { isArmed, settle } from "./guard.js";
import { dismiss, say } from "./message.js";
import { isLoading } from "./pages.js";

const inCurrent = (selector) => document.querySelector(`.block.current ${selector}`);
const isText = (event) => [...event.key].length === 1;

// typedAhead is what has been typed since the last page was left. "\n" stands for Enter.
let typedAhead = "";
// mayBeCut is set when text is typed outside the reason's field, or before the page is ready. The "d" that opened the
// field may then have been a letter of the reason, or the reason may be meant for another block.
let mayBeCut = false;

function move(step) {
  const rows = [...document.querySelectorAll("a.row")];
  rows[Math.max(0, Math.min(rows.length - 1, rows.indexOf(document.activeElement) + step))]?.focus();
}

function refuse(why) {
  say(why);
  settle();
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
  refuse("Nothing was decided. Keys act on this block, which was out of view.");
  return false;
}

// No key that types text approves, since a reason can be typed at any moment, and the "d" before it can be lost.
function approve(event) {
  const typingReason = event.target.matches("input") || [...document.querySelectorAll(".reason")].some((field) => field.value !== "");
  if (typingReason) return say("Nothing was approved, because you are writing a reason. Esc discards it, and the Approve button keeps it.");
  if (event.repeat || !isArmed()) return refuse("Nothing was approved, because the page had only just appeared or changed. Look, and press again.");
  if (!isBeingRead()) return;
  const code = inCurrent(".code").getBoundingClientRect();
  const firstLines = Math.min(code.height, 120);
  if (code.top + firstLines > innerHeight) {
    inCurrent(".review").scrollIntoView();
    return refuse("Nothing was approved, because the code was out of view. Here it is.");
  }
  inCurrent(".approve").click();
}

function denyForbidden() {
  if (mayBeCut) refuse("Nothing was denied, because that x may be part of what you were typing. Press it again to deny.");
  else if (isBeingRead()) inCurrent(".forbidden button").click();
  mayBeCut = false;
}

function openReason() {
  inCurrent(".decide").hidden = false; // that of a finished block, which says that it is too late
  inCurrent(".reason").focus();
}

function sendReason(event) {
  event.preventDefault();
  const deny = event.target.form.querySelector(".stop");
  if (!deny) return say("Not sent: it is too late, since the block has ended.");
  if (isArmed() && !event.repeat && !mayBeCut) return deny.click();
  refuse(`Not sent: ${mayBeCut ? "you began typing before the field was ready" : "the page had only just changed"}. Check the block and the reason, and press Enter again.`);
  mayBeCut = false;
}

function onKeyInField(event) {
  const field = event.target;
  if (event.key === "Escape") {
    if (field.matches(".reason")) [field.value, mayBeCut] = ["", false];
    return field.blur();
  }
  if (!field.matches(".reason")) return;
  if (event.key === "Enter") return sendReason(event);
  if (isText(event) && field.value === "" && !isArmed()) mayBeCut = true;
}

function onKeyInBlock(event) {
  const deliberate = isArmed() && !event.repeat;
  if (event.key === "d" && inCurrent(".reason")) {
    event.preventDefault();
    if (isBeingRead() && !deliberate) settle();
    return openReason();
  }
  if (event.key === "n" && deliberate) return inCurrent(".skip").click();
  if (event.key === "x" && deliberate && inCurrent(".forbidden button")) return denyForbidden();
  if (event.key === "a" && inCurrent(".approve")) say("To approve, press Alt+Enter. To deny, press d and type a reason.");
  if (event.key === "Enter" && !event.target.matches("a, button, summary")) sayNotSent();
  const typed = isText(event) && event.key !== " ";
  if (typed) {
    mayBeCut = true;
    event.target.blur(); // otherwise the next space or Enter would press a focused Approve button
  }
  if (typed || !isArmed()) settle();
}

const sayNotSent = () => say("Not sent. To deny, press d, type a reason and press Enter. To approve, press Alt+Enter.");

function onKeyWhileLoading(event) {
  if (isText(event)) typedAhead += event.key;
  else if (event.key === "Backspace") typedAhead = typedAhead.slice(0, -1);
  else if (event.key === "Enter") typedAhead &&= `${typedAhead}\n`;
  else if (event.key === "Escape") typedAhead = "";
  else return;
  event.preventDefault();
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.isComposing || !event.key) return;
  if (event.key === "Escape") dismiss();
  if (event.altKey) {
    if (event.key === "Enter" && inCurrent(".approve")) {
      event.preventDefault();
      if (!isLoading()) approve(event);
    }
  } else if (isLoading() && !event.target.matches("select")) onKeyWhileLoading(event);
  else if (event.target.matches("input, select")) onKeyInField(event);
  else if (inCurrent(".skip")) onKeyInBlock(event);
  else if (event.key === "j" || event.key === "k") move(event.key === "j" ? 1 : -1);
});

document.addEventListener("pagestay", () => (typedAhead = ""));

// A reason that was begun while the page was on its way goes into its field. It is never sent from there unseen.
document.addEventListener("pageenter", () => {
  const typed = typedAhead;
  [typedAhead, mayBeCut] = ["", typed !== "" && typed !== "d"];
  if (!typed.startsWith("d") || !inCurrent(".reason")) return typed.includes("\n") && sayNotSent();
  inCurrent(".reason").value = typed.slice(1).replaceAll("\n", " ").slice(0, typed.endsWith("\n") ? -1 : undefined);
  openReason();
  if (!typed.endsWith("\n")) return;
  say("Not sent: you typed before the page was shown. Check the block and the reason, and press Enter again.");
  mayBeCut = false;
});
