// The part of the tar format (POSIX pax) that the server speaks. Node has no tar of its own, and this package has no dependency.

import { createReadStream } from "node:fs";
import { join } from "node:path";

import type { Arrival, Entry } from "./folders.js";
import { CountersignError, Unreachable } from "./transport.js";

const BLOCK = 512;
const flags = { file: "0", copy: "1", link: "2", folder: "5" } as const;
const padding = (size: number): number => -size & (BLOCK - 1);

function header(flag: string, size: number, mode: number): Buffer {
  const block = Buffer.alloc(BLOCK);
  const fields = { 0: "entry", 100: mode.toString(8), 124: size.toString(8), 148: " ".repeat(8), 156: flag, 257: "ustar\x0000" };
  for (const [offset, value] of Object.entries(fields)) {
    block.write(value, Number(offset));
  }
  const checksum = block.reduce((sum, byte) => sum + byte);
  block.write(`${checksum.toString(8).padStart(6, "0")}\0`, 148);
  return block;
}

/** A record starts with its own length in bytes. */
function record([key, value]: [string, string | number]): string {
  const rest = Buffer.byteLength(` ${key}=${value}\n`);
  return `${rest + String(rest + String(rest).length).length} ${key}=${value}\n`;
}

export async function* writeTar(folder: string, entries: Entry[]): AsyncGenerator<Uint8Array> {
  for (const { name, kind, size, mode, modified, target } of entries) {
    const records = Buffer.from(Object.entries({ path: name, linkpath: target, size, mtime: modified.toFixed(6) }).map(record).join(""));
    yield Buffer.concat([header("x", records.length, 0), records, Buffer.alloc(padding(records.length)), header(flags[kind], 0, mode)]);
    let sent = 0;
    for await (const chunk of size > 0 ? createReadStream(join(folder, name), { end: size - 1 }) : []) {
      sent += chunk.length;
      yield chunk;
    }
    if (sent < size) {
      throw new CountersignError(`${name} changed while it was read: upload it again`);
    }
    yield Buffer.alloc(padding(size));
  }
  yield Buffer.alloc(2 * BLOCK);
}

/** Each entry's contents must be read before the next is asked for. */
export async function* readTar(source: AsyncIterable<Buffer>): AsyncGenerator<Arrival> {
  const chunks = source[Symbol.asyncIterator]();
  let held: Buffer = Buffer.alloc(0);
  async function* take(size: number): AsyncGenerator<Buffer> {
    while (size > 0) {
      held = held.length > 0 ? held : (await chunks.next()).value;
      if (!held) {
        throw new Unreachable("the download broke off");
      }
      const part = held.subarray(0, size);
      [held, size] = [held.subarray(part.length), size - part.length];
      yield part;
    }
  }
  async function read(size: number): Promise<Buffer> {
    const parts = [];
    for await (const part of take(size)) {
      parts.push(part);
    }
    return Buffer.concat(parts);
  }
  try {
    let records: Record<string, string> = {};
    for (let block = await read(BLOCK); block[156] !== 0; block = await read(BLOCK)) {
      const field = (from: number, length: number): string => block.toString("utf8", from, from + length).split("\0")[0];
      const size = Number(records.size ?? parseInt(field(124, 12), 8));
      const kind = (Object.keys(flags) as Entry["kind"][]).find((kind) => flags[kind] === field(156, 1));
      if (kind) {
        const name = (records.path ?? [field(345, 155), field(0, 100)].filter(Boolean).join("/")).replace(/\/$/, "");
        const modified = Number(records.mtime ?? parseInt(field(136, 12), 8));
        yield { name, kind, size, modified, mode: parseInt(field(100, 8), 8), target: records.linkpath ?? field(157, 100), contents: take(size) };
      }
      records = kind ? {} : parseRecords(await read(size));
      if (records["COUNTERSIGN.incomplete"]) {
        throw new CountersignError(`some files were left out: ${records["COUNTERSIGN.incomplete"]}`);
      }
      await read(padding(size));
    }
  } finally {
    await chunks.return?.();
  }
}

function parseRecords(data: Buffer): Record<string, string> {
  const records: Record<string, string> = {};
  for (let length; (length = parseInt(data.toString("latin1", 0, 10))) > 0; data = data.subarray(length)) {
    const equals = data.indexOf("=");
    records[data.toString("utf8", data.indexOf(" ") + 1, equals)] = data.toString("utf8", equals + 1, length - 1);
  }
  return records;
}
