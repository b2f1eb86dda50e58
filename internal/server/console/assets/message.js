// Tells the person why nothing was done. The message floats over the page, so it moves nothing.

export function say(text) {
  let message = document.getElementById("message");
  if (!message) {
    message = document.body.appendChild(document.createElement("p"));
    Object.assign(message, { id: "message", className: "notice bad", role: "alert" });
  }
  if (message.textContent !== text) message.textContent = text;
}

export const dismiss = () => document.getElementById("message")?.remove();

document.addEventListener("pointerdown", dismiss, { capture: true });
