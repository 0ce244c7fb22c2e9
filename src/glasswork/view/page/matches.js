// The side bar of the rewrites: kernels and their passes, or passes and their rules.

import { textOf } from "./code.js";
import { h } from "./dom.js";
import { count, duration, shortPath } from "./format.js";
import { link } from "./route.js";
import { item, markCurrent, shortName } from "./widgets.js";

/** Groups of `{ title, numbers }`: by "kernel", by "pass" and rule, or in "order". The last two have a `pass`. */
export function groupsOf({ passes, rewrites }, { steps, rows }, by) {
  const all = [...rewrites.keys()];
  if (by === "kernel") {
    const first = (k) => rows[steps[rewrites[k].step]?.row]?.steps[0] ?? steps.length;
    return [...Map.groupBy(all, first)]
      .sort(([a], [b]) => a - b)
      .map(([step, numbers]) => ({ title: steps[step]?.layers[0] ?? "Other rewrites", numbers }));
  }
  return passes.flatMap((pass) => {
    const groups = Map.groupBy(all.slice(...pass.span), (k) =>
      by === "pass" ? rewrites[k].rule : "All rewrites",
    );
    return [...groups].map(([title, numbers]) => ({ pass, title, numbers }));
  });
}

export function passOf({ passes }, number) {
  return passes.find(({ span }) => span[0] <= number && number < span[1]);
}

/** Only the `current` group is open. The result has a method `mark(number)`. */
export function matchList(list, groups, by, current) {
  const href = (number) => link("rewrites", { by, rewrite: number });
  const match = (k) => {
    const { rule, layer } = list.rewrites[k];
    return by === "pass"
      ? item(href(k), shortName(layer), `#${k + 1}`)
      : item(href(k), h("span.mono", rule), `#${k + 1}`, shortName(layer));
  };
  const matches = new Map(current.numbers.map((k) => [k, match(k)]));
  const contents = [...Map.groupBy(current.numbers, (k) => passOf(list, k))].map(([pass, numbers]) => [
    by === "kernel" && pass && heading(pass, count(numbers.length, "rewrite")),
    numbers.map((k) => matches.get(k)),
  ]);
  const group = (each) => [
    h(
      ".group",
      { class: each === current && "open" },
      item(href(each.numbers[0]), shortName(each.title), each.numbers.length),
    ),
    each === current && h(".matches", contents),
  ];
  const wholePass = (pass) => [
    heading(pass, `${count(pass.span[1] - pass.span[0], "rewrite")}, ${duration(pass.seconds)}`),
    groups.filter((each) => each.pass === pass).map(group),
  ];
  const element = h("", by === "kernel" ? groups.map(group) : list.passes.map(wholePass));
  element.mark = (number) => markCurrent(element, matches.get(number));
  return element;
}

function heading({ name, summary, called_at: { file, line, lines } }, figures) {
  return h(
    ".pass",
    h(".top", h("h2", { title: summary }, `Pass: ${name}`), h("span.hint", figures)),
    h(".hint", { title: textOf(lines) }, `called at ${shortPath(file)}:${line}`),
  );
}
