// A whole graph, one group at a time. A click on a group opens it, and a trail leads back out.

import { get } from "./data.js";
import { h } from "./dom.js";
import { graph } from "./graph.js";
import { amended, go } from "./route.js";

/**
 * Draws the document at `path`, or the group inside it that `params.group` names, or the one that holds the
 * card `params.node`.
 */
export async function explorer(path, params, onPick) {
  const node = /^\d+$/.test(params.node) ? Number(params.node) : undefined;
  const [start, stop] = node === undefined ? (params.group ?? "").split("-").map(Number) : [node, node + 1];
  const holds = ({ span }) => span && span[0] <= start && stop <= span[1];
  const trail = [await get(`${path}/all`)];
  for (let group; (group = trail.at(-1).cards.find(holds));) {
    trail.push(await get(`${path}/${group.span.join("-")}`));
  }
  const drawing = trail.at(-1);
  const open = (span) => amended({ group: span?.join("-"), node: null });

  function pick(card) {
    if (card.span) go(open(card.span));
    else if (card.outside) go(amended({ group: null, node: card.id }));
    else onPick(card);
  }

  const element = graph(drawing, { focus: [node], selected: node, onPick: pick });
  if (trail.length > 1) {
    const links = trail.map((each, k) => h("a", { href: open(k ? each.span : null) }, k ? each.name : "All"));
    element.append(h("nav.trail", { "aria-label": "Groups" }, links));
  }
  element.card = drawing.cards.find((card) => card.id === node);
  return element;
}
