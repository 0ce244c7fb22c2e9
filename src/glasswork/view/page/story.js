// What the compiler did, from the model to its kernels, as a row of links to the views that show each part.

import { h } from "./dom.js";
import { count } from "./format.js";
import { link } from "./route.js";

export function story({ rows, steps }, { layers, operations, passes }) {
  const running = steps.filter((step) => !rows[step.row].at_load);
  const kernels = new Set(running.map((step) => rows[step.row].kernel ?? step)).size; // Segments may share one.
  const atLoad = steps.length - running.length;
  const fused = [
    `Operations are fused into ${count(kernels, "distinct kernel")} of native code.`,
    atLoad > 0 && `Weights are prepared at load, in ${count(atLoad, "more step")}.`,
  ];
  return h(
    ".story",
    chapter(
      link("graph"),
      "import",
      count(layers, "layer"),
      `Your model, spelled out as ${count(operations, "operation")} on whole tensors.`,
    ),
    passes.map(({ name, summary, first, rewrites }) =>
      chapter(link("rewrites", { by: "pass", rewrite: first }), name, count(rewrites, "rewrite"), summary),
    ),
    chapter(link("kernels"), "schedule", count(running.length, "step"), fused.filter(Boolean).join(" ")),
  );
}

function chapter(href, name, figure, sentence) {
  return h("a", { href }, h(".title", h("span.mono", name), h("b", figure)), h("p", sentence));
}
