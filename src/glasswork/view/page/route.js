// The address holds all that a link has to bring back: `#/kernels?kernel=3&trace=1`.

const SCOPE = ["trace", "compile"]; // kept from view to view

export function route() {
  const [view, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { view, params: Object.fromEntries(new URLSearchParams(query)) };
}

export function link(view, params = {}) {
  const now = route().params;
  const all = { ...Object.fromEntries(SCOPE.map((name) => [name, now[name]])), ...params };
  const query = new URLSearchParams(Object.entries(all).filter(([, value]) => value != null)).toString();
  return `#/${view}${query && "?"}${query}`;
}

/** A link to this very view, with some parameters changed. */
export function amended(params) {
  return link(route().view, { ...route().params, ...params });
}

export function go(href) {
  location.hash = href;
}

/** Goes there without a new entry in the history, as suits a step. */
export function replace(href) {
  history.replaceState(null, "", href);
  dispatchEvent(new Event("hashchange"));
}

/** Notes in the address what the view already shows. */
export function remember(params) {
  history.replaceState(null, "", amended(params));
}

/** The address names something that the trace does not hold. */
export class Missing extends Error {}

/** The parameter `name` as a place in a list, or `fallback` if the address does not give it. */
export function place(params, name, length, fallback = 0) {
  const text = params[name];
  if (text === undefined) return fallback;
  if (/^\d+$/.test(text) && Number(text) < length) return Number(text);
  const range = length ? `those from 0 to ${length - 1}` : "none";
  throw new Missing(`The address asks for ${name} ${text}, but this trace has ${range}.`);
}
