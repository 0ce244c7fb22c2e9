// A search tree as an outline, a trial to a row, which stays readable at thousands of trials.

import { h, svg } from "./dom.js";
import { duration } from "./format.js";
import { meter } from "./widgets.js";

const [ROW, INDENT, LEFT] = [24, 16, 20]; // pixels; the row's height is also in tree.css

/** `trials` has each one before its descendants. `look` gives a trial's colour. */
export function outline(trials, look) {
  const rows = new Map(trials.map((trial, row) => [trial.number, row]));
  const at = ({ depth, number }) => [LEFT + depth * INDENT, (rows.get(number) + 0.5) * ROW];
  const branch = (trial) => {
    const [[x0, y0], [x1, y1]] = [at(trials[rows.get(trial.parent)]), at(trial)];
    return svg("path.branch", {
      class: trial.on_best_path && "best",
      d: `M${x0} ${y0}V${y1 - 6}q0 6 6 6H${x1}`,
    });
  };
  const knot = (trial) =>
    svg("circle.knot", { class: look(trial), cx: at(trial)[0], cy: at(trial)[1], r: 4 });
  const start = trials[0]?.seconds;
  const row = (trial) =>
    h(
      ".trial",
      { class: [look(trial), trial.on_best_path ? "best" : trial.pruned ? "pruned" : ""].join(" ") },
      h(
        "span.decision",
        { style: { paddingLeft: `${at(trial)[0] + 12}px` }, title: trial.decision },
        trial.decision,
      ),
      h(
        "span.hint",
        trial.in_model ? `${trial.in_model} in the model${trial.is_kept ? ", kept" : ""}` : trial.pruned,
      ),
      h("span.number", trial.number),
      h("span.number", trial.visits),
      h("span.number", duration(trial.best)),
      h("span.number", trial.seconds === null ? "failed" : duration(trial.seconds)),
      start && trial.seconds ? meter(trial.seconds / start / 2) : h("span"),
    );
  const titles = ["Trial", "Visits", "Best below", "Time"].map((title) => h("span.number", title));
  const branches = trials
    .filter((trial) => rows.has(trial.parent))
    .reverse()
    .map(branch);
  return [
    h(".trial.titles", h("span.decision", "Decision"), h("span", "Outcome"), titles, h("span")),
    h(".outline", trials.map(row), svg("svg", { height: trials.length * ROW }, branches, trials.map(knot))),
  ];
}
