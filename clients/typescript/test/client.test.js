// TestTheTypeScriptClient runs this beside an installed package, with a server and an overseer who approves the default profile.

import assert from "node:assert/strict";
import * as fs from "node:fs/promises";
import { dirname, join } from "node:path";
import { test } from "node:test";

import { Client, CodeRunner, CountersignError } from "countersign";

const client = new Client();
const operator = new Client({ token: process.env.OPERATOR_TOKEN });
const tree = async (folder) => (await fs.readdir(folder, { recursive: true })).sort();

test("output is whole, streamed or fetched", async () => {
  const expected = Array.from({ length: 100_000 }, (_, n) => `${n} é\n`).join("");
  const { blocks } = await client.submit([{ language: "python", code: "for n in range(100_000): print(n, 'é')" }]);
  let streamed = "";
  for await (const piece of client.stream(blocks[0].id)) {
    streamed += piece.text;
  }
  assert.ok(streamed === expected && (await client.output(blocks[0].id)).toString() === expected);
});

test("a key gives the same block, and an abort leaves it waiting", async () => {
  const submit = () => client.submit({ markdown: "```sh\ntrue\n```" }, { profile: "ignored", key: "clé 1" });
  const [block] = (await submit()).blocks;
  assert.equal((await submit()).blocks[0].id, block.id);
  await assert.rejects(client.wait(block.id, { signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  assert.equal((await client.get(block.id)).status, "pending");
});

test("an aborted tool call cancels its block", async () => {
  const stop = new AbortController();
  let id;
  const runner = new CodeRunner({ profile: "ignored", onPending: ({ blocks }) => ((id = blocks[0].id), stop.abort()) });
  await assert.rejects(runner.run({ code: "print(1)" }, stop), { name: "AbortError" });
  assert.equal((await client.wait(id)).status, "cancelled");
});

test("refusals name their cause", async () => {
  await assert.rejects(client.get("absent"), (error) => error instanceof CountersignError && error.status === 404 && /absent/.test(error.message));
  await assert.rejects(new Client({ data: "nowhere" }).get("x"), /countersign serve/);
  await assert.rejects(new Client({ address: "http://server.test" }).get("x"), /https/);
  await assert.rejects(operator.download("s", "../x"), /not a name/);
});

test("folders go both ways, and credentials stay", async () => {
  const cases = JSON.parse(await fs.readFile("credentials.json", "utf8"));
  const long = `${"雪".repeat(60)}/a file=1.bin`;
  for (const [name, text] of Object.entries({ ...cases.left_out, ...cases.uploaded, [long]: "x".repeat(70_001) })) {
    await fs.mkdir(dirname(join("project", name)), { recursive: true });
    await fs.writeFile(join("project", name), text);
  }
  await fs.mkdir("project/empty");
  await fs.chmod(join("project", long), 0o755);
  await fs.utimes(join("project", long), 1e9, 1e9);
  await fs.symlink(long, "project/inside");
  await fs.symlink("/etc/passwd", "project/outside");
  await client.openSession("files");
  const { leftOut } = await operator.upload("files", "project");
  assert.deepEqual(leftOut.sort(), [...Object.keys(cases.left_out), "outside"].sort());
  await operator.download("files", "project", "copy");
  assert.deepEqual(await tree("copy/project"), (await tree("project")).filter((name) => !leftOut.includes(name)));
  const { size, mode, mtimeMs } = await fs.stat("copy/project/inside");
  assert.deepEqual([size, mode & 0o100, mtimeMs], [70_001, 0o100, 1e12]);

  await fs.writeFile("note.txt", "1\n");
  await operator.upload("files", "note.txt");
  const block = await client.run("echo 2 >> note.txt; ln note.txt twin.txt; ln -s /etc etc", { language: "sh", session: "files" });
  assert.match((await operator.diff(block.id)).toString(), /^\+2$/m);
  await assert.rejects(operator.download("files", "note.txt"), /differs/);
  assert.equal(await fs.readFile("note.txt", "utf8"), "1\n");
  assert.deepEqual(await operator.download("files", ".", "all"), { leftOut: ["etc"] });
  assert.equal(await fs.readFile("all/twin.txt", "utf8"), "1\n2\n");
  await fs.mkdir("trap");
  await fs.symlink("../all", "trap/project");
  await assert.rejects(operator.download("files", ".", "trap", { force: true }), /in the way/);
  await client.undo(block.id);
  await operator.download("files", "note.txt", "all", { force: true });
  assert.equal(await fs.readFile("all/note.txt", "utf8"), "1\n");
});

test("a stream and a wait outlast a crash of the server", async () => {
  const code = "echo before; echo x >> /marks/crash; until [ -e /marks/release ]; do sleep 0.05; done; echo after";
  const [{ id }] = (await client.submit([{ language: "sh", code }])).blocks;
  const waiting = client.wait(id);
  let streamed = "";
  for await (const piece of client.stream(id)) {
    streamed += piece.text;
  }
  assert.deepEqual([streamed, (await waiting).status], ["before\nafter\n", "succeeded"]);
});
