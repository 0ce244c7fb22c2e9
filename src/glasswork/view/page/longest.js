// The steps and the compiler's phases that take most of a stretch of the timeline.

import { h } from "./dom.js";
import { duration, percent } from "./format.js";
import { link } from "./route.js";
import { empty, meter, name } from "./widgets.js";

const MOST_ROWS = 50;
const COUNTED = ["phases", "compute", "copy"]; // The threads' tracks and the calls hold the same time again.

export function longestEvents({ tracks, subjects }, from, to) {
  const totals = new Map();
  for (const track of tracks.filter(({ kind }) => COUNTED.includes(kind))) {
    for (const [start, end, , number] of track.events.filter(([start, end]) => end > from && start < to)) {
      const total = totals.get(number) ?? { ...subjects[number], track, seconds: 0, times: 0 };
      total.seconds += Math.min(end, to) - Math.max(start, from);
      total.times += 1;
      totals.set(number, total);
    }
  }
  if (!totals.size) return empty("Nothing happens here", "Zoom out, or choose Everything.");
  const rows = [...totals.values()].sort((a, b) => b.seconds - a.seconds).slice(0, MOST_ROWS);
  const row = ({ name: title, compile, step, kind, track, seconds, times }) =>
    h(
      "tr",
      { class: track.kind === "phases" ? "kind-view" : `kind-${kind ?? "parameter"}` },
      h(
        "td",
        step === null ? name(title) : h("a", { href: link("kernels", { compile, step }) }, name(title)),
      ),
      h("td.hint", `${track.group}, ${track.name}`),
      [times, duration(seconds), percent(seconds / (to - from))].map((text) => h("td.number", text)),
      h("td", meter(seconds / rows[0].seconds)),
    );
  const figures = ["Events", "Time", "Share"].map((title) => h("th.number.slim", title));
  return h(
    "table.ranking",
    h("tr", h("th", "Step or phase"), h("th.narrow", "Track"), figures, h("th.narrow")),
    rows.map(row),
  );
}
