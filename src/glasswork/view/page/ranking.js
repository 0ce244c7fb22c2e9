// Kernels by their time, and against what the machine can do: as a table, and as a roofline chart.

import { chart } from "./chart.js";
import { h, svg } from "./dom.js";
import { billions, count, duration, percent } from "./format.js";
import { amended, go, link } from "./route.js";
import { tacticText } from "./tactic.js";
import { withTooltip } from "./tooltip.js";
import { empty, meter, name } from "./widgets.js";

// Each way to sort, from the greatest.
const rateOf = (each, what) => (each.seconds ? each[what] / each.seconds : 0);
const ORDERS = {
  time: (each) => each.seconds,
  place: (each) => -each.steps[0],
  steps: (each) => each.steps.length * each.trips,
  flops: (each) => rateOf(each, "flops"),
  bytes: (each) => rateOf(each, "bytes"),
};

/** The most `flops` or `bytes` per second for a kernel, if known. A product of integers has its own. */
export function ceilingOf(ceilings, row, what) {
  return what === "flops" ? ceilings?.flops[row.arithmetic] : ceilings?.bytes;
}

/** Says how near a rate is to a ceiling. A share above the whole would mean nothing, so it gives the cause. */
export function shareOfCeiling(share, what, ceiling) {
  if (share <= 1) return `${percent(share, 0)} of ${ceiling}`;
  return what === "bytes" ? "from the caches, above main memory's rate" : `above ${ceiling}, measured too low`;
}

function flopsText({ flops }) {
  const [[, usual], ...others] = Object.entries(flops);
  const integers = others.map(([arithmetic, rate]) => `, ${billions(rate)} in ${arithmetic}`);
  return `${billions(usual)} GFLOP/s${integers.join("")}`;
}

/** In the address, `rank` is "layer" for single layers, and `sort` a column, with a minus to reverse it. */
export function ranking({ rows, by_layer, steps, ceilings }, { rank, sort = "time" }) {
  const ranked = rank === "layer" ? by_layer : rows.filter((row) => !row.at_load);
  const total = ranked.reduce((sum, each) => sum + each.seconds, 0);
  const order = Object.keys(ORDERS).find((key) => key === sort.replace(/^-/, "")) ?? "time";
  const sign = sort.startsWith("-") ? -1 : 1;
  const sorted = ranked.toSorted((a, b) => sign * (ORDERS[order](b) - ORDERS[order](a)));
  const heading = (key, text, width, title) => {
    const isRising = (key === "place") === sign > 0;
    const look = { class: width && "number", style: width && { width: `${width}px` }, title };
    const href = amended({ sort: key === order && sign > 0 ? `-${key}` : key });
    const sorting = key === order && (isRising ? "ascending" : "descending");
    return h("th", { ...look, "aria-sort": sorting }, h("a", { href }, text));
  };
  const against = (ceiling) => ceilings && `The bar is full at the machine's ceiling of ${ceiling}`;
  const line = (each) => {
    const number = rank === "layer" ? each.main : each.steps[0];
    const [{ layers, type }, href] = [steps[number], link("kernels", { step: number })];
    const row = rows[steps[number].row];
    const tactic = row.function ?? tacticText(row.tactic);
    const rate = (what) => {
      const [value, ceiling] = [rateOf(each, what) || null, ceilingOf(ceilings, row, what)];
      return h("td.number.hue-faint", billions(value), value && ceiling && meter(value / ceiling));
    };
    const time = [
      h("span.hint", percent(each.seconds / total)),
      " ",
      h("b", duration(each.seconds)),
      meter(each.seconds / ranked[0].seconds),
    ];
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
        h(".hint.indented", { title: tactic }, [type, tactic].filter(Boolean).join(" · ")),
      ),
      h("td.number", each.steps.length, each.trips > 1 && h(".hint", count(each.trips, "trip"))),
      h("td.number", total ? time : "–"),
      rate("flops"),
      rate("bytes"),
    );
  };
  const head = h(
    "tr",
    heading("place", "Layer, result and tactic", null, "Sort in the order of the plan"),
    heading("steps", "Steps", ranked.some((each) => each.trips > 1) ? 84 : 64),
    heading("time", "Time", 136, "Of all its steps and trips in one call"),
    heading("flops", "GFLOP/s", 88, against(ceilings && flopsText(ceilings))),
    heading("bytes", "GB/s", 84, against(billions(ceilings?.bytes))),
  );
  return h("table.ranking", h("thead", head), h("tbody", sorted.map(line)));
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
      `On ${count(ceilings.threads, "thread")}: ${billions(ceilings.bytes)} GB/s, ${flopsText(ceilings)}`,
    ),
    timed.map((row, k) => dot(row, x(points[k][0]), y(points[k][1]))),
  ]);
}
