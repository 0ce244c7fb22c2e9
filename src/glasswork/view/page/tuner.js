// What each tuning kept, and its searches: how the best time fell, and the tree of all that was tried.

import { chart } from "./chart.js";
import { get } from "./data.js";
import { clamp, h, svg } from "./dom.js";
import { count, duration } from "./format.js";
import { drawn, panel } from "./panel.js";
import { amended, link, place, replace } from "./route.js";
import { withTooltip } from "./tooltip.js";
import { outline } from "./tree.js";
import { FATES, fateTag, leader, speed, tuningResult } from "./tuning.js";
import { empty, item, legend, markCurrent, name, section, segments, shortName } from "./widgets.js";

const SLOWEST_DRAWN = 2.5; // times the start: far slower trials would flatten all the rest

export const tunerView = {
  name: "tuner",
  title: "Tuner",
  has: ({ trace }) => trace.searches + trace.tunings > 0,
  vacant: () =>
    empty(
      "Nothing was tuned",
      "To see the search for faster tactics, record one: ",
      h("code", "glasswork tune MODEL --trace FILE"),
    ),
  open,
};

async function open({ tracePath }) {
  const { searches: listed, tunings } = await get(`${tracePath}/searches`);
  const searches = listed.map((each, number) => ({ ...each, number }));
  const of = (tuning) => searches.filter((each) => each.tuning === tuning);
  const entries = []; // of the side bar
  const entry = (params, ...parts) => {
    entries.push({ params, element: item(link("tuner", params), ...parts) });
    return entries.at(-1).element;
  };
  const searchItem = (each) =>
    entry(
      { search: each.number },
      shortName(each.layer),
      fateTag(each),
      `${count(each.trials, "trial")} · ${speed(each.start, each.best)} on the bench`,
    );
  const tuningItems = (each, k) => [
    h("h3", tunings.length > 1 ? `Tuning ${k + 1}` : "This tuning"),
    entry({ tuning: k }, h("b", "The whole model"), speed(each.default_ms, each.tuned_ms)),
    of(k).map(searchItem),
  ];
  const isEarlier = of(null).every((each) => each.fate === "earlier");
  const side = h(
    "aside.side",
    tunings.map(tuningItems).reverse(),
    of(null).length > 0 && [h("h3", isEarlier ? "Earlier tunings" : "Searches"), of(null).map(searchItem)],
  );
  const main = panel(".page");
  let current = null;

  function show(params) {
    const tuning = place(params, "tuning", tunings.length, tunings.length - 1);
    const search = searches[place(params, "search", searches.length, tuning < 0 ? 0 : -1)];
    current = entries.find((x) => (search ? x.params.search === search.number : x.params.tuning === tuning));
    markCurrent(side, current.element);
    main.classList.toggle("scrolls", !search);
    main.show(async () =>
      search
        ? searchPage(search, (await get(`${tracePath}/search/${search.number}`)).trials, params)
        : tuningResult(tunings[tuning], of(tuning)),
    );
  }

  function jump(by) {
    const links = [...side.querySelectorAll("a")];
    replace(links[clamp(links.indexOf(current.element) + by, 0, links.length - 1)].hash);
  }

  return { element: [side, main], show, keys: { ArrowUp: () => jump(-1), ArrowDown: () => jump(1) } };
}

function searchPage(search, found, { only }) {
  const [start, effort] = [duration(search.start), count(search.trials, "trial")];
  const story =
    search.best === search.start
      ? `On the bench, nothing in ${effort} beat the start, at ${start}.`
      : `On the bench, from ${start} to ${duration(search.best)} in ${effort}: ${speed(search.start, search.best)} the speed.`;
  const trials = withFinalists(search, found);
  const isPathOnly = only === "best";
  const filter = segments([
    ["All", amended({ only: null }), !isPathOnly],
    ["Best path", amended({ only: "best" }), isPathOnly],
  ]);
  const key = legend([
    ...(search.fate === "kept" ? [["hue-added", "kept"]] : []),
    ["hue-best", "best on the bench"],
    ["hue-accent", "tried"],
    ["hue-faint", "pruned"],
    ["hue-removed", "failed"],
  ]);
  const shown = trials.filter((trial) => trial.on_best_path || trial.on_kept_path || !isPathOnly);
  const box = (title, hint, draw, tools) => section(title, hint, drawn("", draw), tools);
  return [
    h(
      ".headline",
      h(
        ".grows",
        h(".title", h("h1", name(search.layer)), fateTag(search)),
        h("p.hint", `${story} ${FATES[search.fate][1]}`),
      ),
    ),
    h(
      ".columns.short",
      box(
        "Best time against trials",
        "Each dot is a trial. Those at the very top are off the scale.",
        () => progressChart(trials),
        h(".keyed", key),
      ),
    ),
    h(
      ".columns",
      box(
        "Search tree",
        "Each row makes one more decision than the row that it hangs from",
        () => outline(shown, look),
        filter,
      ),
    ),
  ];
}

/** Gives the trials their speeds in the play-off, and marks the way to the one that was kept. */
function withFinalists(search, trials) {
  const byNumber = new Map(trials.map((trial) => [trial.number, { ...trial }]));
  for (const { trial, ratio } of search.finalists)
    if (byNumber.has(trial)) byNumber.get(trial).in_model = speed(1, ratio);
  const kept = search.fate === "kept" ? byNumber.get(leader(search).trial) : null;
  if (kept) kept.is_kept = true;
  for (let each = kept; each; each = byNumber.get(each.parent)) each.on_kept_path = true;
  return [...byNumber.values()];
}

function look({ seconds, is_kept, on_best_path, pruned }) {
  if (seconds === null) return "hue-removed";
  return is_kept ? "hue-added" : on_best_path ? "hue-best" : pruned ? "hue-faint" : "hue-accent";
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
