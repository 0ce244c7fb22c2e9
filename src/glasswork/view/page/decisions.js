// What was decided for one step, as rows of chips. A box beside them says why, for the one that is picked.

import { fill, h } from "./dom.js";
import { plain } from "./format.js";
import { link, remember } from "./route.js";
import { tacticParts } from "./tactic.js";
import { withTooltip } from "./tooltip.js";
import { iconButton, name } from "./widgets.js";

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
    dot: "Neighbouring terms that one instruction multiplies and adds at once",
    tactic: "How the kernel's loops are tiled, ordered, vectorised and shared among threads",
    rules: "Whether a rewrite rule may change a layer",
    precision: "The arithmetic in which a product is computed",
    sums: "The type in which a product in int8 is summed",
    peer: "Whether a copy goes straight from one GPU to another",
    inline: "Whether a value is computed inside its one user, and not stored",
    recompute: "Whether a cheap value is computed again by each user",
    group: "Whether a value is a temporary inside its users' kernel",
    layout: "The order of a stored value's axes in memory, outermost first",
    embed: "Whether a value is written straight into its padded buffer",
    weights: "The type in which the weights are kept",
    widen: "Whether a narrow weight stays so in memory",
    algorithm: "How a convolution is computed",
    winograd_on_codes: "Whether a convolution of integers goes by Winograd's algorithm",
    merge: "Whether products that read the same input are made one",
    band: "Whether these layers go a few rows at a time, to stay in the cache",
  }),
);
const COPIED_FOR = 1500; // milliseconds

/**
 * `choices` are those of the step's layers, and `matches` the rewrites in them: `{ rule, number }`. `picked`
 * is the label of the chip to explain. Returns the `rows` of chips, and the `box` with the reasons.
 */
export function decisions(step, tactic, choices, matches, picked) {
  const box = h("section.box.why", { "aria-label": "Why", "aria-live": "polite" });
  const chips = new Map(); // by label: the element, and the choices that it stands for

  function choiceChip(same) {
    const [title, value] = words(same[0]);
    const label = `${same[0].offered ? "" : "fixed "}${title} ${value}`.trim();
    const onclick = () => {
      remember({ choice: label });
      explain(label);
    };
    const look = same[0].offered ? null : "fixed";
    const element = h("button.chip.choice", { class: look, onclick }, h("span.hint", title), " ", value);
    element.append(tally(same));
    chips.set(label, { element, same });
    return element;
  }

  function explain(label) {
    for (const [each, { element }] of chips) element.setAttribute("aria-pressed", each === label);
    fill(box, reasons(chips.get(label).same, step));
  }

  const alike = (items, key) => [...Map.groupBy(items, key).values()];
  const choiceChips = (items) => alike(items, (x) => words(x).join(" ")).map(choiceChip);
  const others = choices.filter((x) => x.name !== "tactic");
  const spelled = JSON.stringify(tactic);
  const own = choices.filter((x) => x.name === "tactic" && JSON.stringify(x.value) === spelled);
  const rows = [
    row("Rewrites", alike(matches, (x) => x.rule).map(ruleChip)),
    row("Choices", choiceChips(others.filter((x) => x.offered))),
    row("Not on offer", choiceChips(others.filter((x) => !x.offered))),
    row("Tactic", [...choiceChips(own), ...tacticParts(tactic).map(partChip)]),
  ];
  if (chips.size === 0) return { rows, box: null };
  explain(chips.has(picked) ? picked : chips.keys().next().value);
  return { rows, box };
}

/** A chip's title and value. Rules share one chip, as do layouts, and a tactic's parts have their own. */
function words(choice) {
  if (choice.name === "tactic") return ["tactic", choice.origin];
  const hasWord = choice.value !== null && choice.name !== "layout";
  return [choice.is_rule ? "rules" : choice.name, hasWord ? plain(choice.value) : ""];
}

