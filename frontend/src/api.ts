/** The HTTP client, and the viewer's names for the generated types of the API. */

import type * as schema from "./api-types";

export type Read = schema.BlindedRead;
export type ReadLink = schema.ReadAddresses;
export type Item = schema.AskedItem;
export type Answer = schema.SavedAnswer;
/** Null clears an answer. */
export type Value = Answer["value"];
export type Feedback = schema.PracticeFeedback;
export type Mark = schema.Mark;
export type Annotation = schema.Annotation;
export type Voxel = schema.Voxel;
export type ImageInfo = schema.BlindedImage;
export type ViewportInfo = schema.BlindedViewport;
export type Overlay = schema.ShownOverlay;
export type Placement = schema.Placement;
export type WindowLevel = Omit<schema.GreyWindow, "name">;
/** Millimetres in LPS coordinates: towards the patient's left, posterior and superior. */
export type Vector = schema.VoxelSteps["slice"];

/** An item or a note. */
export interface Question {
  key: string;
  label: string;
}

export const COMMENT: Question = { key: "comment", label: "Comment" };
export const UNREADABLE: Question = { key: "unreadable", label: "Cannot read this case" };
export const MARKS: Question = { key: "marks", label: "Marks" };

export const Status = {
  invalid: 400,
  loggedOut: 403,
  notFound: 404,
  conflict: 409,
  excluded: 410,
  locked: 423,
  diskFull: 507,
} as const;

/** The timeout of a request, and of the gap between two chunks of a streamed response. */
export const REQUEST_TIMEOUT_MS = 20_000;

/** Browsers reject keepalive requests beyond 64 KiB in flight, which several outlines can exceed. */
const MAX_KEEPALIVE_LENGTH = 16_000;

export class HttpError extends Error {
  constructor(
    readonly status: number,
    readonly body: { detail?: string; code?: string } & Partial<Answer> = {},
  ) {
    super(body.detail ?? `The server replied with status ${status}.`);
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): error is HttpError {
  return error instanceof HttpError && statuses.includes(error.status);
}

/** Returns whether `error` is the 404 for a withdrawn reader, which only its `code` distinguishes from other 404s. */
export function isWithdrawn(error: unknown): error is HttpError {
  return hasStatus(error, Status.notFound) && error.body.code === "withdrawn";
}

/** Returns whether a new login is required. The status is 404 if another user has logged in on this browser. */
export function isLoggedOut(error: unknown): boolean {
  return !isWithdrawn(error) && hasStatus(error, Status.loggedOut, Status.notFound);
}

/** Returns whether the server rejects all further writes to this reading session. */
export function isLocked(error: unknown): error is HttpError {
  return hasStatus(error, Status.locked) || isWithdrawn(error);
}

/** Resolves to a 2xx response. Rejects with `HttpError` for any other status, or with `fetch`'s own error. */
export async function sendRequest(url: string, init: RequestInit = {}): Promise<Response> {
  const response = await fetch(url, {
    cache: "no-store",
    // A redirect leads to the login page, which must not be treated as a successful response.
    redirect: "manual",
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    ...init,
  });
  if (response.type === "opaqueredirect") throw new HttpError(Status.loggedOut);
  if (!response.ok) throw new HttpError(response.status, await response.json().catch(() => ({})));
  return response;
}

export function postJson(
  url: string,
  body: schema.NewAnswerRequest | schema.ActivityRequest | schema.DisplayReportRequest | Record<string, never> = {},
): Promise<Response> {
  // Read the cookie for each request: a login in any tab rotates the CSRF token.
  const token = document.cookie.match(/(?:^|; )csrftoken=([^;]*)/)?.[1] ?? "";
  const json = JSON.stringify(body);
  return sendRequest(url, {
    method: "POST",
    keepalive: json.length < MAX_KEEPALIVE_LENGTH,
    headers: { "Content-Type": "application/json", "X-CSRFToken": token },
    body: json,
  });
}
