// The bar at the top: the views, what is on view, and the tools.

import { fill, h } from "./dom.js";
import { showHelp } from "./help.js";
import { go, link } from "./route.js";
import { toggleTheme } from "./theme.js";
import { icon, iconButton, name } from "./widgets.js";

const notices = {};
let drawn = {};

export function drawBar(views, current, scope, search) {
  if (drawn.current === current && drawn.trace === scope.trace && drawn.compile === scope.compile) return;
  drawn = { current, ...scope };
  const tab = (view) =>
    h(
      "a",
      {
        href: link(view.name),
        "aria-current": view === current && "page",
        class: !view.has(scope) && "vacant",
      },
      view.title,
    );
  fill(document.getElementById("tabs"), views.map(tab));
  fill(document.getElementById("subject"), current.isAboutBoth ? null : subject(current, scope));
  fill(
    document.getElementById("tools"),
    h(
      "button.finder",
      { onclick: search, "aria-label": "Search" },
      icon("search"),
      h("span", "Search"),
      h("kbd", "/"),
    ),
    iconButton("theme", "Light or dark", toggleTheme),
    iconButton("help", "Help", showHelp),
  );
}

/** Shows a sentence on this topic under the bar, or takes it away. */
export function setNotice(topic, sentence) {
  notices[topic] = sentence;
  const [element, text] = [
    document.getElementById("notice"),
    Object.values(notices).filter(Boolean).join(" "),
  ];
  if (element.textContent !== text) fill(element, text).hidden = !text;
}

function subject(view, { traces, trace, traceNumber, compileNumber }) {
  const picker = (label, options, chosen, params) =>
    h(
      "select",
      {
        "aria-label": label,
        onchange: ({ target }) => (target.blur(), go(link(view.name, params(target.value)))),
      },
      options.map((text, k) => h("option", { value: k, selected: k === chosen }, text)),
    );
  const compiles = trace.compiles.map((each, k) => `${k + 1}. ${each.name}`);
  const files = traces.map((each, k) => `${"AB"[k]}: ${each.name}`);
  return [
    files.length > 1 && picker("Trace", files, traceNumber, (k) => ({ trace: k, compile: null })),
    compiles.length > 1 && picker("Compilation", compiles, compileNumber, (k) => ({ compile: k })),
    files.length === 1 && compiles.length <= 1 && name(trace.compiles[0]?.name ?? trace.name),
  ];
}
