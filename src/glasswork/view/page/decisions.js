// What was decided for one step, as rows of chips that explain themselves under the pointer.

import { h } from "./dom.js";
import { plain } from "./format.js";
import { link } from "./route.js";
import { tacticParts } from "./tactic.js";
import { withTooltip } from "./tooltip.js";

const MEANINGS = new Map(
  Object.entries({
    vector: "The axis that lies across a vector register",
    lanes: "How many elements one vector holds",
    tile: "Copies of the loop's body along each axis, whose values stay in registers",
    order: "Of the loops over tiles, outermost first",
    split: "A long sum is taken in chunks of this size",
    pack: "The operands that are copied into the order in which they are read",
    prefetch: "Data are fetched ahead of their use",
    claim: "Each tile asks for the cache lines of its results before it computes them",
    stream: "The results go straight to main memory, past the caches",
    defer: "The work that follows the sum has a loop of its own",
    threads: "How many of a group's threads lie side by side along each axis",
    share: "The operands that the group copies to shared memory, a chunk at a time",
    image: "The packed weights that are kept as 2-D images",
    "task block": "The part of each axis that a thread takes at a time, or on a GPU a group of threads",
    "task order": "The order in which those parts are taken",
    inline: "Whether a value is computed inside its one user, and not stored",
    recompute: "Whether a cheap value is computed again by each user",
    group: "Whether a value is a temporary inside its users' kernel",
    layout: "The order of a stored value's axes in memory, outermost first",
    embed: "Whether a value is written straight into its padded buffer",
    weights: "The type in which the weights are kept",
    widen: "Whether a 16-bit weight stays so in memory",
    algorithm: "How a convolution is computed. Winograd's way needs fewer multiplications.",
    merge: "Whether products that read the same input are made one",
    band: "Whether these layers go a few rows at a time, to stay in the cache",
  }),
);
const MOST_NAMED = 6; // layers, in a tooltip

/** `choices` are those of the step's layers, and `matches` the rewrites in them: `{ rule, number }`. */
export function decisions(tactic, choices, matches) {
  const [tactics, others] = [true, false].map((is) => choices.filter((x) => (x.name === "tactic") === is));
  const origin = tactics.find(({ value }) => JSON.stringify(value) === JSON.stringify(tactic))?.origin;
  const alike = (items, key) => [...Map.groupBy(items, key).values()];
  return [
    row("Rewrites", alike(matches, (x) => x.rule).map(ruleChip)),
    row("Choices", alike(others, (x) => `${x.name} ${plain(x.value)}`).map(choiceChip)),
    row("Tactic", [
      ...(origin ? [h("span.tag", { title: "Where this tactic came from" }, origin)] : []),
      ...tacticParts(tactic).map(([label, value]) => chip(label, value)),
    ]),
  ];
}

function row(title, chips) {
  return chips.length > 0 && [h("h3", title), h(".chips", chips)];
}

function ruleChip(same) {
  return h("a.chip", { href: link("rewrites", { rewrite: same[0].number }) }, same[0].rule + tally(same));
}

function choiceChip(same) {
  const whose = same.slice(0, MOST_NAMED).map(({ layer, origin }) => `${layer}: ${origin}`);
  return chip(same[0].name, plain(same[0].value) + tally(same), whose);
}

function chip(label, value, notes = []) {
  const element = h("span.chip", h("span.hint", label), " ", value);
  return withTooltip(element, () => [MEANINGS.get(label) ?? label, ...notes]);
}

function tally(same) {
  return same.length > 1 ? ` ×${same.length}` : "";
}