function reasons(same, step) {
  const [title, value] = words(same[0]);
  const meaning = MEANINGS.get(title);
  // In the box, the arrows scroll it, and do not go to another step.
  const onkeydown = (event) => event.key.startsWith("Arrow") && event.stopPropagation();
  const entries = [...Map.groupBy(same, (x) => x.reason)].map(([reason, choices]) =>
    h(
      ".reason",
      paragraphs(reason, title),
      choices.map((choice) => whose(choice, step)),
    ),
  );
  return [
    h("header", h("h2", `${title} ${value}`), h("p.hint", { title: meaning }, meaning)),
    h(".reasons", { tabindex: 0, onkeydown }, entries, title === "tactic" && glossary(same[0].value)),
  ];
}

/** A tactic's reason has a sentence for each of its parts. A figure stays on one line with its unit. */
function paragraphs(reason, title) {
  const text = reason.replace(/(?<=\d) us\b/g, " µs").replace(/(?<=\d) (?=([µm]?s|[KM]iB|GHz)\b)/g, "\u00a0");
  return (title === "tactic" ? text.split(/(?<=\.) (?=[A-Z])/) : [text]).map((each) => h("p", each));
}

/** Where a choice was made, and a line to copy for each other value. */
function whose(choice, { module }) {
  const layer = name(choice.layer.slice(module.length).replace(/^[./]/, "") || choice.layer);
  layer.title = choice.layer;
  const layout = choice.name === "layout" && choice.value && plain(choice.value);
  const detail = choice.is_rule ? choice.name : layout;
  const origin = !["default", "fixed"].includes(choice.origin) && h("span.tag.hue-accent", choice.origin);
  return [
    h(".whose", layer, detail && h("span.tag", detail), origin),
    choice.alternatives.map((value, k) => alternative(choice, value, choice.force[k])),
  ];
}

/** An alternative in few words. Of a tactic, only the parts that are new. */
function difference(choice, value) {
  if (choice.name !== "tactic") return plain(value);
  const [old, parts] = [choice.value, value].map((x) => tacticParts(x).map((part) => part.join(" ").trim()));
  return parts.filter((part) => !old.includes(part)).join(", ") || parts.join(", ") || "plain loops";
}

function alternative(choice, value, flag) {
  const text = difference(choice, value);
  const line = h("code.flag", { title: flag }, h("bdi", flag));
  const said = h("span.hint", { role: "status" });
  async function copy() {
    getSelection().selectAllChildren(line); // Where the clipboard is refused, Ctrl-C still works.
    const isCopied = await navigator.clipboard?.writeText(flag).then(
      () => true,
      () => false,
    );
    fill(said, isCopied ? "Copied" : "Selected");
    setTimeout(() => fill(said), COPIED_FOR);
  }
  return h(
    ".alternative",
    { class: choice.name === "tactic" ? "long" : null },
    h("span.instead", { title: text }, text),
    line,
    said,
    iconButton("copy", `Copy the flag that forces ${text}`, copy),
  );
}

/** What each part of a tactic means, for those who have no pointer to ask with. */
function glossary(tactic) {
  const { stages = [], ...tasks } = tactic ?? {};
  const labels = new Set([...stages.flatMap(Object.keys), ...Object.keys(tasks).map((x) => `task ${x}`)]);
  return h(
    "dl.facts",
    [...labels].map((label) => [h("dt", label), h("dd", MEANINGS.get(label))]),
  );
}

function row(title, chips) {
  return chips.length > 0 && [h("h3", title), h(".chips", chips)];
}

function ruleChip(same) {
  return h("a.chip", { href: link("rewrites", { rewrite: same[0].number }) }, same[0].rule + tally(same));
}

function partChip([label, value]) {
  const element = h("span.chip", h("span.hint", label), " ", value);
  return withTooltip(element, () => [MEANINGS.get(label) ?? label]);
}

function tally(same) {
  return same.length > 1 ? ` ×${same.length}` : "";
}
