// The side bar of the rewrites: each pass, its groups, and the matches of the group that is open.

import { h } from "./dom.js";
import { count, duration } from "./format.js";
import { link } from "./route.js";
import { item, markCurrent, shortName } from "./widgets.js";

/** Groups of `{ pass, title, numbers }`, by "kernel", by "rule", or in "order". */
export function groupsOf({ passes, rewrites }, { steps, rows }, by) {
  const keys = { kernel: (x) => steps[x.step]?.row, rule: (x) => x.rule, order: () => "All rewrites" };
  const title = (key) =>
    by !== "kernel" ? key : key === undefined ? "The graph as a whole" : steps[rows[key].steps[0]].layers[0];
  return passes.flatMap((pass) => {
    const numbers = [...rewrites.keys()].slice(...pass.span);
    const groups = Map.groupBy(numbers, (k) => keys[by](rewrites[k]));
    return [...groups].map(([key, members]) => ({ pass, title: title(key), numbers: members }));
  });
}

/** The result has a method `mark(number)`. */
export function matchList({ passes, rewrites }, groups, by, current) {
  const href = (number) => link("rewrites", { by, rewrite: number });
  const match = (k) => {
    const { rule, layer } = rewrites[k];
    return by === "rule"
      ? item(href(k), shortName(layer), `#${k + 1}`)
      : item(href(k), h("span.mono", rule), `#${k + 1}`, shortName(layer));
  };
  const matches = new Map(current.numbers.map((k) => [k, match(k)]));
  const group = (each) => [
    h(
      ".group",
      { class: each === current && "open" },
      item(href(each.numbers[0]), shortName(each.title), each.numbers.length),
    ),
    each === current && h(".matches", [...matches.values()]),
  ];
  const element = h(
    "",
    passes.map((pass) => [heading(pass), groups.filter((each) => each.pass === pass).map(group)]),
  );
  element.mark = (number) => markCurrent(element, matches.get(number));
  return element;
}

function heading({ name: title, span, seconds, called_at: { file, line, lines } }) {
  const code = lines
    .flat()
    .filter((_, k) => k % 2)
    .join("");
  return h(
    ".pass",
    h(
      ".top",
      h("h2", `Pass: ${title}`),
      h("span.hint", `${count(span[1] - span[0], "rewrite")}, ${duration(seconds)}`),
    ),
    h(".hint", { title: code }, `called at ${shortPath(file)}:${line}`),
  );
}

export function shortPath(file) {
  return file.split("/").slice(-2).join("/");
}
