// Runs a model's code in a session, one call to one approval. The frameworks' tools are made from this.

import { randomUUID } from "node:crypto";

import { type Block, Client, type RunOptions, type Submission, isFinished } from "./client.js";
import { type CallOptions, CountersignError } from "./transport.js";

export interface RunnerOptions extends Pick<RunOptions, "session" | "profile" | "timeout" | "origin"> {
  client?: Client;
  /** Called with each submission that awaits a person. The default prints where to approve it. */
  onPending?: (submission: Submission) => void;
}

/** How one call ended, in the form to give a model. */
export interface Result {
  text: string;
  /** The pictures that the code showed, in base64. */
  figures: { data: string; mediaType: string }[];
  /** Absent if the server refused the code. */
  block?: Pick<Block, "id" | "status">;
}

export interface ToolInput {
  code: string;
  language?: string;
  reason?: string;
}

export const inputSchema = {
  type: "object" as const,
  properties: {
    code: { type: "string" as const, description: "The whole program. Print what you want to see." },
    language: { type: "string" as const, description: "Its language, such as python or bash." },
    reason: { type: "string" as const, description: "For the person who approves: why you want this run." },
  },
  required: ["code", "language", "reason"] as (keyof ToolInput)[],
  additionalProperties: false as const,
};

const pictureTypes: Record<string, string> = { png: "image/png", jpg: "image/jpeg" };
/** In UTF-16 units, of which each takes up to three of an origin's 2,048 bytes. */
const MAX_ORIGIN = 680;

export class CodeRunner {
  readonly client: Client;
  readonly session: string;
  readonly #options: RunnerOptions;

  constructor(options: RunnerOptions = {}) {
    this.client = options.client ?? new Client();
    this.session = options.session || `agent-${randomUUID().slice(0, 13)}`;
    this.#options = options;
  }

  /** Returns a tool's description, with the sandbox's rules, languages and packages. */
  async describe(): Promise<string> {
    const { prompt } = await this.client.profile(this.#options.profile);
    return `Run code in a sandbox, once a person has approved it, and return the result.\n${prompt}`;
  }

  /** Submits code and waits for its end. To abort the call cancels the block. */
  async run({ code, language, reason }: ToolInput, { signal }: CallOptions = {}): Promise<Result> {
    const { client, session } = this;
    const { profile, timeout, onPending = announce } = this.#options;
    const origin = [this.#options.origin, reason].filter(Boolean).join("; ").slice(0, MAX_ORIGIN);
    signal?.throwIfAborted();
    let submission: Submission;
    try {
      // Never aborted, because only its answer says which block to withdraw.
      submission = await client.submit([{ language: language || "python", code }], { session, profile, timeout, origin });
    } catch (error) {
      if (error instanceof CountersignError && [400, 413, 429].includes(error.status ?? 0)) {
        return { text: `The code was not run: ${error.message}`, figures: [] };
      }
      throw error;
    }
    let [block] = submission.blocks;
    try {
      if (!isFinished(block)) {
        onPending(submission);
        block = await client.wait(block.id, { signal });
      }
    } catch (error) {
      await client.cancel(block.id, { signal: AbortSignal.timeout(10_000) }).catch(() => undefined); // the first error says more
      throw error;
    }
    const result: Result = { text: (await client.report(block.id)).text, figures: [], block: { id: block.id, status: block.status } };
    if (block.cause === "session_closed") {
      await client.openSession(session, { profile: block.profile });
      result.text = "The code was not run, since its session had ended. A new sandbox is ready, with none of the earlier packages or variables.";
    }
    for (const { name } of block.displays ?? []) {
      const mediaType = pictureTypes[name.split(".").pop()!];
      const data = mediaType && (await client.display(block.id, name).catch(() => undefined)); // the report says if one could not be stored
      if (data) {
        result.figures.push({ data: data.toString("base64"), mediaType });
      }
    }
    return result;
  }
}

function announce(submission: Submission): void {
  console.error(`Code waits for approval at ${submission.approve_url}`);
}
