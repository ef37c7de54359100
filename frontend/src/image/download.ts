/** Streams one volume's compressed slices in a single request. The server's `transport.py` defines the format. */

import { REQUEST_TIMEOUT_MS, sendRequest } from "../api";

const HEADER_BYTES = 12;

export class VolumeDownload {
  /** Keyed by slice index. */
  readonly frames = new Map<number, Uint8Array<ArrayBuffer>>();
  onFrame = (): void => {};
  readonly finished: Promise<void>;
  private resolveFirstFrame = (): void => {};
  /** Never resolves if the request fails before the first frame. */
  readonly firstFrameReceived = new Promise<void>((resolve) => (this.resolveFirstFrame = resolve));
  private readonly abortController = new AbortController();
  /** Receives the current header or frame. */
  private buffer = new Uint8Array(HEADER_BYTES);
  private filledByteCount = 0;
  private header: { index: number; length: number } | null = null;

  /** The request is sent when `startSignal` resolves, or immediately if it is omitted. */
  constructor(
    private readonly url: string,
    startSignal?: Promise<unknown>,
  ) {
    this.finished = startSignal ? startSignal.then(() => this.readStream()) : this.readStream();
  }

  discard(): void {
    this.onFrame = () => {};
    this.abortController.abort();
    this.frames.clear();
  }

  private async readStream(): Promise<void> {
    const startTimeout = () => setTimeout(() => this.abortController.abort(), REQUEST_TIMEOUT_MS);
    let timeoutId = startTimeout();
    try {
      const response = await sendRequest(this.url, { signal: this.abortController.signal });
      const reader = response.body!.getReader();
      for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
        clearTimeout(timeoutId);
        timeoutId = startTimeout();
        const previousFrameCount = this.frames.size;
        this.consumeBytes(chunk.value);
        if (this.frames.size === previousFrameCount) continue;
        this.resolveFirstFrame();
        this.onFrame();
      }
      if (this.filledByteCount || this.header) throw new Error("The stream ended inside a frame.");
    } finally {
      clearTimeout(timeoutId);
    }
  }

  private consumeBytes(bytes: Uint8Array): void {
    while (bytes.length) {
      const byteCount = Math.min(bytes.length, this.buffer.length - this.filledByteCount);
      this.buffer.set(bytes.subarray(0, byteCount), this.filledByteCount);
      this.filledByteCount += byteCount;
      bytes = bytes.subarray(byteCount);
      if (this.filledByteCount === this.buffer.length) this.completeBuffer();
    }
  }

  private completeBuffer(): void {
    this.filledByteCount = 0;
    if (this.header) {
      this.frames.set(this.header.index, this.buffer.subarray(0, this.header.length));
      this.header = null;
      this.buffer = new Uint8Array(HEADER_BYTES);
    } else {
      const [index, length, paddedLength] = [0, 4, 8].map((offset) =>
        new DataView(this.buffer.buffer).getUint32(offset, true),
      );
      this.header = { index, length };
      this.buffer = new Uint8Array(paddedLength);
    }
  }
}

/** Returns the pixels in row-major order, top row first. Rejects if the zlib checksum or the size is wrong. */
export async function decodeFrame(
  frame: Uint8Array<ArrayBuffer>,
  rowCount: number,
  columnCount: number,
): Promise<Int16Array> {
  // Firefox reports a corrupt stream as an uncaught error if it is read through `Response`.
  const reader = new Response(frame).body!.pipeThrough(new DecompressionStream("deflate")).getReader();
  const pixels = new Int16Array(rowCount * columnCount);
  const bytes = new Uint8Array(pixels.byteLength);
  let byteCount = 0;
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    bytes.set(chunk.value, byteCount);
    byteCount += chunk.value.length;
  }
  if (byteCount !== bytes.length) {
    throw new Error(`Expected a decoded slice of ${bytes.length} bytes, got ${byteCount}.`);
  }
  for (let row = 0, offset = 0; row < rowCount; row++) {
    for (let sum = 0, end = offset + columnCount; offset < end; offset++) {
      const zigzag = bytes[offset] | (bytes[pixels.length + offset] << 8);
      sum += (zigzag >>> 1) ^ -(zigzag & 1);
      pixels[offset] = row ? sum + pixels[offset - columnCount] : sum;
    }
  }
  return pixels;
}
