// The timeline: which stretch of it is in sight, and the ways to change that.

import { get } from "./data.js";
import { clamp, fill, h, onDrag, onResize } from "./dom.js";
import { duration } from "./format.js";
import { drawLanes, GUTTER } from "./lanes.js";
import { longestEvents } from "./longest.js";
import { panel } from "./panel.js";
import { go, link, place, remember } from "./route.js";
import { withTooltip } from "./tooltip.js";
import { empty, iconButton, section, segments } from "./widgets.js";

const SHORTEST = 1e-7; // seconds in sight
const ZOOM_STEP = 1.5;
const SETTLE = 150; // milliseconds before the address and the table follow a zoom or a pan

export const timelineView = {
  name: "timeline",
  title: "Timeline",
  has: ({ trace }) => trace.compiles.some((each) => each.has_times),
  vacant: () => empty("No timings", "This trace holds neither the compiler's phases nor a run."),
  open,
};

async function open({ tracePath, compileNumber }) {
  const data = await get(`${tracePath}/timeline`);
  const whole = extent(data.tracks);
  const [lanes, longest, presets] = [panel(".lanes"), panel(), h(".title")];
  let [[from, to], hovered, settling] = [whole, null, null];

  const draw = () =>
    lanes.clientWidth && lanes.show(() => drawLanes(data, from, to, lanes.clientWidth, hovered));
  const room = () => lanes.clientWidth - GUTTER;

  function move(start, length) {
    const [most, margin] = [1.2 * (whole[1] - whole[0]), length / 2];
    const size = clamp(length, SHORTEST, most);
    from = clamp(start, whole[0] - margin, whole[1] - margin);
    to = from + size;
    draw();
    clearTimeout(settling);
    settling = setTimeout(settle, SETTLE);
  }

  function settle() {
    if (lanes.isConnected) remember({ from: from.toFixed(9), to: to.toFixed(9) });
    longest.show(() => longestEvents(data, from, to));
  }

  const pan = (share) => move(from + share * (to - from), to - from);

  function zoom(factor, anchor = 0.5) {
    const length = clamp((to - from) / factor, SHORTEST, 1.2 * (whole[1] - whole[0]));
    move(from + anchor * (to - from - length), length);
  }

  function eventAt({ target }) {
    const [track, number] = target.closest("[data-event]")?.dataset.event.split(" ").map(Number) ?? [];
    if (track === undefined) return null;
    const [start, end, , subject] = data.tracks[track].events[number];
    return { key: `${track} ${number}`, seconds: end - start, ...data.subjects[subject] };
  }

  function describe(pointer) {
    const event = eventAt(pointer);
    if (hovered !== (hovered = event?.key)) draw();
    return (
      event && [
        event.name,
        duration(event.seconds),
        event.step !== null && `Step ${event.step}. Click to see its kernel.`,
      ]
    );
  }

  function show(params) {
    const run = place(params, "run", data.runs.length, typicalRun(data.runs, compileNumber));
    const phases = data.tracks.filter((track) => track.kind === "phases");
    const parts = {
      all: ["Everything", whole],
      ...(phases.length && { compile: ["Compiling", extent(phases)] }),
      ...(run >= 0 && {
        run: [`Run ${run + 1} of ${data.runs.length}`, [data.runs[run].start, data.runs[run].end]],
      }),
    };
    const part = Object.hasOwn(parts, params.part) ? params.part : Object.keys(parts).at(-1);
    const [start, end] = parts[part][1];
    // After a new recording, the stretch in the address may hold nothing.
    const isInside = ([began, ended]) => ended >= Number(params.from) && began <= Number(params.to);
    const isGiven =
      Number.isFinite(params.to - params.from) &&
      params.to - params.from > 0 &&
      data.tracks.some((track) => track.events.some(isInside));
    [from, to] = isGiven
      ? [Number(params.from), Number(params.to)]
      : [start - (end - start) / 50, end + (end - start) / 50];
    const turn = (by) => () => go(link("timeline", { run: run + by }));
    fill(
      presets,
      segments(
        Object.entries(parts).map(([key, [label]]) => [
          label,
          link("timeline", { part: key, run: params.run }),
          key === part,
        ]),
      ),
      data.runs.length > 1 && [
        iconButton("left", "Previous run", turn(-1), run === 0),
        iconButton("right", "Next run", turn(1), run === data.runs.length - 1),
      ],
    );
    clearTimeout(settling);
    draw();
    longest.show(() => longestEvents(data, from, to));
  }

  onResize(lanes, draw);
  onDrag(lanes, (dx) => pan(-dx / room()));
  withTooltip(lanes, describe);
  lanes.addEventListener("click", (pointer) => {
    const event = eventAt(pointer);
    if (event?.step != null) go(link("kernels", { compile: event.compile, step: event.step }));
  });
  lanes.addEventListener(
    "wheel",
    (wheel) => {
      const anchor = (wheel.clientX - lanes.getBoundingClientRect().left - GUTTER) / room();
      if (anchor < 0) return; // Over the names, the wheel scrolls through the tracks.
      wheel.preventDefault();
      if (Math.abs(wheel.deltaX) > Math.abs(wheel.deltaY)) pan(wheel.deltaX / room());
      else zoom(Math.exp(-clamp(wheel.deltaY, -100, 100) / 250), anchor);
    },
    { passive: false },
  );

  const [closer, further] = [() => zoom(ZOOM_STEP), () => zoom(1 / ZOOM_STEP)];
  const [earlier, later] = [() => pan(-0.2), () => pan(0.2)];
  const hint =
    "Scroll to zoom, drag to pan, and click a step to see its kernel. An arrow leads to a step that needs the result.";
  const tools = [
    presets,
    iconButton("plus", "Zoom in (w)", closer),
    iconButton("minus", "Zoom out (s)", further),
  ];
  const keys = { w: closer, s: further, a: earlier, d: later, ArrowLeft: earlier, ArrowRight: later };
  const [above, below] = [
    section("Timeline", hint, lanes, tools),
    section("In sight", "What takes longest in this stretch", longest),
  ];
  above.classList.add("fitted");
  return { element: h(".page", above, h(".columns", below)), show, keys };
}

/** The number of the compilation's run of median length, or else of the last run. */
function typicalRun(runs, compile) {
  const own = runs
    .filter((run) => run.compile === compile)
    .sort((a, b) => a.end - a.start - (b.end - b.start));
  return own.length ? runs.indexOf(own[Math.floor(own.length / 2)]) : runs.length - 1;
}

function extent(tracks) {
  const events = tracks.flatMap((track) => track.events);
  const start = events.reduce((least, event) => Math.min(least, event[0]), Infinity);
  return [start, events.reduce((most, event) => Math.max(most, event[1]), start + SHORTEST)];
}
