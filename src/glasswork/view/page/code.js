// Highlighted text: short passages, diffs, and listings of any length.

import { fill, h, onResize } from "./dom.js";

const ROW = 18; // pixels, as in code.css
const SPARE_ROWS = 20;
const MARKS = { "+": "added", "-": "removed", "…": "gap" };

export function passage(lines, first = 1) {
  return h(
    ".code.wraps",
    lines.map((line, k) => h(".line", h("span.at", first + k), tokens(line))),
  );
}

export function diff(rows) {
  return h(".code.wraps", rows.map(diffLine));
}

/** What was removed stands on the left, beside what was added in its place. */
export function splitDiff(rows) {
  const [left, right] = [[], []];
  const level = () => (left.length = right.length = Math.max(left.length, right.length));
  for (const row of rows) {
    if (row.mark !== "-" && row.mark !== "+") level();
    if (row.mark !== "+") left.push({ ...row, line: row.before ?? row.line });
    if (row.mark !== "-") right.push(row);
  }
  level();
  return h(
    ".code.wraps.split",
    Array.from(left, (row, k) => [row, right[k]].map((each) => (each ? diffLine(each) : h(".line")))),
  );
}

function diffLine({ mark, line }) {
  return h(".line", { class: MARKS[mark] }, h("span.mark", mark), tokens(line));
}

export function textOf(lines) {
  return lines.map((line) => `${line.filter((_, k) => k % 2).join("")}\n`).join("");
}

/**
 * Opens at the line `start`. Only the lines in sight are in the document. The result has a method
 * `light(lit, picked)`, which takes a set of lines, and the one that was clicked if that is here.
 */
export function listing(lines, onPick, start = 0) {
  const widest = lines.reduce((most, line) => Math.max(most, textOf([line]).length), 0);
  const inSight = h(".lines");
  const extent = h(
    "",
    { style: { height: `${lines.length * ROW}px`, minWidth: `${widest + 9}ch` } },
    inSight,
  );
  const element = h(".code.listing", { tabindex: 0, onscroll: draw }, extent);
  let [lit, picked, wanted] = [new Set(), null, null];
  let isPlaced = false;

  function draw() {
    if (!isPlaced && element.clientHeight) [element.scrollTop, isPlaced] = [start * ROW, true];
    if (wanted !== null && element.clientHeight) {
      const offset = wanted * ROW - element.scrollTop;
      if (offset < 0 || offset > element.clientHeight - 3 * ROW) element.scrollTop = (wanted - 3) * ROW;
      wanted = null;
    }
    const first = Math.max(0, Math.floor(element.scrollTop / ROW) - SPARE_ROWS);
    const last = first + Math.ceil(element.clientHeight / ROW) + 2 * SPARE_ROWS;
    inSight.style.transform = `translateY(${first * ROW}px)`;
    fill(
      inSight,
      lines.slice(first, last).map((line, k) => row(line, first + k)),
    );
  }

  function row(line, k) {
    const look = k === picked ? "lit picked" : lit.has(k) ? "lit" : null;
    const onclick = () => getSelection().isCollapsed && onPick(k);
    return h(".line", { class: look, onclick }, h("span.at", k + 1), tokens(line));
  }

  element.light = (newLit, newPicked = null) => {
    [lit, picked] = [newLit, newPicked];
    wanted = picked ?? (lit.size ? [...lit].reduce((a, b) => Math.min(a, b)) : null);
    draw();
  };
  onResize(element, draw);
  return element;
}

function tokens(line) {
  return line.map((text, k) => k % 2 === 1 && (line[k - 1] ? h("span", { class: line[k - 1] }, text) : text));
}
