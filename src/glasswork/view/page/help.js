// The keys, and the few words that the page relies on.

import { h } from "./dom.js";
import { facts, modal } from "./widgets.js";

const KEYS = [
  ["/", "Search layers, loops, rules and ops"],
  ["1 … 8", "Go to a view"],
  ["↑ ↓", "Previous or next in the side bar"],
  ["← →", "Step through rewrites, or a kernel's steps"],
  ["Tab Enter", "Pick a kernel's choice, to see why"],
  ["b", "A rewrite's change, before and after"],
  ["PgUp PgDn", "Scroll the view"],
  ["w s", "Zoom the timeline"],
  ["a d", "Pan the timeline"],
  ["Ctrl", "With the wheel, zoom a graph"],
  ["t", "Light or dark"],
  ["?", "This help"],
];

const WORDS = [
  ["Layer", "A part of your model, under the name that it has there."],
  ["Graph", "The model as a few kinds of operation on whole tensors."],
  ["Pass", "One trip through the whole graph, with a set of rules."],
  ["Rewrite", "One use of a rule, which swaps a piece of the graph for a simpler one."],
  ["Kernel", "A piece of native code. It may compute several layers at once, and equal layers share one."],
  ["Stage", "One formula inside a kernel."],
  ["Tactic", "How a kernel's loops are tiled, ordered, vectorised and shared among threads."],
  [
    "Choice",
    "Anything that the compiler decided and could have decided otherwise, such as to fuse two layers.",
  ],
  ["Contraction", "A sum of products: a matrix product, a convolution or attention."],
  ["Plan", "The steps of one run. Each step calls a kernel."],
  ["Segment", "A stretch of a model between branches and loops. A loop's body runs once on each trip."],
  [
    "Ceiling",
    "The most arithmetic, or traffic to main memory, that the machine was seen to do. Products of integers have their own. Data in a cache can move faster.",
  ],
];

export function showHelp() {
  const caps = (keys) => keys.split(" ").map((key) => (key === "…" ? " … " : h("kbd", key)));
  modal(
    ".help",
    "Help",
    h("", h("h2", "Keys"), facts(KEYS.map(([keys, what]) => [caps(keys), what]))),
    h("", h("h2", "Words"), facts(WORDS)),
  );
}
