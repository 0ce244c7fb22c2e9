// Kernels by their time, and against what the machine can do: as a table, and as a roofline chart.

import { chart } from "./chart.js";
import { h, svg } from "./dom.js";
import { billions, count, duration, percent } from "./format.js";
import { go, link } from "./route.js";
import { tacticText } from "./tactic.js";
import { withTooltip } from "./tooltip.js";
import { empty, meter, name } from "./widgets.js";

/** The most `flops` or `bytes` per second for a kernel. A product of integers has a higher ceiling. */
export function ceilingOf(ceilings, row, what) {
  return what === "flops" ? ceilings.flops[row.arithmetic] : ceilings.bytes;
}

function flopsText({ flops }) {
  const [[, usual], ...others] = Object.entries(flops);
  const integers = others.map(([arithmetic, rate]) => `, ${billions(rate)} in ${arithmetic}`);
  return `${billions(usual)} GFLOP/s${integers.join("")}`;
}

export function ranking({ rows, steps, ceilings }) {
  const running = rows.filter((row) => !row.at_load);
  const total = running.reduce((sum, row) => sum + row.seconds, 0);
  const heading = (text, width, title) => h("th.number", { style: { width: `${width}px` }, title }, text);
  const against = (ceiling) => ceilings && `The bar is full at the machine's ceiling of ${ceiling}`;
  const rate = (row, what) => {
    const value = row.seconds && row[what] ? row[what] / row.seconds : null;
    const bar = value && ceilings && meter(value / ceilingOf(ceilings, row, what));
    return h("td.number.hue-faint", billions(value), bar);
  };
  const line = (row) => {
    const [{ layers, type }, href] = [steps[row.steps[0]], link("kernels", { step: row.steps[0] })];
    const tactic = row.function ?? tacticText(row.tactic);
    return h(
      "tr.link",
      { class: `kind-${row.kind}`, onclick: () => go(href) },
      h(
        "td",
        h(
          ".title",
          h("i.swatch", { title: row.kind }),
          h("a", { href }, name(layers[0], 64)),
          layers.length > 1 && h("span.hint", { title: layers.join("\n") }, `+${layers.length - 1} fused`),
          row.marks.map((mark) => h("span.tag.hue-accent", mark)),
        ),
        h(".hint.indented", { title: tactic }, `${type} · ${tactic}`),
      ),
      h("td.number", row.steps.length),
      h(
        "td.number",
        total
          ? [
              h("span.hint", percent(row.seconds / total)),
              " ",
              h("b", duration(row.seconds)),
              meter(row.seconds / running[0].seconds),
            ]
          : "–",
      ),
      rate(row, "flops"),
      rate(row, "bytes"),
    );
  };
  const head = h(
    "tr",
    h("th", "Layer, result and tactic"),
    heading("Steps", 52),
    heading("Time", 136, "Of all its steps together"),
    heading("GFLOP/s", 84, against(ceilings && flopsText(ceilings))),
    heading("GB/s", 84, against(billions(ceilings?.bytes))),
  );
  return h("table.ranking", h("thead", head), h("tbody", running.map(line)));
}

export function roofline({ rows, steps, ceilings }) {
  const timed = rows.filter((row) => row.seconds && row.flops && row.bytes);
  if (timed.length && !ceilings && steps.some((step) => step.device !== "cpu"))
    return empty("No ceilings", "They are measured only for a plan that runs on the CPU alone.");
  if (!timed.length || !ceilings)
    return empty("No timings", "Record a run to see how near the ceilings each kernel is.");
  const points = timed.map((row) => [row.flops / row.bytes, row.flops / row.seconds / 1e9]);
  const peaks = Object.values(ceilings.flops).map((rate) => rate / 1e9);
  const [peak, slope] = [Math.max(...peaks), ceilings.bytes / 1e9];
  const axis = (values, title) => {
    const [low, high] = [Math.min(...values) / 2, Math.max(...values) * 2];
    return { low, high, title, isLog: true, label: (value) => Number(value.toPrecision(1)) };
  };
  const across = axis(
    [Math.min(...peaks) / slope / 2, peak / slope, ...points.map(([x]) => x)],
    "Operations per byte moved",
  );
  const up = axis([peak, across.low * slope * 2, ...points.map(([, y]) => y)], "GFLOP/s");
  const dot = (row, cx, cy) => {
    const circle = svg("circle.dot", {
      class: `kind-${row.kind}`,
      cx,
      cy,
      r: 3 + 8 * Math.sqrt(row.seconds / timed[0].seconds),
    });
    const figures = `${billions(row.flops / row.seconds)} GFLOP/s, ${billions(row.bytes / row.seconds)} GB/s`;
    const describe = () => [
      steps[row.steps[0]].layers[0],
      `${duration(row.seconds)} in ${count(row.steps.length, "step")}`,
      figures,
    ];
    return svg("a", { href: link("kernels", { step: row.steps[0] }) }, withTooltip(circle, describe));
  };
  return chart(across, up, (x, y) => [
    peaks.map((each) =>
      svg("path.ceiling", {
        d: `M${x(across.low)} ${y(across.low * slope)}L${x(each / slope)} ${y(each)}H${x(across.high)}`,
      }),
    ),
    svg(
      "text.end",
      { x: x(across.high), y: y(up.low) - 6 },
      `Ceilings: ${billions(ceilings.bytes)} GB/s, ${flopsText(ceilings)}`,
    ),
    timed.map((row, k) => dot(row, x(points[k][0]), y(points[k][1]))),
  ]);
}
