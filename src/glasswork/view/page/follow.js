// Watches for the trace being rewritten, and says when the page may be out of date.

import { setNotice } from "./bar.js";
import { forget, getFresh, isExported } from "./data.js";

const PAUSE = 1000; // milliseconds

/** Calls `draw` now, and again whenever there is something new to draw. */
export async function follow(draw) {
  if (isExported) return draw();
  for (let shown, wasAway; ; await new Promise((resolve) => setTimeout(resolve, PAUSE))) {
    const answer = await getFresh("revision").catch((error) => ({ problem: error.message, isAway: true }));
    const { revision = shown, problem, isAway } = answer;
    setNotice("file", problem && `${problem} This page shows the trace as it last was.`);
    // What was opened while the server was away has failed, and is drawn again when it is back.
    const isStale = revision !== shown || (wasAway && !isAway);
    [shown, wasAway] = [revision, isAway];
    if (!isStale) continue;
    forget();
    draw();
  }
}
