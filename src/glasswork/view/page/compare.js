// Two traces side by side: what was set or chosen differently, and the kernels that changed with it.

import { splitDiff } from "./code.js";
import { get } from "./data.js";
import { clamp, h } from "./dom.js";
import { count, duration } from "./format.js";
import { drawn, panel } from "./panel.js";
import { amended, go, link, place, replace } from "./route.js";
import { empty, item, markCurrent, name, section, segments, shortName, tile } from "./widgets.js";

const LEVELS = { stages: "Stages", tactic: "Tactic", loops: "Loops", source: "Source" };
const HUES = { added: "hue-added", removed: "hue-removed" };
const MOST_PARTS = 8; // of one choice, in the table

export const compareView = {
  name: "compare",
  title: "Compare",
  isAboutBoth: true,
  has: ({ traces }) => traces.length > 1,
  open,
};

async function open({ traces }) {
  const { verdict, notes, pairs } = await get("comparison/summary");
  const listed = pairs.flatMap((pair) => pair.kernels.map((change) => Object.assign(change, { pair })));
  const changes = bySize(listed);
  const names = traces.map((trace) => trace.name);
  const href = (change) => link("compare", { change: changes.indexOf(change) });
  const note = (change) => `${change.kind} · ${count(change.count, "place")}`;
  const top = item(link("compare"), h("b", "Summary"), "");
  const items = changes.map((change) =>
    item(href(change), shortName(change.layers[0]), shift(change.sides), note(change)),
  );
  const group = (title, atLoad) => {
    const members = items.filter((_, k) => changes[k].at_load === atLoad);
    return members.length > 0 && [h("h3", title), members];
  };
  const groups = [group("In every run", false), group("Once, at load", true)];
  const side = h("aside.side", h("h3", "A against B"), top, groups);
  const result = () => [
    h("h1", verdict[0].toUpperCase() + verdict.slice(1)),
    notes.map((own, k) => own.map((text) => h("p.caution", `${"AB"[k]}: ${text}`))),
    pairs.map((pair) => summary(pair, names, pairs.length > 1, href)),
  ];
  const main = panel(".page.scrolls");
  let number = -1;

  function show(params) {
    number = place(params, "change", changes.length, -1);
    markCurrent(side, items[number] ?? top);
    main.classList.toggle("scrolls", number < 0);
    main.show(() =>
      number < 0 ? result() : details(changes[number], listed.indexOf(changes[number]), names, params),
    );
  }

  const jump = (by) =>
    replace(amended({ change: number + by < 0 ? null : clamp(number + by, 0, changes.length - 1) }));
  return { element: [side, main], show, keys: { ArrowUp: () => jump(-1), ArrowDown: () => jump(1) } };
}

function growth([a, b]) {
  return (b.seconds ?? 0) - (a.seconds ?? 0);
}

function bySize(changes) {
  const size = (change) => Math.abs(growth(change.sides));
  return changes.toSorted((x, y) => x.at_load - y.at_load || size(y) - size(x));
}

function shift(sides) {
  const more = growth(sides);
  return more ? `${more < 0 ? "−" : "+"}${duration(Math.abs(more))}` : "";
}

