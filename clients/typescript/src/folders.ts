// What of a local folder is uploaded, and how a download is put in one.

import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import * as fs from "node:fs/promises";
import { basename, dirname, join, posix, resolve } from "node:path";

import { looksLikeCredential } from "./credentials.js";
import { CountersignError } from "./transport.js";

export interface Entry {
  name: string;
  /** A copy has the contents of the earlier file that is its target. */
  kind: "file" | "folder" | "link" | "copy";
  target: string;
  size: number;
  mode: number;
  /** In seconds since 1970. */
  modified: number;
}

export type Arrival = Entry & { contents: AsyncIterable<Uint8Array> };

/** Returns a name that stays inside its folder, and refuses any other. */
export function checkName(name: string): string {
  // On Windows, one part could hold a drive or more folders.
  if (name.split("/").some((part) => ["", ".", ".."].includes(part) || basename(part) !== part)) {
    throw new CountersignError(`${JSON.stringify(name)} is not a name within the workspace`);
  }
  return name;
}

/** Reports whether a link cannot lead out of its folder, even through another link. */
function staysInside(name: string, target: string): boolean {
  const climbsOnlyFirst = posix.normalize(target).split("..").length === target.split("..").length;
  return climbsOnlyFirst && !posix.isAbsolute(target) && !posix.join(posix.dirname(name), target).startsWith("..");
}

export async function listFolder(folder: string): Promise<{ entries: Entry[]; leftOut: string[] }> {
  const entries: Entry[] = [];
  const leftOut: string[] = [];
  async function visit(parent: string): Promise<void> {
    for (const last of (await fs.readdir(join(folder, parent))).sort()) {
      const name = posix.join(parent, last);
      const path = resolve(folder, name);
      const found = await fs.lstat(path);
      const target = found.isSymbolicLink() ? await fs.readlink(path) : "";
      const entry = { name, target, size: 0, mode: found.mode & 0o777, modified: found.mtimeMs / 1000 };
      if (found.isDirectory()) {
        entries.push({ ...entry, kind: "folder" });
        await visit(name);
      } else if (found.isFile() && !(await looksLikeCredential(path, found.size))) {
        entries.push({ ...entry, kind: "file", size: found.size });
      } else if (target && staysInside(name, target)) {
        entries.push({ ...entry, kind: "link" });
      } else {
        leftOut.push(name);
      }
    }
  }
  await visit(".");
  return { entries, leftOut };
}

/** Identifies what is at a path, without following a link. It is empty if nothing is. */
async function identify(path: string): Promise<string> {
  const found = await fs.lstat(path).catch(() => undefined);
  if (!found?.isFile()) {
    return !found ? "" : found.isDirectory() ? "folder" : found.isSymbolicLink() ? `link ${await fs.readlink(path)}` : "special";
  }
  const hash = createHash("sha256");
  for await (const chunk of createReadStream(path)) {
    hash.update(chunk);
  }
  return hash.digest("hex");
}

/** Puts what arrives under a folder, and through no link. It changes nothing until all has arrived and nothing is in the way. */
export async function save(arrivals: AsyncIterable<Arrival>, folder: string, force: boolean): Promise<{ leftOut: string[] }> {
  await fs.mkdir(folder, { recursive: true });
  const staging = await fs.mkdtemp(join(folder, ".countersign-"));
  const staged = new Map<string, string>();
  const folders = new Set<string>();
  const leftOut: string[] = [];
  try {
    for await (const { name, kind, target, mode, modified, contents } of arrivals) {
      const path = join(staging, String(staged.size));
      for (let parent = kind === "folder" ? checkName(name) : dirname(checkName(name)); parent !== "."; parent = dirname(parent)) {
        folders.add(parent);
      }
      if (kind === "link" && !staysInside(name, target)) {
        leftOut.push(name);
      } else if (kind === "link") {
        await fs.symlink(target, path);
        staged.set(name, path);
      } else if (kind !== "folder") {
        await fs.writeFile(path, kind === "copy" ? createReadStream(staged.get(target)!) : contents, { mode: mode & 0o100 ? 0o777 : 0o666, flag: "wx" });
        await fs.utimes(path, modified, modified);
        staged.set(name, path);
      }
    }
    for (const name of folders) {
      if (staged.has(name) || !["", "folder"].includes(await identify(join(folder, name)))) {
        throw new CountersignError(`${join(folder, name)} is in the way of the download: use another folder`);
      }
    }
    for (const [name, path] of staged) {
      const present = await identify(join(folder, name));
      if (present && present === (await identify(path))) {
        staged.delete(name); // so it stays as private as it was
      } else if (present === "folder" || (present && !force)) {
        throw new CountersignError(`${join(folder, name)} differs from the download: use another folder, or force: true to replace a file`);
      }
    }
    for (const name of folders) {
      await fs.mkdir(join(folder, name), { recursive: true });
    }
    for (const [name, path] of staged) {
      await fs.rename(path, join(folder, name));
    }
    return { leftOut };
  } finally {
    await fs.rm(staging, { recursive: true });
  }
}
