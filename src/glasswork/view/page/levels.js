// A kernel's layers, stages, loops, source and assembly. A click on any lights what belongs to it in all.

import { listing, textOf } from "./code.js";
import { get } from "./data.js";
import { fill, h } from "./dom.js";
import { drawn } from "./panel.js";
import { remember } from "./route.js";
import { iconButton, name, section } from "./widgets.js";

const LEVELS = {
  stages: ["Stages", "What is computed. Click any line to follow it."],
  loops: ["Loops", "The stages, arranged as the tactic says"],
  source: ["Source", "The loops as"],
  assembly: ["Assembly", "What LLVM made of the source"],
};
const LANGUAGES = { llvm: "LLVM IR", opencl: "OpenCL C", cuda: "CUDA C" };
const NAMES = Object.keys(LEVELS);

/**
 * In the address, `line` is what was picked, as "loops-12" or "layer-0", and `only` a level that fills the
 * page. `userLines` has, by layer, the code that made it.
 */
export function levels(path, { kernel, language }, step, { line: picked, only }, userLines) {
  const loaded = NAMES.map(() => null); // each level's lines, origins and listing, once it has come
  const userLine = h(".user-line");
  const chips = step.layers.map((layer, k) =>
    h("button.chip", { onclick: () => pick(`layer-${k}`) }, shortLayer(layer, step)),
  );

  function pick(what) {
    picked = what === picked ? null : what;
    remember({ line: picked });
    light();
  }

  function light() {
    const [level, number] = (picked ?? "").split("-");
    const { layers, lit } = related(
      loaded.map((each) => each?.origins ?? []),
      step,
      level,
      Number(number),
    );
    chips.forEach((chip, k) => chip.classList.toggle("lit", layers.includes(step.layers[k])));
    loaded.forEach((each, k) => each?.view.light(lit[k], NAMES[k] === level ? Number(number) : null));
    fill(userLine, userLines.get(layers[0] ?? step.layers[0]));
  }

  const pane = (level, k) => {
    const body = drawn("", async () => {
      const found =
        level === "assembly"
          ? await get(`${path}/assembly/${kernel}`)
          : (await get(`${path}/kernel/${kernel}`))[level];
      // Assembly begins with its constants, which say little.
      const start = level === "assembly" ? found.origins.findIndex((origin) => origin !== null) - 1 : 0;
      loaded[k] = { ...found, view: listing(found.lines, (line) => pick(`${level}-${line}`), start) };
      light();
      return loaded[k].view;
    });
    const copy = () => loaded[k] && navigator.clipboard.writeText(textOf(loaded[k].lines));
    const [title, hint] = LEVELS[level];
    return section(
      title,
      level === "source" ? `${hint} ${LANGUAGES[language] ?? "text"}` : hint,
      body,
      iconButton("copy", `Copy the ${level}`, copy),
      iconButton("fit", `The ${level} alone, or all levels`, () => toggle(level)),
    );
  };
  // Only a GPU's driver knows its assembly.
  const panes = NAMES.filter((level) => level !== "assembly" || language === "llvm").map(pane);

  function toggle(level) {
    only = level === only ? null : level;
    remember({ only });
    arrange();
  }

  function arrange() {
    panes.forEach((each, k) => each.classList.toggle("alone", NAMES[k] === only));
  }

  arrange();
  return { layers: [h("h3", "Layers"), h("", h(".chips", chips), userLine)], panes: h(".levels", panes) };
}

/** Without the module that all the step's layers are in. */
function shortLayer(layer, { module }) {
  const element = name(layer.slice(module.length).replace(/^[./]/, "") || layer, 36);
  element.title = layer;
  return element;
}

/** Goes up from the line to its stage, and down to every line that came from it. */
function related(origins, step, level, number) {
  const at = NAMES.indexOf(level);
  const having = (k, wanted) => new Set(origins[k].keys().filter((line) => wanted.has(origins[k][line])));
  const above = (k, lines) =>
    new Set([...lines].map((line) => origins[k][line]).filter((origin) => origin != null));
  const lit = NAMES.map((_, k) => new Set(k === at ? [number] : []));
  for (let k = at; k > 1; k--) lit[k - 1] = above(k, lit[k]);
  const layer = level === "layer" ? step.layers[number] : null;
  const layersOf = (stage) => step.stage_layers[stage] ?? step.layers;
  const stages = layer
    ? new Set(origins[0].filter((stage) => stage !== null && layersOf(stage).includes(layer)))
    : above(at === 0 ? 0 : 1, lit[at === 0 ? 0 : 1]);
  lit[0] = having(0, stages);
  for (let k = Math.max(1, at + 1); k < NAMES.length; k++) lit[k] = having(k, k === 1 ? stages : lit[k - 1]);
  return { lit, layers: layer ? [layer] : [...stages].flatMap(layersOf) };
}