function summary(pair, names, isOneOfMany, href) {
  const side = (each, k) =>
    tile(
      `${"AB"[k]}: ${names[k]}`,
      duration(each?.seconds),
      each ? (each.error ? "did not compile" : count(each.steps, "step")) : "not in this trace",
    );
  const [a, b] = pair.sides.map((each) => each?.seconds);
  const part = (title, hint, heads, rows) =>
    rows.length > 0 && section(title, hint, h("table", h("tr", heads), rows));
  const heads = (...titles) => titles.map((title, k) => h(k ? "th.narrow" : "th", title));
  const cells = (texts) =>
    h(
      "tr",
      texts.map((text) => h("td", text)),
    );
  const layers = (change) =>
    h(
      "td",
      { title: change.layers.join("\n") },
      h(
        ".title",
        name(change.layers[0]),
        change.layers.length > 1 && h("span.hint", `+${change.layers.length - 1} more`),
      ),
    );
  const choice = (each) => {
    const parts = each.parts.map((text) => h("span.chip", text.replace(" -> ", " → ")));
    const rest =
      parts.length > MOST_PARTS &&
      h("span.hint", { title: each.parts.join("\n") }, `+${parts.length - MOST_PARTS} more`);
    return h(
      "tr",
      layers(each),
      h("td", each.name),
      h("td.number", each.count),
      h("td", h(".chips.all", parts.slice(0, MOST_PARTS), rest)),
    );
  };
  const kernel = (each) =>
    h(
      "tr.link",
      { onclick: () => go(href(each)) },
      layers(each),
      h("td", h("a.tag", { href: href(each), class: HUES[each.kind] }, each.kind)),
      [each.count, ...each.sides.map((x) => duration(x.seconds)), shift(each.sides)].map((text) =>
        h("td.number", text),
      ),
    );
  const { changed, added, removed, choices } = pair.counts;
  const hasFailed = pair.sides.some((each) => each?.error);
  const [atLoad, running] = [true, false].map((is) => bySize(pair.kernels).filter((x) => x.at_load === is));
  const figures = ["Places", "Time in A", "Time in B", "B − A"].map((title) => h("th.number.slim", title));
  return [
    isOneOfMany && h("h2", name(pair.name)),
    h(
      ".tiles",
      pair.sides.map(side),
      tile("Time of B over A", a && b ? `${(b / a).toFixed(2)}×` : "–", "not timed in turns"),
      hasFailed
        ? tile("Kernels", "–", "none to compare")
        : tile("Kernels", `${changed} changed`, `${added} added, ${removed} removed`),
      tile("Choices", `${choices} changed`, hasFailed && "of those that both had made"),
    ),
    pair.sides.map(
      (each, k) =>
        each?.error && h(".failure.crash", h("strong", `${"AB"[k]} did not compile`), h("pre", each.error)),
    ),
    !pair.differs &&
      !hasFailed &&
      h("p.hint", "Both made the same choices, and compiled to the same kernels."),
    pair.rewired && h("p.caution", "The kernels are the same, but their order or their buffers are not."),
    part("Settings", "What was asked for differently", heads("Setting", "A", "B"), pair.settings.map(cells)),
    part(
      "Choices",
      "What the compiler decided differently",
      [
        h("th.third", "Layers"),
        h("th.slim", "Choice"),
        h("th.number.slim", "Places"),
        h("th", "From A to B"),
      ],
      pair.choices.map(choice),
    ),
    part(
      "Kernels",
      "The greatest change in time first. One that several layers repeat is listed once.",
      [heads("Layers", "Change"), figures],
      running.map(kernel),
    ),
    atLoad.length > 0 &&
      h(
        "p",
        h(
          "a",
          { href: href(atLoad[0]) },
          `Weights are prepared differently in ${count(atLoad.length, "way")}`,
        ),
        ", once, at load.",
      ),
    part("Rules", "How often each fired", heads("Rule", "A", "B"), pair.rules.map(cells)),
  ];
}

async function details(change, number, names, params) {
  const code = await get(`comparison/change/${number}`);
  const level = Object.hasOwn(LEVELS, params.level)
    ? params.level
    : (Object.keys(LEVELS).find((key) => code[key].length) ?? "stages");
  const side = ({ steps, seconds }, k) => {
    const href = (step) =>
      link("kernels", { trace: k, compile: change.pair.sides[k].compile, step: step.number });
    const links = steps.map((step) => h("a.chip", { href: href(step) }, name(step.layer, 30)));
    return h(
      "",
      h(".title", h("b", `${"AB"[k]}: ${names[k]}`), seconds && h("span.hint", duration(seconds))),
      h(".chips", links.length ? links : h("span.hint", "No such kernel")),
    );
  };
  const body = drawn("", () =>
    code[level].length ? splitDiff(code[level]) : empty("The same on both sides"),
  );
  const levels = segments(
    Object.entries(LEVELS).map(([key, label]) => [label, amended({ level: key }), key === level]),
  );
  return [
    h(
      ".headline",
      h(
        ".grows",
        h(
          ".title",
          h("h1", name(change.layers[0])),
          h("span.tag", { class: HUES[change.kind] }, change.kind),
        ),
        h("p.hint", `In ${count(change.count, "place")}: ${change.layers.join(", ")}`),
      ),
    ),
    h(
      ".columns",
      section(
        "Side by side",
        "Only the lines that differ, and those beside them",
        [h(".sides", change.sides.map(side)), body],
        levels,
      ),
    ),
  ];
}
