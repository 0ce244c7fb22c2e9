// A kernel's layers, stages, loops, source and assembly. A click on any lights what belongs to it in all.

import { listing, textOf } from "./code.js";
import { get } from "./data.js";
import { fill, h } from "./dom.js";
import { drawn } from "./panel.js";
import { link, remember } from "./route.js";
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
 * In the address, `line` is what was picked, as "loops-12" or "layer-0", `only` a level that fills the
 * page, and `layer` one that was looked for but has no code. `userLines` has, by layer, the code that made it.
 */
export function levels(path, { kernel, language }, step, { line: picked, only, layer: sought }, userLines) {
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
    const { layers, lit } = related(loaded, step, level, Number(number));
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
  const why = " has no code of its own: it is a view, or was simplified away. This step reads its result.";
  const layers = h("", sought && h("p.caution.sought", h("b", sought), why), h(".chips", chips), userLine);
  return { layers: [h("h3", "Layers"), layers], panes: h(".levels", panes) };
}

/** A link to the step that owns a layer, with that layer's lines lit. */
export function layerLink(layer, step, steps) {
  const place = steps[step].layers.indexOf(layer);
  return link("kernels", place < 0 ? { step, layer } : { step, line: `layer-${place}` });
}

/** Without the module that all the step's layers are in. */
function shortLayer(layer, { module }) {
  const element = name(layer.slice(module.length).replace(/^[./]/, "") || layer, 36);
  element.title = layer;
  return element;
}

/** Goes up from the line to the stages' lines and their layers, and down to every line that came from it. */
function related(loaded, step, level, number) {
  const origins = loaded.map((each) => each?.origins ?? []);
  const computes = loaded[1]?.computes ?? [];
  const where = (k, holds) => new Set(origins[k].keys().filter(holds));
  const ofStage = (stage) => (stage == null ? [] : (step.stage_layers[stage] ?? step.layers));
  const layersOf = (line) =>
    step.line_layers[line] == null ? ofStage(origins[0][line]) : [step.layers[step.line_layers[line]]];
  // A line of the loops that computes no known operation is part of its stage's frame: the loops and sums.
  const computed = new Set(computes.flat());
  const isFrame = (line) => !computed.has(line) && layersOf(line).includes(ofStage(origins[0][line])[0]);
  const frames = Map.groupBy(where(0, isFrame), (line) => origins[0][line]);
  const behind = (line) => (computes[line]?.length ? computes[line] : (frames.get(origins[1][line]) ?? []));

  const at = NAMES.indexOf(level);
  const layer = level === "layer" ? step.layers[number] : null;
  const lit = NAMES.map((_, k) => new Set(k === at ? [number] : []));
  for (let k = at; k > 1; k--) lit[k - 1] = new Set([...lit[k]].flatMap((line) => origins[k][line] ?? []));
  if (at > 0) lit[0] = new Set([...lit[1]].flatMap(behind));
  if (layer) lit[0] = where(0, (line) => layersOf(line).includes(layer));
  if (at < 1) lit[1] = where(1, (line) => behind(line).some((each) => lit[0].has(each)));
  // A line that only names part of an expression has its source with the statement that follows it.
  const statements = [...new Set(origins[2])].sort((a, b) => a - b);
  const statement = (line) => (computes[line]?.length ? statements.find((each) => each >= line) : line);
  const wanted = new Set([...lit[1]].map(statement));
  if (at < 2) lit[2] = where(2, (line) => wanted.has(origins[2][line]));
  if (at < 3) lit[3] = where(3, (line) => lit[2].has(origins[3][line]));
  return { lit, layers: layer ? [layer] : [...lit[0]].flatMap(layersOf) };
}
