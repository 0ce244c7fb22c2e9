// The arena through one run: each buffer is a block, as wide as its life and as tall as its size.

import { chart } from "./chart.js";
import { svg } from "./dom.js";
import { bytes, duration } from "./format.js";
import { link } from "./route.js";
import { withTooltip } from "./tooltip.js";
import { empty } from "./widgets.js";

export function memoryChart({ rows, steps }, { memory }) {
  if (!memory?.buffers.length) return empty("No working memory", "No step keeps a value for a later one.");
  const running = steps.filter((step) => !rows[step.row].at_load);
  const isTimed = running.some((step) => step.seconds);
  const starts = [0];
  for (const step of running) starts.push(starts.at(-1) + (isTimed ? step.seconds * step.trips : 1));
  const across = {
    low: 0,
    high: starts.at(-1),
    label: isTimed ? duration : String,
    title: isTimed ? "Time in the run" : "Step",
  };
  const block = ({ bytes: size, offset, first, last }, x, y) => {
    const [left, top] = [x(starts[first]), y(offset + size)];
    const box = {
      x: left,
      y: top,
      width: Math.max(1, x(starts[last + 1]) - left),
      height: Math.max(1, y(offset) - top),
    };
    const rect = svg("rect.block", { class: `kind-${rows[steps[first].row].kind}`, ...box });
    const describe = () => [steps[first].layers[0], `${bytes(size)}, from step ${first} to step ${last}`];
    return svg("a", { href: link("kernels", { step: first }), tabindex: -1 }, withTooltip(rect, describe));
  };
  return chart(across, { low: 0, high: memory.arena, label: bytes }, (x, y) =>
    memory.buffers.map((each) => block(each, x, y)),
  );
}
