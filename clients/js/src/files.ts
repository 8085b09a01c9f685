/** A frame carries a file's bytes as base64. */

/** How many arguments one call may take is limited, and base64 joins only at multiples of three. */
const BLOCK = 3 * 4096;

/** An object URL has the page's origin, where HTML or an SVG could run a script. */
const PASSIVE_TYPE =
  /^(image\/(png|jpeg|gif|webp|avif|bmp)|(audio|video)\/[\w.-]+|application\/pdf|text\/plain)$/;

export async function toBase64(blob: Blob): Promise<string> {
  const bytes = new Uint8Array(await blob.arrayBuffer());
  let text = "";
  for (let start = 0; start < bytes.length; start += BLOCK) {
    text += btoa(Reflect.apply(String.fromCharCode, null, bytes.subarray(start, start + BLOCK)));
  }
  return text;
}

export function fromBase64(text: string): Uint8Array<ArrayBuffer> {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

/** Returns a type under which a browser runs nothing. */
export function passiveType(mediaType: string): string {
  return PASSIVE_TYPE.test(mediaType) ? mediaType : "application/octet-stream";
}
