// A tactic in few words: a part for each thing that it says, or for each stage if there are several.

import { plain } from "./format.js";

/** Pairs of a label and its text. */
export function tacticParts(tactic) {
  const { stages = [], ...tasks } = tactic ?? {};
  const parts = (record) =>
    Object.entries(record).map(([label, value]) => [label, value === true ? "" : plain(value)]);
  const own =
    stages.length === 1 ? parts(stages[0]) : stages.map((stage, k) => [`stage ${k}`, sentence(parts(stage))]);
  return [...own, ...parts(tasks).map(([label, text]) => [`task ${label}`, text])];
}

export function tacticText(tactic) {
  const stages = tactic?.stages?.length > 1 ? `${tactic.stages.length} stages: ` : "";
  return stages + sentence(tacticParts({ ...tactic, stages: tactic?.stages?.slice(0, 1) }));
}

function sentence(parts) {
  return parts.map((part) => part.join(" ").trim()).join(", ");
}
