// Watches for the trace being rewritten, and says when the page may be out of date.

import { setNotice } from "./bar.js";
import { forget, getFresh, isExported } from "./data.js";

const PAUSE = 1000; // milliseconds

/** Calls `draw` now, and again whenever there is something new to draw. */
export async function follow(draw) {
  if (isExported) return draw();
  for (let shown; ; await new Promise((resolve) => setTimeout(resolve, PAUSE))) {
    const { revision = shown, problem } = await getFresh("revision").catch((error) => ({
      problem: error.message,
    }));
    setNotice("file", problem && `${problem} This page shows the trace as it last was.`);
    if (revision === shown) continue;
    shown = revision;
    forget();
    draw();
  }
}
