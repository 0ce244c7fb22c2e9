// What tuning within an error budget traded: time against error, and the layers that cause the error.

import { chart } from "./chart.js";
import { get } from "./data.js";
import { fill, h, svg } from "./dom.js";
import { count, duration } from "./format.js";
import { drawn } from "./panel.js";
import { amended, place } from "./route.js";
import { withTooltip } from "./tooltip.js";
import { empty, legend, meter, name, section, segments, tile } from "./widgets.js";

export const precisionView = {
  name: "precision",
  title: "Precision",
  has: ({ trace }) => trace.trades > 0,
  open,
};

async function open({ tracePath }) {
  const { trades } = await get(`${tracePath}/trades`);
  const element = h(".page");
  function show(params) {
    const number = place(params, "tuning", trades.length, trades.length - 1);
    const trade = trades[number];
    const menu = segments(trades.map((_, k) => [`Tuning ${k + 1}`, amended({ tuning: k }), k === number]));
    const key = legend([
      ["hue-added", "chosen"],
      ["hue-accent", "within the budget"],
      ["hue-faint", "over it, or too near"],
    ]);
    fill(
      element,
      trades.length > 1 && h(".headline", menu),
      trade.cautions.map((caution) => h("p.caution", caution[0].toUpperCase() + caution.slice(1))),
      headline(trade),
      h(
        ".columns",
        section("Time against error", "Lower is faster", plot(trade), h(".keyed", key)),
        h(
          ".stack.fitted",
          section("Settings", "The whole model under each, slowest first", settingTable(trade)),
          section(
            "Layers by error",
            "What each adds when it alone is rounded further",
            drawn("", () => ranking(trade)),
          ),
        ),
      ),
    );
  }
  return { element, show };
}

function error(value) {
  return value === null ? "not finite" : value ? value.toExponential(1) : "0";
}

function headline({ settings, max_error, samples, held_out }) {
  const [exact, chosen] = [settings[0], settings.find((each) => each.is_chosen)];
  return h(
    ".tiles",
    tile("Chosen", duration(chosen.ms / 1e3), chosen.name),
    tile("Speed", `${(exact.ms / chosen.ms).toFixed(2)}×`, `against ${duration(exact.ms / 1e3)} in float32`),
    tile("Error", error(chosen.error), `in the worst of ${count(samples, "sample")}, ${held_out} held out`),
    tile("Budget", error(max_error), "less a margin for unseen samples"),
  );
}

/** No error has no place on a logarithmic axis, so it stands at the left edge. */
function plot({ settings, frontier, max_error }) {
  const finite = settings.filter((each) => each.error !== null);
  const errors = [max_error, ...finite.map((each) => each.error)].filter(Boolean);
  const [least, most] = errors.length ? [Math.min(...errors), Math.max(...errors)] : [1, 1];
  const label = (value) => value.toExponential(0);
  const across = { low: least / 8, high: most * 3, isLog: true, label, title: "Error" };
  const up = { low: 0, high: (1.1 * Math.max(...finite.map((each) => each.ms))) / 1e3, label: duration };
  return chart(across, up, (x, y) => {
    const at = (each) => [x(Math.max(each.error, across.low)), y(each.ms / 1e3)];
    const dot = (each) => {
      const [cx, cy] = at(each);
      const look = each.is_chosen ? "hue-added" : each.is_within ? "hue-accent" : "hue-faint";
      const circle = svg("circle.dot", { class: look, cx, cy, r: each.is_chosen ? 7 : 4.5 });
      const title = each.name.includes(" layers") ? "mixture" : each.name + (each.error ? "" : ", no error");
      const figures = `${duration(each.ms / 1e3)} at an error of ${error(each.error)}`;
      // The line passes above and to the right of its own points, so their labels go below and to the left.
      const isBelow = each.error > 0 && frontier.some((other) => other.name === each.name);
      const side = !each.error ? "" : isBelow || each.error > most / 3 ? "end" : "middle";
      return [
        svg("text", { class: side, x: cx, y: cy + (isBelow ? 19 : -10) }, title),
        withTooltip(circle, () => [each.name, figures]),
      ];
    };
    const limit = x(Math.max(max_error, across.low));
    const steps = frontier.map(at).map(([left, top], k) => (k ? `H${left}V${top}` : `M${left} ${top}`));
    return [
      svg("path.ceiling", { d: `M${limit} ${y(up.low)}V${y(up.high)}`, "stroke-dasharray": "4 4" }),
      svg("text", { x: limit + 6, y: y(up.low) - 6 }, "budget"),
      svg("path.best", { d: steps.join("") }),
      finite.map(dot),
    ];
  });
}

function settingTable({ settings }) {
  const line = (each) =>
    h(
      "tr",
      h("td", name(each.name)),
      h("td.number", duration(each.ms / 1e3)),
      h("td.number", `${(settings[0].ms / each.ms).toFixed(2)}×`),
      h("td.number", error(each.error)),
      h("td.number", h("span.tag", { class: each.is_chosen && "hue-added" }, each.verdict)),
    );
  const head = [h("th", "Setting"), ["Time", "Speed", "Error", "Budget"].map((x) => h("th.number.slim", x))];
  return h(
    "table",
    h("thead", h("tr", head)),
    h("tbody", settings.toSorted((a, b) => b.ms - a.ms).map(line)),
  );
}

function ranking({ layers }) {
  if (!layers.length)
    return empty("No layer was measured", "No mixture could beat the best uniform setting, or time ran out.");
  const most = Math.max(...layers.map((each) => each.error ?? 0));
  const heading = (text, width) => h("th.number", { style: { width: `${width}px` } }, text);
  const line = (each) =>
    h(
      "tr",
      h(
        "td",
        h(
          ".title",
          name(each.layers[0], 56),
          each.layers.length > 1 &&
            h("span.hint", { title: each.layers.join("\n") }, `+${each.layers.length - 1}`),
          each.is_chosen && h("span.tag.hue-added", "chosen"),
        ),
      ),
      h("td.number", each.setting),
      h("td.number", duration(each.saved_ms / 1e3)),
      h("td.number.hue-accent", error(each.error), meter((each.error ?? most) / most)),
    );
  const head = h("tr", h("th", "Layer"), heading("In", 110), heading("Saves", 76), heading("Error", 110));
  return h("table.ranking", h("thead", head), h("tbody", layers.map(line)));
}
