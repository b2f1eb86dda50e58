import { randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import { realpath, stat } from "node:fs/promises";
import { basename, join, resolve, sep } from "node:path";
import { buffer, json } from "node:stream/consumers";
import { StringDecoder } from "node:string_decoder";

import { type Arrival, checkName, listFolder, save } from "./folders.js";
import type { components, paths } from "./openapi.js";
import { readTar, writeTar } from "./tar.js";
import { type CallOptions, type ClientOptions, CountersignError, type Request, Transport, isPassing } from "./transport.js";

export type Block = components["schemas"]["Block"];
export type Edit = components["schemas"]["Edit"];
export type File = components["schemas"]["File"];
export type Profile = components["schemas"]["Profile"];
export type Report = components["schemas"]["Report"];
export type Session = components["schemas"]["Session"];
export type Submission = paths["/v1/blocks"]["post"]["responses"][200]["content"]["application/json"];

/** Part of a block's output. The text leaves a character that is cut in two for the next piece. */
export interface Piece {
  stream: "stdout" | "stderr";
  text: string;
  bytes: Buffer;
}

export interface Code {
  language: string;
  code: string;
}

export interface RunOptions extends CallOptions {
  session?: string;
  profile?: string;
  /** The limit on the run, in seconds, which leaves out the wait for approval. */
  timeout?: number;
  /** Tells the overseer where the code came from. */
  origin?: string;
  /** The same key and content give the same blocks again. */
  key?: string;
}

/** Reports whether a block's status is final. */
export const isFinished = (block: Block): boolean => !["preparing", "pending", "approved", "running"].includes(block.status);

const blockPath = (id: string): string => `/v1/blocks/${encodeURIComponent(checkName(id))}`;
const sessionPath = (name: string): string => `/v1/sessions/${encodeURIComponent(checkName(name))}`;
const filePath = (session: string, name: string): string => `${sessionPath(session)}/files/${checkName(name).split("/").map(encodeURIComponent).join("/")}`;

/** A client of one Countersign server. It has no way to approve. To abort a call ends it, and cancels no block. */
export class Client {
  readonly #transport: Transport;

  constructor(options: ClientOptions = {}) {
    this.#transport = new Transport(options);
  }

  /** Submits one block and waits until it has finished, however long its approval takes. A denial is a result, and not an error. */
  async run(code: string, options: RunOptions & { language?: string } = {}): Promise<Block> {
    const { blocks } = await this.submit([{ language: options.language ?? "python", code }], options);
    return this.wait(blocks[0].id, options);
  }

  /** Submits blocks, or the fences of a reply in Markdown, and returns once each awaits a person. */
  submit(code: Code[] | { markdown: string }, { session, profile, timeout, origin, key, signal }: RunOptions = {}): Promise<Submission> {
    const body = JSON.stringify({ ...(Array.isArray(code) ? { blocks: code } : code), session, profile, timeout_seconds: timeout, origin });
    return this.#call("/v1/blocks", { method: "POST", body, signal, silence: 0, headers: { "idempotency-key": encodeURI(key || randomUUID()) } });
  }

  get(id: string, options?: CallOptions): Promise<Block> {
    return this.#call(blockPath(id), { signal: options?.signal });
  }

  /** Returns a block once it has finished. */
  async wait(id: string, options?: CallOptions): Promise<Block> {
    for (;;) {
      const block = await this.#call<Block>(`${blockPath(id)}?wait=30`, { signal: options?.signal });
      if (isFinished(block)) {
        return block;
      }
    }
  }

  /** Yields a block's whole output, or fails. The first 64 KiB of each stream come as they are written, and the rest at its end. */
  async *stream(id: string, { signal }: CallOptions = {}): AsyncGenerator<Piece> {
    const start = (): { sent: number; isCut: boolean; decoder: StringDecoder } => ({ sent: 0, isCut: false, decoder: new StringDecoder() });
    const streams = { stdout: start(), stderr: start() };
    const piece = (stream: Piece["stream"], bytes: Buffer): Piece => {
      streams[stream].sent += bytes.length;
      return { stream, bytes, text: streams[stream].decoder.write(bytes) };
    };
    for await (const event of this.#events(id, signal)) {
      const name = event.stream as Piece["stream"];
      if (!(streams[name].isCut ||= Boolean(event.dropped))) {
        yield piece(name, event.data ? Buffer.from(event.data, "base64") : Buffer.from(event.text));
      }
    }
    for (const name of (["stdout", "stderr"] as const).filter((name) => streams[name].isCut)) {
      yield piece(name, await this.#bytes(`${blockPath(id)}/output?stream=${name}&from=${streams[name].sent}`, { signal }));
    }
  }

  /** Yields a block's output events, each once, until it has finished. */
  async *#events(id: string, signal?: AbortSignal): AsyncGenerator<components["schemas"]["Piece"]> {
    for (let from = "0,0"; ; await this.#call(`${blockPath(id)}?wait=1`, { signal })) {
      const response = await this.#transport.retry(() => this.#transport.send(`${blockPath(id)}/events?exact=true&from=${from}`, { signal, silence: 0 }), signal);
      let rest = "";
      try {
        for await (const chunk of response.setEncoding("utf8")) {
          const events = (rest + chunk).split("\n\n");
          rest = events.pop()!;
          for (const event of events) {
            if (event.startsWith("event: finished")) {
              return;
            }
            const data: components["schemas"]["Piece"] = JSON.parse(event.slice(event.indexOf("\ndata: ") + "\ndata: ".length));
            from = data.next.join(",");
            yield data;
          }
        }
      } catch (error) {
        signal?.throwIfAborted();
        if (!isPassing(error)) {
          throw error;
        }
      }
    }
  }

  /** Returns exactly the bytes of a finished block's stream, or fails if they are not kept whole. */
  output(id: string, options: CallOptions & { stream?: "stdout" | "stderr" } = {}): Promise<Buffer> {
    return this.#bytes(`${blockPath(id)}/output?stream=${options.stream ?? "stdout"}`, options);
  }

  /** Words a block for a model. */
  report(id: string, options?: CallOptions): Promise<Report> {
    return this.#call(`${blockPath(id)}/report`, { signal: options?.signal });
  }

  /** Returns a figure that a block showed, by its name in the block's `displays`. */
  display(id: string, name: string, options?: CallOptions): Promise<Buffer> {
    return this.#bytes(`${blockPath(id)}/displays/${encodeURIComponent(name)}`, options);
  }

  /** Withdraws a block that waits, or stops one that runs. */
  cancel(id: string, options?: CallOptions): Promise<Block> {
    return this.#call(`${blockPath(id)}/cancel`, { method: "POST", signal: options?.signal });
  }

  /** Returns a session's files to just before one of its blocks. It is not repeated if its answer is lost. */
  undo(id: string, { dryRun = false, signal }: CallOptions & { dryRun?: boolean } = {}): Promise<Edit> {
    return this.#once(`${blockPath(id)}/undo?dry_run=${dryRun}`, { method: "POST", signal, silence: 0 });
  }

  /** Returns a unified diff of what a block changed. */
  diff(id: string, options?: CallOptions): Promise<Buffer> {
    return this.#bytes(`${blockPath(id)}/diff`, options);
  }

  /** Returns all that has changed in a session's folder since the uploads, as a patch for `git apply`. */
  patch(session: string, folder = ".", options?: CallOptions): Promise<Buffer> {
    return this.#bytes(`${sessionPath(session)}/diff?path=${encodeURIComponent(folder)}`, options);
  }

  async profiles(options?: CallOptions): Promise<Profile[]> {
    return (await this.#call<{ profiles: Profile[] }>("/v1/profiles", { signal: options?.signal })).profiles;
  }

  /** Describes a sandbox. Its `prompt` tells a model the rules. */
  async profile(name = "default", options?: CallOptions): Promise<Profile> {
    const { profiles } = await this.#call<{ profiles: Profile[] }>(`/v1/profiles?name=${encodeURIComponent(name)}`, { signal: options?.signal });
    if (profiles.length === 0) {
      throw new CountersignError(`there is no profile called ${JSON.stringify(name)}: see \`countersign profiles\``, 404);
    }
    return profiles[0];
  }

  openSession(name: string, { profile, signal }: CallOptions & { profile?: string } = {}): Promise<Session> {
    return this.#call(sessionPath(name), { method: "PUT", body: JSON.stringify({ profile }), signal, silence: 0 });
  }

  getSession(name: string, options?: CallOptions): Promise<Session> {
    return this.#call(sessionPath(name), { signal: options?.signal });
  }

  /** Clears a session, after any running block. It is not repeated if its answer is lost. */
  restartSession(name: string, options?: CallOptions): Promise<Session> {
    return this.#once(`${sessionPath(name)}/restart`, { method: "POST", signal: options?.signal, silence: 0 });
  }

  closeSession(name: string, options?: CallOptions): Promise<Session> {
    return this.#call(sessionPath(name), { method: "DELETE", signal: options?.signal, silence: 0 });
  }

  async files(session: string, options?: CallOptions): Promise<File[]> {
    return (await this.#call<{ files: File[] }>(`${sessionPath(session)}/files`, { signal: options?.signal })).files;
  }

  /** Uploads a file or folder, as `name` or under its own. `leftOut` has a folder's credentials, special files and links that lead out. */
  async upload(session: string, source: string, options: CallOptions & { name?: string } = {}): Promise<{ files: File[]; leftOut: string[] }> {
    const { name = basename(resolve(source)), signal } = options;
    const found = await stat(source);
    const put = <T>(path: string, body: () => AsyncIterable<Uint8Array>, headers?: Record<string, string>): Promise<T> =>
      this.#transport.retry(() => this.#once(path, { method: "PUT", body: body(), headers, signal, silence: 0 }), signal);
    if (!found.isDirectory()) {
      const path = `${filePath(session, name)}?modified=${(found.mtimeMs / 1000).toFixed(6)}&executable=${(found.mode & 0o100) !== 0}`;
      return { files: [await put<File>(path, () => createReadStream(source), { "content-length": String(found.size) })], leftOut: [] };
    }
    const data = await realpath(this.#transport.data).catch(() => "");
    if ((data + sep).startsWith(join(await realpath(source), sep))) {
      throw new CountersignError(`${source} holds Countersign's data directory, with its tokens: upload another folder`);
    }
    const { entries, leftOut } = await listFolder(source);
    const query = `path=${encodeURIComponent(name)}&entries=${entries.length}&size=${entries.reduce((sum, entry) => sum + entry.size, 0)}`;
    const { files } = await put<{ files: File[] }>(`${sessionPath(session)}/archive?${query}`, () => writeTar(source, entries));
    return { files, leftOut };
  }

  /**
   * Downloads a file or folder to the same name under `folder`. The name "." is everything. If a local file differs, nothing is
   * saved unless `force` is set. `leftOut` has the links that lead out.
   */
  download(session: string, name: string, folder = ".", { force = false, signal }: CallOptions & { force?: boolean } = {}): Promise<{ leftOut: string[] }> {
    name = name.replace(/\/$/, "");
    const send = (path: string): ReturnType<Transport["send"]> => this.#transport.send(path, { signal });
    async function* arrivals(): AsyncGenerator<Arrival> {
      const file = name === "." ? undefined : await send(filePath(session, name)).catch(unlessNoFile);
      if (file) {
        const { "countersign-executable": executable, "countersign-modified": modified = Date.now() / 1000 } = file.headers;
        yield { name, kind: "file", mode: executable === "true" ? 0o755 : 0o644, modified: Number(modified), size: 0, target: "", contents: file };
        return;
      }
      const prefix = name === "." ? "" : `${name}/`;
      for await (const entry of readTar(await send(`${sessionPath(session)}/archive?path=${encodeURIComponent(name)}`))) {
        yield { ...entry, name: prefix + entry.name, target: entry.kind === "copy" ? prefix + entry.target : entry.target };
      }
    }
    return this.#transport.retry(() => save(arrivals(), folder, force), signal);
  }

  async #once<T>(path: string, request: Request): Promise<T> {
    return (await json(await this.#transport.send(path, request))) as T;
  }

  #call<T>(path: string, request: Request): Promise<T> {
    return this.#transport.retry(() => this.#once(path, request), request.signal);
  }

  #bytes(path: string, { signal }: CallOptions = {}): Promise<Buffer> {
    return this.#transport.retry(async () => buffer(await this.#transport.send(path, { signal })), signal);
  }
}

function unlessNoFile(error: unknown): undefined {
  if (!(error instanceof CountersignError) || (error.status !== 400 && error.status !== 404)) {
    throw error;
  }
}
