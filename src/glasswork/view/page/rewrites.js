// Steps through the rewrites: what each did to the graph, and the rule that did it.

import { diff, passage } from "./code.js";
import { get } from "./data.js";
import { clamp, fill, h } from "./dom.js";
import { count, duration, shortPath } from "./format.js";
import { graph } from "./graph.js";
import { groupsOf, matchList, passOf } from "./matches.js";
import { panel } from "./panel.js";
import { amended, link, place, replace } from "./route.js";
import { empty, iconButton, name, section, segments } from "./widgets.js";

const GROUPINGS = { kernel: "By kernel", pass: "By pass", order: "In order" };
const SIDES = { change: "Change", before: "Before", after: "After" };
const CHANGES = [
  ["hue-removed", "removed"],
  ["hue-added", "added"],
];

export const rewritesView = {
  name: "rewrites",
  title: "Rewrites",
  has: ({ compile }) => compile?.rewrites > 0,
  vacant: () => empty("No rewrites", "No rule found anything to simplify in this graph."),
  open,
};

async function open({ path, compile }) {
  const [list, plan] = await Promise.all([get(`${path}/rewrites`), get(`${path}/steps`)]);
  const [head, grouping, side, sides] = [h(".headline"), h(".sticky"), h(".list"), h("")];
  const [canvas, text, source] = [panel(), panel(), panel()];
  const main = h(
    ".page",
    head,
    h(
      ".columns.rewrite",
      section("Graph", "The neighbourhood of the change", canvas, sides),
      h(
        ".stack",
        section("Diff", "The same nodes as text", text),
        section("Rule", "The compiler's own code that did this", source),
      ),
    ),
  );
  let now = {};

  function show(params) {
    const by = Object.hasOwn(GROUPINGS, params.by) ? params.by : compile.has_plan ? "kernel" : "pass";
    const groups = by === now.by ? now.groups : groupsOf(list, plan, by);
    const number = place(params, "rewrite", list.rewrites.length, groups[0].numbers[0]);
    const group = groups.find((each) => each.numbers.includes(number));
    const shown = Object.hasOwn(SIDES, params.side) ? params.side : "change";
    if (group !== now.group) fill(side, matchList(list, groups, by, group));
    now = { by, groups, number, group, shown };
    side.firstChild.mark(number);
    fill(
      grouping,
      options(GROUPINGS, by, (key) => amended({ by: key, rewrite: number })),
    );
    fill(
      sides,
      options(SIDES, shown, (key) => amended({ side: key })),
    );
    fill(head, headline(list.rewrites[number], now, step));
    for (const key of Object.keys(SIDES)) canvas.classList.toggle(`only-${key}`, key === shown);
    const change = () => get(`${path}/rewrite/${number}`);
    canvas.show(async () => changeGraph(await change()), number);
    text.show(async () => diff((await change()).diff), number);
    source.show(
      () => ruleSource(list, number),
      `${passOf(list, number)?.name} ${list.rewrites[number].rule}`,
    );
    // The next one is made while this one is read. If that fails, it says so when it is shown.
    get(`${path}/rewrite/${neighbour(ordered(), number, 1)}`).catch(() => {});
  }

  const neighbour = (items, current, by) => items[clamp(items.indexOf(current) + by, 0, items.length - 1)];
  const ordered = () => now.groups.flatMap((group) => group.numbers);
  const step = (by) => replace(amended({ rewrite: neighbour(ordered(), now.number, by) }));
  const jump = (by) => replace(amended({ rewrite: neighbour(now.groups, now.group, by).numbers[0] }));
  const keys = {
    ArrowLeft: () => step(-1),
    ArrowRight: () => step(1),
    ArrowUp: () => jump(-1),
    ArrowDown: () => jump(1),
    b: () => replace(amended({ side: { change: "before", before: "after" }[now.shown] })),
  };
  return { element: [h("aside.side", grouping, side), main], show, keys };
}

function options(labels, current, href) {
  return segments(Object.entries(labels).map(([key, label]) => [label, href(key), key === current]));
}

function headline({ rule, layer, seconds, step: owner }, { groups, group, number }, step) {
  const where =
    owner === null ? name(layer) : h("a", { href: link("kernels", { step: owner }) }, name(layer));
  const matches = count(group.numbers.length, "match", "matches");
  return [
    h(
      ".grows",
      h("h1.rule", rule),
      h(
        ".title.hint",
        h("span", `took ${duration(seconds)} ${layer ? "in layer" : "on the whole graph"}`),
        where,
      ),
    ),
    h("span.hint", `${group.numbers.indexOf(number) + 1} of ${matches}`),
    iconButton("left", "Previous rewrite (←)", () => step(-1), number === groups[0].numbers[0]),
    iconButton("right", "Next rewrite (→)", () => step(1), number === groups.at(-1).numbers.at(-1)),
  ];
}

function changeGraph({ drawing, focus, undrawn }) {
  if (!drawing.cards.length)
    return empty("Nothing to draw", "This rewrite changed a node that no output needs.");
  const element = graph(drawing, { focus, keys: CHANGES });
  if (undrawn) element.append(h("p.trail", `${count(undrawn, "more node")} changed. They are in the diff.`));
  return element;
}

function ruleSource(list, number) {
  const [pass, { file, line, lines }] = [passOf(list, number), list.rules[list.rewrites[number].rule]];
  return [
    pass?.summary && h("p.place", h("b", `Pass: ${pass.name}. `), pass.summary),
    h("p.hint.place", { title: file }, `${shortPath(file)}:${line}`),
    passage(lines, line),
  ];
}
