// An OpenID Connect provider on loopback, which prints its issuer. It takes anyone by name, with the groups that a JSON file gives.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

import Provider from "oidc-provider";

const [groupsFile, secret] = process.argv.slice(2);
const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
const provider = new Provider(issuer, {
  clients: [{ client_id: "countersign", client_secret: secret, redirect_uris: [issuer] }],
  claims: { openid: ["sub"], profile: ["preferred_username", "groups"] },
  pkce: { required: () => true },
  features: { devInteractions: { enabled: false } },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, preferred_username: sub.slice("id-".length), groups: JSON.parse(readFileSync(groupsFile))[sub] }) }),
});
provider.Client.prototype.redirectUriAllowed = (uri) => uri.endsWith("/oidc/callback"); // the server's port is not known yet
const serveProvider = provider.callback();

server.on("request", async (request, response) => {
  // It remembers nobody, so that one browser can be several people.
  request.headers.cookie = request.headers.cookie?.replace(/_session[^;]*;?/g, "") ?? "";
  if (!request.url.startsWith("/interaction/")) {
    return serveProvider(request, response);
  } else if (request.method === "GET") {
    return response.setHeader("Content-Type", "text/html").end(`<form method="post"><input name="name" autofocus><button>Continue</button></form>`);
  }
  const accountId = `id-${new URLSearchParams(await text(request)).get("name")}`;
  const grant = new provider.Grant({ accountId, clientId: "countersign" });
  grant.addOIDCScope("openid profile email");
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
});
console.log("issuer", issuer);
