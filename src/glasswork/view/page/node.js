// All that there is to say about one node of a graph.

import { h } from "./dom.js";
import { duration } from "./format.js";
import { layerLink } from "./levels.js";
import { facts } from "./widgets.js";

export function nodeDetails(card, { steps, owners }) {
  const mono = (text) => text && h("code", text);
  const layer = (text) => {
    const step = owners.find(([owned]) => owned === text)?.[1];
    if (step === undefined) return h("p", text);
    const time = steps[step].seconds ? `, which takes ${duration(steps[step].seconds)}` : "";
    return h("p", text, h("br"), h("a", { href: layerLink(text, step, steps) }, `In step ${step}${time}`));
  };
  const layers = card.layers?.length ? card.layers : [card.layer].filter(Boolean);
  return h(
    ".details",
    { class: `kind-${card.kind}` },
    h(".title", h("h1", card.title), h("span.tag", card.kind)),
    facts([
      ["Name", card.number !== undefined ? mono(`v${card.number}`) : null],
      ["Type", mono(card.type)],
      ["Attributes", mono(card.attributes)],
      [
        "Index map",
        card.kind === "view" ? mono(card.lines.filter((line) => !/^a = /.test(line)).join(" ")) : null,
      ],
    ]),
    card.operands?.length > 0 && [
      h("h3", "Operands"),
      facts(card.operands.map(([letter, text]) => [letter, mono(text)])),
    ],
    layers.length > 0 && [h("h3", "Layers"), layers.map(layer)],
  );
}
