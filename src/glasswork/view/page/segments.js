// The parts of a model that branches or loops, with how often a call runs each.

import { h } from "./dom.js";
import { count, duration, percent } from "./format.js";
import { link } from "./route.js";
import { meter, name } from "./widgets.js";

/** Where the segment begins, and its slowest layer. */
export function segmentName({ resumes_at, main }, steps) {
  return `${resumes_at ?? "start"} → ${steps[main].layers[0]}`;
}

export function segmentStrip({ segments, steps }) {
  const total = segments.reduce((sum, each) => sum + each.seconds, 0);
  const cell = (each) =>
    h(
      "a",
      { href: link("kernels", { step: each.main }) },
      h(".title", name(segmentName(each, steps))),
      h(
        "p",
        total > 0 && [h("b", percent(each.seconds / total)), ` · ${duration(each.seconds)} · `],
        `${count(each.steps.length, "step")}, ${each.trips > 1 ? count(each.trips, "trip") : "once"}`,
      ),
      total > 0 && meter(each.seconds / total),
    );
  return h(".story", segments.map(cell));
}
