// One box that follows the pointer over charts.

import { fill, h } from "./dom.js";

const OFFSET = 14;
const box = h(".tooltip", { role: "tooltip", hidden: true });
document.body.append(box);
addEventListener("hashchange", () => (box.hidden = true));

/** `describe` gets the pointer's event, and returns a title and more lines, or nothing. */
export function withTooltip(element, describe) {
  element.addEventListener("pointerleave", () => (box.hidden = true));
  element.addEventListener("pointermove", (event) => {
    const [title, ...lines] = (!event.buttons && describe(event)) || [];
    box.hidden = title === undefined;
    if (box.hidden) return;
    fill(
      box,
      h("strong", title),
      lines.map((line) => line && h("div", line)),
    );
    const beside = (at, size, room) =>
      `${Math.max(0, at + OFFSET + size > room ? at - OFFSET - size : at + OFFSET)}px`;
    box.style.left = beside(event.clientX, box.offsetWidth, innerWidth);
    box.style.top = beside(event.clientY, box.offsetHeight, innerHeight);
  });
  return element;
}
