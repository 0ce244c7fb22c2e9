// One step of the plan: its layers and choices, and its kernel at every level.

import { passage } from "./code.js";
import { get } from "./data.js";
import { decisions } from "./decisions.js";
import { clamp, fill, h } from "./dom.js";
import { billions, bytes, count, duration, shortPath } from "./format.js";
import { levels } from "./levels.js";
import { panel } from "./panel.js";
import { ceilingOf, shareOfCeiling } from "./ranking.js";
import { amended, link, place, replace } from "./route.js";
import { empty, iconButton, item, markCurrent, name, shortName } from "./widgets.js";

export const kernelsView = {
  name: "kernels",
  title: "Kernels",
  has: ({ compile }) => Boolean(compile?.has_steps),
  vacant: () => empty("No kernels", "The graph computes nothing, or the trace ends before its first kernel."),
  open,
};

async function open({ path, compile }) {
  const plan = await get(`${path}/steps`);
  const { rows, steps } = plan;
  const items = rows.map((row) => rowItem(row, steps[row.steps[0]]));
  const part = (title, atLoad) => {
    const members = items.filter((_, k) => rows[k].at_load === atLoad);
    return members.length > 0 && [h("h3", title), members];
  };
  const side = h(
    "aside.side",
    part(compile.has_plan ? "In every run" : "Compiled so far", false),
    part("Once, at load", true),
  );
  const [head, body] = [h(".headline"), panel(".fills")];
  let number = null;

  function show(params) {
    number = place(params, "step", steps.length, rows[0].steps[0]);
    const step = steps[number];
    markCurrent(side, items[step.row]);
    fill(head, headline(plan, number, turn));
    body.show(
      () => contents(path, plan, number, params),
      [number, params.line, params.only, params.layer].join(),
    );
  }

  const visit = (step) => replace(amended({ step, line: null, layer: null }));
  const jump = (by) => visit(rows[clamp(steps[number].row + by, 0, rows.length - 1)].steps[0]);

  function turn(by) {
    const siblings = rows[steps[number].row].steps;
    visit(siblings[siblings.indexOf(number) + by] ?? number);
  }

  const keys = {
    ArrowUp: () => jump(-1),
    ArrowDown: () => jump(1),
    ArrowLeft: () => turn(-1),
    ArrowRight: () => turn(1),
  };
  return { element: [side, h(".page", head, body)], show, keys };
}

function rowItem(row, { layers, type }) {
  const note = [
    h("i.swatch", { class: `kind-${row.kind}` }),
    [count(row.steps.length, "step"), row.trips > 1 && count(row.trips, "trip"), type]
      .filter(Boolean)
      .join(" · "),
  ];
  return item(
    link("kernels", { step: row.steps[0] }),
    shortName(layers[0]),
    row.seconds ? duration(row.seconds) : "",
    note,
  );
}

function headline({ rows, steps, ceilings }, number, turn) {
  const step = steps[number];
  const { steps: siblings, kind, marks, arithmetic } = rows[step.row];
  const rate = (what, unit) => {
    const which = what === "flops" && arithmetic !== "float32" ? `the ${arithmetic} ceiling` : "the ceiling";
    const ceiling = ceilingOf(ceilings, rows[step.row], what);
    const reached = step[what] / step.seconds;
    const share = ceiling ? ` (${shareOfCeiling(reached / ceiling, what, which)})` : "";
    return `${billions(reached)} ${unit}${share}`;
  };
  const trips = step.trips > 1 ? ` on each of ${count(step.trips, "trip")}` : "";
  const figures = step.seconds
    ? [duration(step.seconds) + trips, rate("flops", "GFLOP/s"), rate("bytes", "GB/s")]
    : [`moves ${bytes(step.bytes)}`];
  const onGpu = step.device !== "cpu";
  const work = [count(step.tasks, onGpu ? "group" : "task"), ...(onGpu ? [step.device] : [])];
  if (rows[step.row].is_copy) work.shift();
  return [
    h(
      ".grows",
      h(
        ".title",
        h("h1", name(step.layers[0])),
        h("span.tag", { class: `kind-${kind}` }, kind),
        marks.map((mark) => h("span.tag.hue-accent", mark)),
      ),
      step.type && h("p.hint", [`Step ${number}`, step.type, ...figures, ...work].join(" · ")),
    ),
    siblings.length > 1 && [
      h("span.hint", `${siblings.indexOf(number) + 1} of ${siblings.length} steps with this kernel`),
      iconButton("left", "Previous step (←)", () => turn(-1), number === siblings[0]),
      iconButton("right", "Next step (→)", () => turn(1), number === siblings.at(-1)),
    ],
  ];
}

async function contents(path, { rows, steps }, number, params) {
  const step = steps[number];
  const row = rows[step.row];
  if (row.kernel === null) {
    return empty(
      "No generated code",
      row.is_copy ? "This step is a copy: " : "This step runs ",
      h("code", row.function ?? "a kernel that the trace lacks"),
      ".",
    );
  }
  const [{ layers, order }, { rewrites }] = await Promise.all(
    ["layers", "rewrites"].map((each) => get(`${path}/${each}`)),
  );
  const own = step.layers.flatMap((each) => layers.find((layer) => layer.name === each) ?? []);
  const lines = new Map(own.filter((layer) => layer.line).map((layer) => [layer.name, userLine(layer.line)]));
  const rank = (choice) => (choice.is_rule ? order.length : order.indexOf(choice.name));
  // A step that writes into the next layer's padded input may have its tactic under that layer's name.
  const isOwn = (layer, choice) =>
    choice.name === "tactic" && step.tactic_site ? choice.layer === step.tactic_site : own.includes(layer);
  const choices = layers.flatMap((layer) => layer.choices.filter((choice) => isOwn(layer, choice)));
  choices.sort((a, b) => rank(a) - rank(b));
  const matches = rewrites
    .map((rewrite, k) => ({ ...rewrite, number: k }))
    .filter((rewrite) => rewrite.step === number || rewrite.layer === step.layers[0]);
  const code = levels(path, row, step, params, lines);
  const decided = decisions(step, row.tactic, choices, matches, params.choice);
  return [h(".decided", h(".summary", code.layers, decided.rows), decided.box), code.panes];
}

function userLine({ file, line, lines }) {
  return [
    h("p.hint", { title: file }, lines.length ? shortPath(file) : `${shortPath(file)}:${line}`),
    passage(lines, line),
  ];
}
