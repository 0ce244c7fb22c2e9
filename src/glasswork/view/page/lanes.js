// Draws one stretch of the timeline. However many events there are, it makes only as many shapes as fit.

import { ticks } from "./chart.js";
import { clamp, svg } from "./dom.js";
import { timeUnit } from "./format.js";

export const GUTTER = 150; // pixels for the names of the tracks
const [RULER, HEADING, ROW, GAP, ARCS] = [30, 34, 28, 10, 46];
const CHARACTER = 6.4; // about, in a label
const SHORTEST_LABEL = 60; // Less room would hold only the ending that many names share.
const SHORTEST_ARROW = 14; // Shorter ones are drawn only for the event under the pointer.
const MOST_ARROWS = 400;

export function drawLanes({ tracks, subjects, arrows }, from, to, width, hovered) {
  const x = (time) => GUTTER + ((time - from) / (to - from)) * (width - GUTTER);
  const [tops, names, shapes] = [[], [], []];
  const isBusy = (track) => track.events.some(([start, end]) => end >= from && start <= to);
  const busyGroups = new Set(tracks.filter(isBusy).map((track) => track.group));
  let top = RULER;
  tracks.forEach((track, k) => {
    if (track.group !== tracks[k - 1]?.group) {
      shapes.push(svg("rect.band", { y: top, width, height: HEADING - GAP }));
      names.push(
        svg("rect.band", { y: top, width: GUTTER, height: HEADING - GAP }),
        svg("text.group", { x: 14, y: top + 16 }, track.group),
        !busyGroups.has(track.group) && svg("text", { x: GUTTER + 5, y: top + 16 }, "idle in this stretch"),
      );
      top += HEADING;
    }
    tops.push(top);
    if (!busyGroups.has(track.group)) return;
    names.push(
      svg("text", { x: 14, y: top + 16 }, svg("title", track.name), shortened(track.name, GUTTER - 20)),
    );
    shapes.push(events(track, k, subjects, x, top, width, hovered));
    const depth = track.events.reduce((most, event) => Math.max(most, event[2]), 0);
    top += (depth + 1) * ROW + (["compute", "copy"].includes(track.kind) ? ARCS : GAP);
  });
  const gutter = svg("rect.gutter", { width: GUTTER, height: top });
  return svg(
    "svg",
    { width, height: top },
    ruler(from, to, x, width, top),
    shapes,
    arcs(arrows, tracks, tops, x, width, hovered),
    gutter,
    names,
  );
}

function ruler(from, to, x, width, height) {
  const values = ticks(from, to, (width - GUTTER) / 130);
  const [unit, scale] = timeUnit(to - from);
  const [ownUnit, ownScale] = values.at(-1) >= 1 ? ["s", 1] : [unit, scale];
  const digits = clamp(Math.ceil(-Math.log10((values[1] - values[0]) * ownScale * 1.01)) || 0, 0, 9);
  // Far into a recording, only the first tick is spelled out.
  const label = (time, k) =>
    k && values[0] > 10 * (to - from)
      ? `+${Number(((time - values[0]) * scale).toPrecision(6))} ${unit}`
      : `${(time * ownScale).toFixed(digits)} ${ownUnit}`;
  return values.map((time, k) => [
    svg("line.grid", { x1: x(time), x2: x(time), y1: 8, y2: height }),
    x(time) + SHORTEST_LABEL < width && svg("text", { x: x(time) + 5, y: 19 }, label(time, k)),
  ]);
}

function events(track, number, subjects, x, top, width, hovered) {
  const shapes = [];
  const covered = []; // at each depth, how far to the right something is drawn
  track.events.forEach(([start, end, depth, subject], k) => {
    const [left, right] = [Math.max(GUTTER, x(start)), Math.min(width, x(end))];
    if (right < left || right < covered[depth]) return;
    const size = Math.max(1, right - left - 0.5);
    covered[depth] = left + Math.max(size, 2);
    const { name, kind } = subjects[subject];
    const look = track.kind === "phases" ? "kind-view" : `kind-${kind ?? "parameter"}`;
    const [key, y] = [`${number} ${k}`, top + depth * ROW];
    shapes.push(
      svg("rect.event", {
        class: `${look}${key === hovered ? " hovered" : ""}`,
        "data-event": key,
        x: left,
        y,
        width: size,
        height: ROW - 2,
        rx: size > 6 ? 3 : 0,
      }),
      size > SHORTEST_LABEL &&
        svg("text.label", { x: left + 5, y: y + 17 }, shortened(name, size - 10, track.kind !== "phases")),
    );
  });
  return shapes;
}

function arcs(arrows, tracks, tops, x, width, hovered) {
  const end = (track, number) => {
    const [start, stop] = tracks[track].events[number];
    return [x((start + stop) / 2), tops[track] + ROW - 1];
  };
  const shapes = [];
  for (const [a, b, c, d] of arrows) {
    const [[x0, y0], [x1, y1]] = [end(a, b), end(c, d)];
    if (x1 < GUTTER || x0 > width) continue;
    const isHovered = hovered === `${a} ${b}` || hovered === `${c} ${d}`;
    if (!isHovered && ((a === c && x1 - x0 < SHORTEST_ARROW) || shapes.length >= MOST_ARROWS)) continue;
    const path = y0 === y1 ? loop(x0 + 2, x1 - 2, y0) : crossing(x0, y0, x1, y1);
    shapes.push(svg("path.arrow", { class: isHovered && "hovered", d: path }));
  }
  return shapes;
}

function loop(x0, x1, y) {
  const dip = y + clamp(3.5 * Math.sqrt(Math.abs(x1 - x0)), 16, ARCS + 4);
  return `M${x0} ${y}C${x0} ${dip} ${x1} ${dip} ${x1} ${y}m-3.5 5l3.5-5l2 5.5`;
}

/** From one track to another, between the edges that face each other. */
function crossing(x0, bottom0, x1, bottom1) {
  const [y0, y1, head] =
    bottom0 < bottom1 ? [bottom0, bottom1 - ROW + 1, -5] : [bottom0 - ROW + 1, bottom1, 5];
  const middle = (y0 + y1) / 2;
  return `M${x0} ${y0}C${x0} ${middle} ${x1} ${middle} ${x1} ${y1}m-3 ${head}l3 ${-head}l3 ${head}`;
}

function shortened(text, room, keepsEnd = false) {
  const fits = Math.floor(room / CHARACTER);
  if (text.length <= fits) return text;
  return keepsEnd ? `…${text.slice(1 - fits)}` : `${text.slice(0, fits - 1)}…`;
}
