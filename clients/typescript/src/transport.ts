// Finds the server, and sends it requests through restarts.

import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

export interface ClientOptions {
  /** Defaults to COUNTERSIGN_ADDRESS, and then to the data directory's server. */
  address?: string;
  /** Defaults to COUNTERSIGN_TOKEN, and then to the data directory's orchestrator token. */
  token?: string;
  /** A PEM file of the certificates that vouch for the server. Defaults to COUNTERSIGN_CA. */
  ca?: string;
  /** The data directory. Defaults to COUNTERSIGN_DATA. */
  data?: string;
  /** For how many seconds a server that has gone away is waited for. Defaults to 300. */
  patience?: number;
}

export interface CallOptions {
  signal?: AbortSignal;
}

/** A refusal, with the server's message and the HTTP status. With no answer, there is no status. */
export class CountersignError extends Error {
  override name = "CountersignError";
  constructor(
    message: string,
    readonly status?: number,
  ) {
    super(message);
  }
}

/** The server was not there, or went away. */
export class Unreachable extends CountersignError {}

export interface Request extends CallOptions {
  method?: string;
  headers?: Record<string, string>;
  body?: string | AsyncIterable<Uint8Array>;
  /** After so many silent seconds, the request is taken for lost. */
  silence?: number;
}

export class Transport {
  readonly data: string;
  readonly #options: ClientOptions;
  #reached = false;

  constructor(options: ClientOptions) {
    const { env } = process;
    const shared = isAbsolute(env.XDG_DATA_HOME ?? "") ? env.XDG_DATA_HOME! : join(homedir(), ".local", "share");
    this.data = options.data || env.COUNTERSIGN_DATA || join(shared, "countersign");
    this.#options = {
      address: options.address || env.COUNTERSIGN_ADDRESS,
      token: options.token || env.COUNTERSIGN_TOKEN,
      ca: options.ca || env.COUNTERSIGN_CA,
      patience: options.patience ?? 300,
    };
  }

  /** Looks the server up afresh, since a restart may give it another port. */
  #address(): URL {
    let address = this.#options.address;
    try {
      if (!address) {
        const server = JSON.parse(readFileSync(join(this.data, "server.json"), "utf8"));
        process.kill(server.pid, 0); // only a test: after a crash the file remains, and its port may be anyone's
        address = String(server.address);
      }
    } catch {
      throw new Unreachable(`no server is running on ${this.data}: start one with \`countersign serve\`, or set COUNTERSIGN_ADDRESS`);
    }
    const url = URL.canParse(address) ? new URL(address) : undefined;
    if (url?.protocol === "https:" || (url?.protocol === "http:" && /^(localhost|127\.\d+\.\d+\.\d+|\[::1\])$/.test(url.hostname))) {
      return url;
    }
    throw new CountersignError("the server's address must start with https://, or with http:// if it is on loopback");
  }

  #token(): string {
    const path = join(this.data, "tokens", "orchestrator");
    try {
      return (this.#options.token || readFileSync(path, "utf8")).trim();
    } catch {
      throw new CountersignError(`cannot read ${path}: set COUNTERSIGN_TOKEN`);
    }
  }

  /** Returns a successful answer, whose body is still to be read. It follows no redirect, and uses no proxy. */
  async send(path: string, { method, headers, body, signal, silence = 90 }: Request): Promise<http.IncomingMessage> {
    const url = this.#address();
    const ca = this.#options.ca ? readFileSync(this.#options.ca) : undefined;
    const options = { path, method, signal, ca, agent: false, timeout: silence * 1000, headers: { ...headers, authorization: `Bearer ${this.#token()}` } };
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      const request = (url.protocol === "https:" ? https : http).request(url, options, resolve);
      request.on("timeout", () => request.destroy(new Error("it has fallen silent")));
      request.on("error", (error) => reject(new Unreachable(`the server at ${url.origin} does not answer: ${error.message}`)));
      if (typeof body === "object") {
        Readable.from(body)
          .on("error", (error) => (reject(error), request.destroy()))
          .pipe(request);
      } else {
        request.end(body);
      }
    });
    this.#reached = true;
    if (response.statusCode === 200) {
      return response;
    }
    const problem = await text(response);
    const isOurs = response.headers["content-type"] === "application/problem+json";
    throw new CountersignError(isOurs ? JSON.parse(problem).detail : `${url.origin} answers ${response.statusCode}`, response.statusCode);
  }

  /** Repeats an attempt while a server that was once reached is away. */
  async retry<T>(attempt: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    for (let deadline = Infinity, pause = 50; ; pause = Math.min(2 * pause, 1000)) {
      try {
        return await attempt();
      } catch (error) {
        signal?.throwIfAborted();
        deadline = Math.min(deadline, Date.now() + this.#options.patience! * 1000);
        if (!this.#reached || !isPassing(error) || Date.now() >= deadline) {
          throw error;
        }
        await sleep(pause, undefined, { signal }).catch(() => signal?.throwIfAborted());
      }
    }
  }
}

/** Reports whether an error may be gone when the server is back. */
export function isPassing(error: unknown): boolean {
  if (error instanceof CountersignError) {
    return error instanceof Unreachable || [502, 503, 504].includes(error.status ?? 0);
  }
  return (error as NodeJS.ErrnoException).code === "ECONNRESET"; // an answer that broke off
}
