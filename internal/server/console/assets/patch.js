// Brings a page up to date in place. An element that stays is never replaced, so no click, focus or typed text is lost.

// These belong to the person or to the guard, and not to the server.
const keptAttributes = ["open", "disabled"];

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
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const freshChildren = [...fresh.childNodes];
  const freshIDs = new Set(freshChildren.map((child) => child.id));
  for (const child of [...old.children]) {
    if (child.id && !freshIDs.has(child.id)) child.remove();
  }
  let next = old.firstChild;
  for (const child of freshChildren) {
    const match = child.id ? [...old.children].find((e) => e.id === child.id) : next?.nodeName === child.nodeName && !next.id && next;
    // What stands before the match has gone from the page, unless it has an ID and so may come later.
    while (match && next && next !== match && !next.id) {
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
