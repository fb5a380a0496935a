// The conveniences of the Streams and Encoding standards that the engine lacks.

async function* chunks<T>(this: ReadableStream<T>): AsyncGenerator<T> {
  const reader = this.getReader();
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
  } finally {
    // Leaving the loop early cancels the stream.
    await reader.cancel();
    reader.releaseLock();
  }
}

class Pipe<I, O> {
  readonly readable: ReadableStream<O>;
  readonly writable: WritableStream<I>;

  /** `convert` gets each chunk, and then `undefined`. Empty results are dropped. */
  constructor(convert: (chunk: I | undefined) => O & { length: number }) {
    const step = (chunk: I | undefined, controller: TransformStreamDefaultController<O>): void => {
      const result = convert(chunk);
      if (result.length > 0) controller.enqueue(result);
    };
    const stream = new TransformStream<I, O>({ transform: step, flush: (controller) => step(undefined, controller) });
    this.readable = stream.readable;
    this.writable = stream.writable;
  }
}

class TextEncoderStream extends Pipe<string, Uint8Array> {
  constructor() {
    const encoder = new TextEncoder();
    let held = "";
    super((chunk) => {
      const text = held + (chunk ?? "");
      // Half of a surrogate pair waits for the other.
      held = chunk !== undefined && /[\ud800-\udbff]$/.test(text) ? text.slice(-1) : "";
      return encoder.encode(text.slice(0, text.length - held.length));
    });
  }
}

class TextDecoderStream extends Pipe<BufferSource, string> {
  constructor(label?: string, options?: TextDecoderOptions) {
    const decoder = new TextDecoder(label, options);
    super((chunk) => decoder.decode(chunk ?? new Uint8Array(), { stream: chunk !== undefined }));
  }
}

export function completeStreams(): void {
  Object.assign(ReadableStream.prototype, { [Symbol.asyncIterator]: chunks });
  Object.assign(globalThis, { TextEncoderStream, TextDecoderStream });
}
