// The whole graph, as it came in and as each pass left it.

import { get } from "./data.js";
import { fill, h } from "./dom.js";
import { explorer } from "./explorer.js";
import { nodeDetails } from "./node.js";
import { panel } from "./panel.js";
import { link, place, remember } from "./route.js";
import { empty, section, segments } from "./widgets.js";

export const modelView = {
  name: "graph",
  title: "Graph",
  has: ({ compile }) => compile?.graphs.length > 0,
  vacant: () => empty("No graph", "This trace holds no graph."),
  open,
};

function open({ path, compile }) {
  const [canvas, details, choice] = [panel(), panel(), h("")];
  const hint =
    "The model as operations on whole tensors. Constants and weights are written inside their users.";
  const element = h(
    ".page",
    h(".columns.with-details", section("Graph", hint, canvas, choice), section("Node", "", details)),
  );
  const describe = (card) =>
    details.show(async () =>
      card
        ? nodeDetails(card, await get(`${path}/steps`))
        : empty("No node selected", "Click a node for its operands and layers, or a group to open it."),
    );

  function pick(card) {
    remember({ node: card.id, group: null });
    describe(card);
  }

  function show(params) {
    const number = place(params, "graph", compile.graphs.length);
    fill(
      choice,
      segments(compile.graphs.map((label, k) => [label, link("graph", { graph: k }), k === number])),
    );
    canvas.show(async () => {
      const drawing = await explorer(`${path}/graph/${number}`, params, pick);
      describe(drawing.card);
      return drawing;
    });
  }

  return { element, show };
}
