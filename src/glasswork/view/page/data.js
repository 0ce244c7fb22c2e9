// Gets documents: from the server, or in an exported page from the bundles inside it.

const MOST_KEPT = 200;
const kept = new Map();

export const isExported = Boolean(document.getElementById("bundles"));

export async function get(path) {
  const found = await (isExported ? unpack(path) : cached(path, getFresh));
  if (found.error) throw new Error(found.error);
  return found;
}

export async function getFresh(path) {
  const response = await fetch(`api/${path}`).catch(() => {
    throw new Error("The server does not answer. Is `glasswork view` still running?");
  });
  return response.json();
}

export function forget() {
  kept.clear();
}

function cached(key, load) {
  if (!kept.has(key)) {
    if (kept.size >= MOST_KEPT) kept.delete(kept.keys().next().value);
    kept.set(key, load(key));
    kept.get(key).catch(() => kept.delete(key));
  }
  return kept.get(key);
}

async function unpack(path) {
  const number = (await cached("bundles", inflate))[path];
  if (number === undefined) return { error: `There is no document ${path}.` };
  return (await cached(`bundle-${number}`, inflate))[path];
}

function inflate(id) {
  const packed = Uint8Array.from(atob(document.getElementById(id).textContent), (c) => c.charCodeAt(0));
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}
