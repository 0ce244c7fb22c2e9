// The tuner's searches: how the best time fell, and the tree of all that was tried.

import { chart } from "./chart.js";
import { get } from "./data.js";
import { clamp, fill, h, svg } from "./dom.js";
import { count, duration } from "./format.js";
import { panel } from "./panel.js";
import { amended, link, place, replace } from "./route.js";
import { withTooltip } from "./tooltip.js";
import { outline } from "./tree.js";
import { empty, item, legend, markCurrent, name, section, segments, shortName } from "./widgets.js";

const SLOWEST_DRAWN = 2.5; // times the start: far slower trials would flatten all the rest

export const tunerView = {
  name: "tuner",
  title: "Tuner",
  has: ({ trace }) => trace.searches > 0,
  vacant: () =>
    empty(
      "Nothing was tuned",
      "To see the search for faster tactics, record one: ",
      h("code", "glasswork tune MODEL --trace FILE"),
    ),
  open,
};

async function open({ tracePath }) {
  const { searches } = await get(`${tracePath}/searches`);
  const gain = ({ start, best }) => (start && best ? `${(start / best).toFixed(2)}×` : "–");
  const items = searches.map((each, k) =>
    item(
      link("tuner", { search: k }),
      shortName(each.layer),
      gain(each),
      `${count(each.trials, "trial")} · best ${duration(each.best)}`,
    ),
  );
  const [head, filter, progress, tree] = [h(".headline"), h(""), panel(), panel()];
  const key = legend([
    ["hue-added", "best path"],
    ["hue-accent", "tried"],
    ["hue-faint", "pruned"],
    ["hue-removed", "failed"],
  ]);
  const side = h("aside.side", h("h3", "Searches"), items);
  const main = h(
    ".page",
    head,
    h(
      ".columns.short",
      section(
        "Best time against trials",
        "Each dot is a trial. Those at the very top are off the scale.",
        progress,
        h(".keyed", key),
      ),
    ),
    h(
      ".columns",
      section(
        "Search tree",
        "Each row makes one more decision than the row that it hangs from",
        tree,
        filter,
      ),
    ),
  );
  let number = 0;

  function show(params) {
    number = place(params.search, searches.length);
    const [search, isPathOnly] = [searches[number], params.only === "best"];
    const trials = async () => (await get(`${tracePath}/search/${number}`)).trials;
    const [start, effort] = [duration(search.start), count(search.trials, "trial")];
    const story =
      search.best === search.start
        ? `Nothing in ${effort} beat the start, at ${start}`
        : `From ${start} to ${duration(search.best)} in ${effort}: ${gain(search)} the speed`;
    markCurrent(side, items[number]);
    fill(head, h(".grows", h("h1", name(search.layer)), h("p.hint", story)));
    fill(
      filter,
      segments([
        ["All", amended({ only: null }), !isPathOnly],
        ["Best path", amended({ only: "best" }), isPathOnly],
      ]),
    );
    progress.show(async () => progressChart(await trials()), number);
    tree.show(async () =>
      outline(
        (await trials()).filter((trial) => trial.on_best_path || !isPathOnly),
        look,
      ),
    );
  }

  const jump = (by) => replace(amended({ search: clamp(number + by, 0, searches.length - 1) }));
  return { element: [side, main], show, keys: { ArrowUp: () => jump(-1), ArrowDown: () => jump(1) } };
}

function look({ seconds, on_best_path, pruned }) {
  return seconds === null ? "hue-removed" : on_best_path ? "hue-added" : pruned ? "hue-faint" : "hue-accent";
}

function progressChart(unordered) {
  const trials = unordered.toSorted((a, b) => a.number - b.number);
  const timed = trials.filter((trial) => trial.seconds !== null);
  if (!timed.length) return empty("No times", "Every trial failed.");
  let best = Infinity;
  const gains = timed.filter((trial) => trial.seconds < best && (best = trial.seconds));
  const slowest = timed.reduce((most, trial) => Math.max(most, trial.seconds), 0);
  const up = {
    low: best * 0.9,
    high: Math.min(slowest * 1.05, timed[0].seconds * SLOWEST_DRAWN),
    label: duration,
  };
  const across = {
    low: 0,
    high: Math.max(1, trials.length - 1),
    label: (k) => (Number.isInteger(k) ? k : ""),
    title: "Trial",
  };
  return chart(across, up, (x, y) => {
    const steps = gains.map((trial) => `H${x(trial.number)}V${y(trial.seconds)}`).join("");
    const dot = (trial) => {
      const at = { cx: x(trial.number), cy: y(Math.min(trial.seconds ?? Infinity, up.high)), r: 3.5 };
      const describe = () => [
        trial.decision,
        `Trial ${trial.number}: ${trial.seconds === null ? "failed" : duration(trial.seconds)}`,
      ];
      return withTooltip(svg("circle.dot", { class: look(trial), ...at }), describe);
    };
    return [
      svg("path.best", { d: `M${x(gains[0].number)} ${y(gains[0].seconds)}${steps}H${x(across.high)}` }),
      trials.map(dot),
    ];
  });
}
