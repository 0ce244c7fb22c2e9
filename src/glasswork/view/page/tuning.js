// What a tuning did to the whole model, in its order: the greedy pass, the play-off and the final race.

import { h } from "./dom.js";
import { count, duration, plain } from "./format.js";
import { link } from "./route.js";
import { meter, name, section, tile } from "./widgets.js";

/** By what became of a search: a word or two, and a sentence. */
export const FATES = {
  kept: ["kept", "A finalist was faster in the model, and is kept."],
  dropped: ["dropped", "A finalist won the play-off, but was dropped with the other new choices."],
  lost: ["not kept", "No finalist was clearly faster in the model, so the kernel is as it was."],
  unraced: ["not kept", "No finalist ran in the play-off, so the kernel is as it was."],
  unchanged: ["no gain", "The kernel is as it was."],
  earlier: ["earlier", "This is an earlier tuning's search. The trace does not say what it kept."],
  unknown: ["", "The trace does not say whether its result was kept."],
};

export function speed(before, after) {
  return before && after ? `${(before / after).toFixed(2)}×` : "–";
}

export function fateTag({ fate }) {
  return FATES[fate][0] && h("span.tag", { class: fate === "kept" && "hue-added" }, FATES[fate][0]);
}

const time = (ms) => duration(ms && ms / 1e3);
const numbers = (...texts) => texts.map((text) => h("td.number", text));
const heads = (...titles) => titles.map((title) => h("th.number.slim", title));

function table(title, hint, head, rows, otherwise) {
  const body = rows.length
    ? h("table", h("thead", h("tr", head)), h("tbody", rows))
    : h("p.padded.hint", otherwise);
  return section(title, hint, body);
}

/** `searches` are this tuning's, each with its `number` in the trace. */
export function tuningResult(tuning, searches) {
  const { default_ms, before_ms, tuned_ms, moves, dropped } = tuning;
  const kept = [
    count(dropped ? 0 : moves.filter((move) => !move.loss).length, "move"),
    count(searches.filter((each) => each.fate === "kept").length, "tactic"),
  ];
  const given = before_ms !== default_ms && `${speed(before_ms, tuned_ms)} the speed before this tuning`;
  return [
    h(
      ".tiles",
      tile(
        "Before",
        time(before_ms),
        given ? `the default takes ${time(default_ms)}` : "the default choices",
      ),
      tile("Tuned", time(tuned_ms), `${count(tuning.trials, "trial")} in ${duration(tuning.seconds)}`),
      tile("Speed over the default", speed(default_ms, tuned_ms), given),
      tile(
        "Kept",
        kept.join(", "),
        `of ${count(moves.length, "move")} and ${count(searches.length, "search", "searches")}`,
      ),
    ),
    tuning.interrupted && h("p.caution", "Ctrl-C ended this tuning early."),
    dropped && h("p.caution", `Nothing new was kept: ${dropped}.`),
    kernels(tuning),
    greedyPass(tuning),
    playOff(searches),
    finalRace(tuning),
  ];
}

function kernels({ rows }) {
  const line = (row) =>
    h(
      "tr",
      h("td", name(row.label)),
      numbers(row.before_ms === null ? "new" : time(row.before_ms), time(row.after_ms)),
      numbers(speed(row.before_ms, row.after_ms), row.steps, row.trials),
    );
  const head = [h("th", "First step's layer"), heads("Before", "After", "Speed", "Steps", "Trials")];
  return table("Before and after", "Each kernel's time in the whole model", head, rows.map(line));
}

function greedyPass({ moves, dropped }) {
  const line = (move) =>
    h(
      "tr",
      h("td", name(move.layer)),
      h("td", `${move.name} ${plain(move.before)} → ${plain(move.after)}`),
      numbers(speed(1, move.ratio)),
      h("td", move.loss ? h("span.hint", move.loss) : fateTag({ fate: dropped ? "dropped" : "kept" })),
    );
  return table(
    "1. Greedy pass",
    "One choice above the kernel at a time, for all equal layers",
    [h("th", "Layer"), h("th", "Move"), heads("On the bench"), h("th.wide", "Outcome")],
    moves.toSorted((a, b) => Boolean(a.loss) - Boolean(b.loss)).map(line),
    "No move was tried.",
  );
}

/** The finalist that won, or else the one that came nearest. */
export function leader({ finalists }) {
  return finalists.toSorted((a, b) => a.at_most - b.at_most)[0];
}

function playOff(searches) {
  const line = (each) =>
    h(
      "tr",
      h("td", h("a", { href: link("tuner", { search: each.number }) }, name(each.layer))),
      numbers(each.finalists.length, speed(each.start, each.best), speed(1, leader(each).ratio)),
      h("td", each.fate === "lost" ? h("span.hint", "not clearly faster in the model") : fateTag(each)),
    );
  return table(
    "2. Play-off",
    "The best tactics of each search race in the model, against the one that the kernel had",
    [h("th", "Layer"), heads("Finalists", "On the bench", "In the model"), h("th.wide", "Outcome")],
    searches.filter((each) => each.finalists.length).map(line),
    "No search had a finalist to race.",
  );
}

function finalRace({ race }) {
  const slowest = Math.max(...race.map((each) => each.ms));
  const line = (each) =>
    h(
      "tr",
      { class: each.has_won ? "hue-added" : "hue-faint" },
      h("td", each.name[0].toUpperCase() + each.name.slice(1)),
      h("td", meter(each.ms / slowest)),
      numbers(time(each.ms)),
      h("td", each.has_won && h("span.tag", "won")),
    );
  return table(
    "3. Final race",
    "Whole models in turns. The new choices win only if they are clearly faster.",
    [h("th", "Model with"), h("th"), heads("Time"), h("th.wide", "Outcome")],
    race.map(line),
  );
}
