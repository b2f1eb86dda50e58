export { Client, isFinished } from "./client.js";
export type { Block, Code, Edit, File, Piece, Profile, Report, RunOptions, Session, Submission } from "./client.js";
export type { components, paths } from "./openapi.js";
export { CodeRunner } from "./runner.js";
export type { Result, RunnerOptions } from "./runner.js";
export { CountersignError } from "./transport.js";
export type { CallOptions, ClientOptions } from "./transport.js";
