// Brings a page up to date in place. An element that stays is never replaced, so no click, focus or typed text is lost.

// These belong to the person or to the guard, and not to the server.
const keptAttributes = ["open", "disabled"];

// A form's "id" property is its field of that name, if it has one.
const idOf = (node) => node.getAttribute?.("id");

// A form stays in view while a reason is being typed in it, or the rest of that would be taken for shortcuts.
const holdsReason = (element) => [...element.querySelectorAll(".reason")].some((field) => field.value !== "" || field === document.activeElement);

// patch makes old like fresh. An element with an ID only ever becomes the element with the same ID.
export function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // Output that is still coming is not on the fresh page, and a list that is open must not change under the pointer.
  if (fresh.hasAttribute("data-live") || (old.matches("select") && old === document.activeElement)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (keptAttributes.includes(name) || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (name === "hidden" && holdsReason(old)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const freshChildren = [...fresh.childNodes];
  const freshIDs = new Set(freshChildren.map(idOf));
  for (const child of [...old.children]) {
    if (idOf(child) && !freshIDs.has(idOf(child))) child.remove();
  }
  let next = old.firstChild;
  for (const child of freshChildren) {
    const match = idOf(child) ? [...old.children].find((e) => idOf(e) === idOf(child)) : next?.nodeName === child.nodeName && !idOf(next) && next;
    // What stands before the match has gone from the page, unless it has an ID and so may come later.
    while (match && next && next !== match && !idOf(next)) {
      const gone = next;
      next = next.nextSibling;
      gone.remove();
    }
    if (match === next && match) next = next.nextSibling;
    else old.insertBefore(match || child, next);
    if (match) patch(match, child);
  }
  while (next) {
    const gone = next;
    next = next.nextSibling;
    gone.remove();
  }
}
