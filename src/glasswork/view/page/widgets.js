// The small pieces that the views share.

import { clamp, h, svg } from "./dom.js";

const ICONS = {
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 0 0 0-9zM10.5 10.5l3 3",
  theme: "M13 9.5A5.5 5.5 0 0 1 6.5 3A5.5 5.5 0 1 0 13 9.5z",
  help: "M5.8 5.8a2.2 2.2 0 1 1 3.2 2c-.7.4-1 .9-1 1.7M8 12.2v.1",
  plus: "M8 3.5v9M3.5 8h9",
  minus: "M3.5 8h9",
  fit: "M3 6V3h3M10 3h3v3M13 10v3h-3M6 13H3v-3",
  left: "M10 3.5L5.5 8l4.5 4.5",
  right: "M6 3.5L10.5 8L6 12.5",
  copy: "M6 6h7v7H6zM10 3.5V3H3v7h.5",
  close: "M4 4l8 8M12 4l-8 8",
};

export function icon(name) {
  return svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));
}

export function iconButton(name, label, onclick, disabled = false) {
  return h("button.tool", { title: label, "aria-label": label, onclick, disabled }, icon(name));
}

/** A titled box. `hint` says in a sentence what it shows. */
export function section(title, hint, body, ...tools) {
  const head = h("header", h("h2", title), h("p.hint", { title: hint }, hint), tools);
  return h("section.box", { "aria-label": title }, head, body);
}

export function empty(title, ...explanation) {
  return h(".empty", h("h2", title), h("p", explanation));
}

/** A name that is cut at its start, since paths differ most at their ends: by whole parts, to `room` letters. */
export function name(text, room = Infinity) {
  const tail = text.length > room && text.slice(1 - room).match(/[./][^\d.].{8,}|\.\d+[./].{8,}/s);
  return h("span.name", { title: text }, h("bdi", tail ? `…${tail[0].replace(/^\./, "")}` : text));
}

/** A name in a side bar. */
export function shortName(text) {
  return name(text, 33);
}

/** Pairs of a label and a value. Those without a value are left out. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value != null && value !== "" && value.length !== 0);
  return h(
    "dl.facts",
    given.map(([label, value]) => [h("dt", label), h("dd", value)]),
  );
}

export function tile(label, value, note) {
  return h(".tile", h(".label", label), h(".value", value), h(".note", { title: note }, note));
}

export function meter(share) {
  return h("span.meter", h("span", { style: { width: `${100 * clamp(share || 0, 0, 1)}%` } }));
}

/** Links side by side, of which one is current: `[label, href, isCurrent]`. */
export function segments(options) {
  const links = options.map(([label, href, isCurrent]) => h("a", { href, "aria-current": isCurrent }, label));
  return h(".segments", links);
}

/** Pairs of a class that sets a colour, and what the colour means. */
export function legend(entries) {
  return h(
    ".legend",
    entries.map(([look, label]) => h("span", h("i", { class: look }), label)),
  );
}

/** Marks one link of a list as the current one, and brings it into sight. */
export function markCurrent(list, current) {
  for (const other of list.querySelectorAll("[aria-current]")) other.removeAttribute("aria-current");
  current?.setAttribute("aria-current", "true");
  requestAnimationFrame(() => current?.scrollIntoView({ block: "nearest" }));
}

/** A row of a side bar. */
export function item(href, title, figure, note) {
  return h("a.item", { href }, h(".top", title, h("span.figure", figure)), note && h(".note", note));
}

export function modal(selector, label, ...children) {
  const dialog = h(`dialog${selector}`, { "aria-label": label }, h(".sheet", children));
  dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
