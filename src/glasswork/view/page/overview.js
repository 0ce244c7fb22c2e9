// Where the time and the memory go.

import { get } from "./data.js";
import { fill, h } from "./dom.js";
import { explorer } from "./explorer.js";
import { billions, bytes, count, duration, plain } from "./format.js";
import { memoryChart } from "./memory.js";
import { drawn, panel } from "./panel.js";
import { ceilingOf, ranking, roofline, shareOfCeiling } from "./ranking.js";
import { amended, go, link } from "./route.js";
import { segmentStrip } from "./segments.js";
import { story } from "./story.js";
import { empty, facts, section, segments, tile } from "./widgets.js";

const BUSY = 1.3; // Figures that should agree, and differ by more than this factor, show a busy machine.
const CALL_SECONDS = 1e-3; // more than a call takes beside its steps

export const overviewView = {
  name: "overview",
  title: "Overview",
  has: ({ compile }) => Boolean(compile),
  vacant: ({ trace }) =>
    trace.notes.length
      ? empty("The trace ends before its first compilation", trace.notes.join(" "))
      : empty("Nothing was compiled", "This trace was recorded while no model was compiled or run."),
  open,
};

function open({ path, trace, compile }) {
  const withData = (selector, draw) =>
    drawn(selector, async () =>
      draw(...(await Promise.all([get(`${path}/steps`), get(`${path}/overview`)]))),
    );
  const [plan, table, ranks] = [panel(), panel(), h("")];
  const about = section(
    "About this trace",
    "",
    withData(".padded", (_, overview) => aboutTrace(overview)),
  );
  const parts = withData("", (steps) => {
    const hint = "The model branches or loops. Each part is named by where it begins and its slowest layer.";
    parts.hidden = !steps.segments.length;
    return !parts.hidden && section("Segments", hint, segmentStrip(steps));
  });
  const details = [
    parts,
    section("What the compiler did", "", withData("", story)),
    h(
      ".columns.tall",
      section("Where the time goes", "Equal layers share one kernel. Click a column to sort.", table, ranks),
      section("Plan", "The steps of one run", plan),
    ),
    h(
      ".columns.short",
      section(
        "Memory over time",
        "Each block is a value between steps. Freed space is used again.",
        withData("", memoryChart),
      ),
      section("Against the ceilings", "Nearer the line is better", withData("", roofline)),
    ),
  ];
  const isAboutCrash = (note) => compile.crash?.error && note.endsWith(compile.crash.error);
  const element = h(
    ".page.scrolls",
    trace.notes.filter((note) => !isAboutCrash(note)).map((note) => h("p.caution", note)),
    compile.crash && withData("", (_, overview) => crashReport(overview.crash)),
    compile.has_plan && [withData("", headline), details],
    about,
  );
  const openStep = (card) => go(link("kernels", { step: card.id }));

  function show(params) {
    if (!compile.has_plan) return;
    const isByLayer = params.rank === "layer";
    fill(
      ranks,
      segments([
        ["By kernel", amended({ rank: null }), !isByLayer],
        ["By layer", amended({ rank: "layer" }), isByLayer],
      ]),
    );
    table.show(async () => ranking(await get(`${path}/steps`), params));
    plan.show(() => explorer(`${path}/plan`, params, openStep), [params.group, params.node].join());
  }

  return { element, show };
}

function headline({ rows, segments: parts, ceilings }, overview) {
  const running = rows.filter((row) => !row.at_load);
  const sum = (part) => running.reduce((total, row) => total + part(row), 0);
  const { run_seconds: seconds, memory } = overview;
  const flops = sum((row) => row.flops);
  // Each kernel counts at the ceiling of its own arithmetic.
  const least = sum((row) => row.flops / ceilingOf(ceilings, row, "flops"));
  const kinds = Object.keys(ceilings?.flops ?? {});
  const against =
    kinds.length > 1 ? `${kinds.join(" and ")} ceilings` : `ceiling of ${billions(flops / least)}`;
  const share = least > 0 && shareOfCeiling(least / seconds, "flops", `the ${against}`);
  const tiles = h(
    ".tiles",
    tile(
      "One run",
      duration(seconds),
      seconds ? `median of ${count(overview.runs, "run")}` : "it did not run",
    ),
    seconds
      ? tile("Arithmetic", `${billions(flops / seconds)} GFLOP/s`, share)
      : tile("Arithmetic", `${billions(flops)} GFLOP`, "in one run"),
    tile(
      "Working memory",
      bytes(memory.arena),
      memory.weights > 0 && `beside ${bytes(memory.weights)} of weights`,
    ),
    tile("Loading and compiling", duration(overview.compile_seconds), `for ${overview.target.name}`),
  );
  const inKernels = sum((row) => row.seconds);
  const isTooFast = (row) => row.flops > BUSY * row.seconds * ceilingOf(ceilings, row, "flops");
  const wasBusy =
    running.some((row) => row.seconds && isTooFast(row)) ||
    (!parts.length && seconds > BUSY * inKernels + CALL_SECONDS);
  const trips = parts.reduce((total, each) => total + each.trips, 0);
  const remarks = [
    parts.length > 0 &&
      `Kernels take ${duration(inKernels)} of a run. The rest goes to starting its segments, ${count(trips, "time")}.`,
    overview.is_profiled && "The kernels' times are those that --profile printed.",
    wasBusy && "The machine was busy while this was recorded, so its times and ceilings are rough.",
  ].filter(Boolean);
  return [tiles, remarks.length > 0 && h("p.hint.aside", remarks.join(" "))];
}

export function crashTitle({ where, error }) {
  return error ? `The compiler failed in “${where}”` : `The trace ends in “${where}”`;
}

function crashReport({ where, error, traceback }) {
  const title = crashTitle({ where, error });
  const why = "The process was killed, or is still at work. All that came before is here.";
  return h(
    ".failure.crash",
    h("strong", title),
    h("pre", error ?? why),
    traceback && h("details", h("summary", "Traceback"), h("pre", traceback)),
  );
}

function aboutTrace({ subject, sizes, target, options, recorded }) {
  const given = Object.entries(options).filter(([, value]) => value != null && value.length !== 0);
  return facts([
    ["Model", subject],
    ["Sizes", plain(sizes, ", ")],
    ["Target", `${target.name} (${target.cpu})`],
    ["Options", plain(Object.fromEntries(given), ", ")],
    ["Recorded", `${recorded.began} by ${recorded.program}, on ${recorded.machine}`],
    [
      "Versions",
      Object.entries(recorded.versions)
        .map((each) => each.join(" "))
        .join(", "),
    ],
  ]);
}
