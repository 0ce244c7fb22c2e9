// Shows the view that the address names, and hands it the keys.

import { drawBar, setNotice } from "./bar.js";
import { compareView } from "./compare.js";
import { get } from "./data.js";
import { fill, h } from "./dom.js";
import { follow } from "./follow.js";
import { showHelp } from "./help.js";
import { kernelsView } from "./kernels.js";
import { modelView } from "./model.js";
import { crashTitle, overviewView } from "./overview.js";
import { failure, panel } from "./panel.js";
import { precisionView } from "./precision.js";
import { rewritesView } from "./rewrites.js";
import { go, link, Missing, place, route } from "./route.js";
import { scrollKeys } from "./scrolling.js";
import { showSearch } from "./search.js";
import { restoreTheme, toggleTheme } from "./theme.js";
import { timelineView } from "./timeline.js";
import { tunerView } from "./tuner.js";
import { empty } from "./widgets.js";

/**
 * A view has a `name` and a `title`. `has(scope)` says whether the trace holds anything for it, and
 * `vacant(scope)` what to show if not. `open(scope)` returns its `element`, a function `show(params)` to call at
 * each change of the address, and its `keys`.
 */
const VIEWS = [
  overviewView,
  modelView,
  rewritesView,
  kernelsView,
  tunerView,
  timelineView,
  precisionView,
  compareView,
];

const stage = panel();
let [scope, opened, generation] = [null, null, 0];

async function show() {
  const { traces } = await get("index");
  const { view: name, params } = route();
  scope = scopeOf(traces, params);
  const views = VIEWS.filter((each) => each.vacant || each.has(scope));
  const view = views.find((each) => each.name === name) ?? opening();
  drawBar(views, view, scope, search);
  const crash = view !== overviewView && !view.isAboutBoth && scope.compile?.crash;
  setNotice("crash", crash && `${crashTitle(crash)}. This is what came before.`);
  document.title = `${view.title} · ${scope.compile?.name ?? scope.trace.name} · Glasswork`;
  const key = [generation, view.name, scope.path].join();
  if (opened?.key !== key) {
    const ready = Promise.resolve().then(() =>
      view.has(scope) ? view.open(scope) : { element: view.vacant(scope) },
    );
    opened = { key, ready };
    stage.show(async () => (await ready).element);
  }
  (await opened.ready).show?.(params);
}

function scopeOf(traces, params) {
  const traceNumber = place(params, "trace", traces.length);
  const trace = traces[traceNumber];
  const compileNumber = place(params, "compile", trace.compiles.length, trace.opens_on);
  const tracePath = `trace/${traceNumber}`;
  const path = `${tracePath}/compile/${compileNumber}`;
  return {
    traces,
    trace,
    traceNumber,
    tracePath,
    compile: trace.compiles[compileNumber],
    compileNumber,
    path,
  };
}

/** The view that has most to say about this trace. */
function opening() {
  const { trace, compile } = scope;
  const views = [
    compareView,
    compile?.crash?.error && overviewView,
    precisionView,
    trace.tunings > 0 && tunerView,
    compile?.has_plan && overviewView,
    ...[rewritesView, tunerView, modelView, timelineView],
  ];
  return views.find((view) => view && view.has(scope)) ?? overviewView;
}

function search() {
  showSearch(scope);
}

async function onKey(event) {
  const isTyping = event.target.closest("input, select") || document.querySelector("dialog[open]");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !scope) return;
  const views = VIEWS.filter((view) => view.vacant || view.has(scope));
  const jumps = Object.fromEntries(views.map((view, k) => [k + 1, () => go(link(view.name))]));
  const own = (await opened?.ready.catch(() => ({})))?.keys;
  const act = { "/": search, "?": showHelp, t: toggleTheme, ...jumps, ...scrollKeys(event.target), ...own }[
    event.key
  ];
  if (!act) return;
  event.preventDefault();
  act();
}

let latestTurn = 0;

function showOrFail() {
  const turn = (latestTurn += 1);
  show().catch((error) => {
    if (turn !== latestTurn) return; // An earlier address may fail late, and must not cover the present one.
    opened = null; // The next address opens its view anew.
    const way = h("a", { href: "#/" }, "Go to the start.");
    stage.show(() =>
      error instanceof Missing ? empty("Not found", error.message, " ", way) : failure(error),
    );
  });
}

restoreTheme();
fill(document.getElementById("view"), stage);
addEventListener("hashchange", showOrFail);
addEventListener("keydown", onKey);
follow(() => {
  generation += 1;
  showOrFail();
});
