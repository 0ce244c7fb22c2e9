// Finds layers, rules and ops by any words of their names.

import { get } from "./data.js";
import { clamp, h } from "./dom.js";
import { count, duration } from "./format.js";
import { layerLink } from "./levels.js";
import { panel } from "./panel.js";
import { link } from "./route.js";
import { segmentName } from "./segments.js";
import { item, markCurrent, modal, name } from "./widgets.js";

const MOST_OF_A_KIND = 25;

export function showSearch(scope) {
  const entries = gather(scope);
  const results = panel(".results");
  const input = h("input", {
    placeholder: "Search layers, loops, rules and ops",
    "aria-label": "Search",
    oninput: list,
    onkeydown,
  });
  const dialog = modal(".search", "Search", input, results);
  results.addEventListener("click", (event) => event.target.closest("a") && dialog.close());
  list();

  function list() {
    return results.show(async () =>
      found(await entries, input.value.toLowerCase().split(/\s+/).filter(Boolean)),
    );
  }

  async function onkeydown(event) {
    if (!["ArrowDown", "ArrowUp", "Enter"].includes(event.key)) return;
    event.preventDefault();
    if (results.hasAttribute("aria-busy")) await list();
    const links = [...results.querySelectorAll("a")];
    const at = links.findIndex((each) => each.hasAttribute("aria-current"));
    if (event.key === "Enter") links[at]?.click();
    else markCurrent(results, links[clamp(at + (event.key === "ArrowDown" ? 1 : -1), 0, links.length - 1)]);
  }
}

/** By kind: `[words, title, note, href]`. A document that is at fault leaves only its own kind out. */
async function gather({ path, tracePath }) {
  const paths = [`${path}/rewrites`, `${path}/steps`, `${path}/nodes`, `${tracePath}/searches`];
  const documents = await Promise.all(paths.map((each) => get(each).catch(() => ({}))));
  const lists = Object.assign({}, ...documents);
  const { rewrites = [], steps = [], owners = [], by_layer = [], segments = [] } = lists;
  const { rows = [], nodes = [], searches = [] } = lists;
  const byRule = [...Map.groupBy(rewrites.keys(), (k) => rewrites[k].rule)];
  const totals = Map.groupBy(by_layer, (each) => steps[each.main].layers[0]);
  // A time belongs to a step, and so to all its layers together.
  const where = (layer, number) => {
    const { layers, row } = steps[number];
    if (rows[row].at_load) return "at load";
    if (!layers.includes(layer)) return `no code, read by step ${number}`;
    if (layer !== layers[0]) return `fused into step ${number}`;
    const seconds = totals.get(layer).reduce((sum, each) => sum + each.seconds, 0);
    const others = layers.length > 1 ? `, with ${layers.length - 1} fused` : "";
    return `${seconds ? duration(seconds) : rows[row].kind}${others}`;
  };
  return {
    "Loops and branches": segments
      .filter((each) => each.resumes_at)
      .toSorted((a, b) => b.trips - a.trips)
      .map((each) => [
        each.resumes_at,
        segmentName(each, steps),
        `${count(each.trips, "trip")}, ${duration(each.seconds)}`,
        link("kernels", { step: each.main }),
      ]),
    Rules: byRule.map(([rule, numbers]) => [
      rule,
      rule,
      count(numbers.length, "rewrite"),
      link("rewrites", { by: "pass", rewrite: numbers[0] }),
    ]),
    Layers: owners
      .toSorted((a, b) => a[1] - b[1])
      .map(([layer, step]) => [layer, layer, where(layer, step), layerLink(layer, step, steps)]),
    "Ops in the graph": nodes.map(([op, layer, graph, node]) => [
      `${op} ${layer}`,
      layer || op,
      op,
      link("graph", { graph, node }),
    ]),
    Searches: searches.map(({ layer, trials }, k) => [
      layer,
      layer,
      count(trials, "trial"),
      link("tuner", { search: k }),
    ]),
  };
}

function found(entries, words) {
  if (!words.length)
    return h(
      "p.hint",
      "Type part of a layer's name, a rule such as merge_reshapes, or an op such as contract.",
    );
  const groups = Object.entries(entries)
    .map(([kind, all]) => {
      const matches = all.filter(([text]) => words.every((word) => text.toLowerCase().includes(word)));
      const isExact = ([text]) => text.toLowerCase() === words.join(" ");
      const shown = matches
        .toSorted((a, b) => isExact(b) - isExact(a))
        .slice(0, MOST_OF_A_KIND)
        .map(([, title, note, href]) => item(href, name(title), note));
      const part = matches.length > shown.length ? `first ${shown.length} of ` : "";
      return shown.length ? [h("h3", `${kind} · ${part}${matches.length}`), ...shown] : [];
    })
    .flat();
  groups[1]?.setAttribute("aria-current", "true");
  return groups.length ? groups : h("p.hint", "Nothing in this model has all those words.");
}
