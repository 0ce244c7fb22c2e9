// A part of the page that is drawn on its own. If that fails it shows the error, and the rest goes on.

import { fill, h } from "./dom.js";

const PATIENCE = 250; // milliseconds before a panel shows that it is waiting

/** An element with a method `show(draw, key)`, which does nothing if it already shows that key. */
export function panel(selector = "") {
  const element = h(`${selector}.panel`);
  let [latest, shownKey] = [0, undefined];
  element.show = async (draw, key) => {
    if (key !== undefined && key === shownKey) return;
    const turn = ++latest;
    shownKey = key;
    element.setAttribute("aria-busy", "true");
    const waiting = setTimeout(() => turn === latest && element.classList.add("slow"), PATIENCE);
    const content = await Promise.resolve().then(draw).catch(failure);
    clearTimeout(waiting);
    if (turn !== latest) return; // A later request has overtaken this one.
    fill(element, content);
    element.classList.remove("slow");
    element.removeAttribute("aria-busy");
  };
  return element;
}

/** A panel that is drawn once. */
export function drawn(selector, draw) {
  const element = panel(selector);
  element.show(draw);
  return element;
}

export function failure(error) {
  return h(".failure", { role: "alert" }, h("strong", "This part cannot be shown"), h("pre", error.message));
}
