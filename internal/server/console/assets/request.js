// Asks the server for something, as the person who is signed in.
// The cookie counts only together with this browser's key, since a browser sends cookies to every port of a host.

function key() {
  if (!localStorage.getItem("countersign-key")) localStorage.setItem("countersign-key", crypto.getRandomValues(new Uint32Array(8)).join("-"));
  return localStorage.getItem("countersign-key");
}

// person is whose name heads the page. It is empty if nobody is signed in.
export const person = () => document.querySelector(".who")?.textContent ?? "";

// request is fetch for the page that is shown. The server refuses it if another person has signed in since.
export const request = (url, options = {}) => fetch(url, { ...options, headers: { "Countersign-Key": key(), "Countersign-Person": person(), ...options.headers } });

// pageOf is null unless the answer is one of the console's own pages. Anything else may be an agent's HTML.
export const pageOf = async (response) => (response.headers.has("Countersign-Page") ? new DOMParser().parseFromString(await response.text(), "text/html") : null);

// refusalOn is what an error page says.
export const refusalOn = (page) => page.getElementById("refusal").textContent;
