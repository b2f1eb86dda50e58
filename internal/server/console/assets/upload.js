// Uploads the files that are chosen on a session's page, one after another.

import { say } from "./message.js";
import { reload } from "./pages.js";
import { pageOf, refusalOn, request } from "./request.js";

async function send(field, file) {
  const path = `${field.dataset.folder}${file.name}`.split("/").map(encodeURIComponent).join("/");
  const response = await request(`${field.dataset.to}${path}?${field.dataset.query}&modified=${Math.floor(file.lastModified / 1000)}`, { method: "PUT", body: file });
  if (!response.ok) throw new RangeError(refusalOn(await pageOf(response)));
}

document.addEventListener("change", async ({ target: field }) => {
  if (!field.matches(".upload input")) return;
  const files = [...field.files];
  field.value = "";
  for (const file of files) {
    say(`Uploading ${file.name}. Keep this page open.`);
    try {
      await send(field, file);
    } catch (failure) {
      return say(`${file.name} was not uploaded. ${failure instanceof RangeError ? failure.message : "The server did not answer: try again."}`);
    }
  }
  if (field.isConnected) reload();
});
