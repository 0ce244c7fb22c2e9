// Axes, and a frame that is drawn again whenever its size changes.

import { fill, h, onResize, svg } from "./dom.js";
import { round } from "./format.js";
import { failure } from "./panel.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [64, 18, 14, 40];

/** Round values from `low` to `high`, about `most` of them. */
export function ticks(low, high, most) {
  const rough = (high - low) / Math.max(1, most);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  if (!(step > 0)) return [];
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, k) => (first + k) * step);
}

/**
 * An axis is `{ low, high, label, title, isLog }`, where `label` turns a value into text. `marks` gets the
 * two functions from values to pixels.
 */
export function chart(across, up, marks) {
  const element = h(".chart");
  onResize(element, () => {
    try {
      fill(element, draw(element.clientWidth, element.clientHeight, across, up, marks));
    } catch (error) {
      fill(element, failure(error));
    }
  });
  return element;
}

function draw(width, height, across, up, marks) {
  const [x, y] = [scale(across, LEFT, width - RIGHT), scale(up, height - BOTTOM, TOP)];
  const text = (look, left, top, content) => svg(`text.${look}`, { x: left, y: top }, round(content));
  return svg(
    "svg",
    { width, height },
    values(up, height / 45).map((value) => [
      svg("line.grid", { x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value) }),
      text("end", LEFT - 8, y(value) + 4, up.label(value)),
    ]),
    values(across, width / 90).map((value) =>
      text("middle", x(value), height - BOTTOM + 16, across.label(value)),
    ),
    text("middle", (LEFT + width - RIGHT) / 2, height - 7, across.title),
    up.title &&
      svg("text.middle", { transform: `translate(16 ${(height - BOTTOM + TOP) / 2}) rotate(-90)` }, up.title),
    marks(x, y),
  );
}

function scale({ low, high, isLog }, start, end) {
  const warp = isLog ? Math.log10 : Number;
  return (value) => start + ((warp(value) - warp(low)) / (warp(high) - warp(low) || 1)) * (end - start);
}

function values({ low, high, isLog }, most) {
  if (!isLog) return ticks(low, high, most);
  return ticks(Math.log10(low), Math.log10(high), 2 * most)
    .filter(Number.isInteger)
    .map((power) => 10 ** power);
}
