// Draws cards and edges where the server has placed them, in a frame that pans and zooms.

import { clamp, h, onDrag, onResize, svg } from "./dom.js";
import { duration } from "./format.js";
import { iconButton, legend, name } from "./widgets.js";

const MARGIN = 36;
const [LEAST_ZOOM, MOST_ZOOM, ZOOM_STEP] = [0.05, 2, 1.25];
const ARROW = 6;

const KINDS = {
  parameter: "input or output",
  contraction: "contraction",
  reduction: "reduction",
  elementwise: "elementwise",
  view: "view",
  movement: "movement",
  custom: "Python",
  group: "group",
};

/** `focus` lists the cards to bring into sight, the most important first. `onPick` gets the card that was clicked. */
export function graph(drawing, { focus = [], selected, onPick, keys = [] } = {}) {
  const cards = new Map(drawing.cards.map((card) => [card.id, card]));
  const elements = new Map(drawing.cards.map((card) => [card.id, cardElement(card, pick)]));
  const edges = drawing.edges.map((edge) => edgeElement(edge, cards));
  const lines = svg("svg.edges", { width: drawing.width, height: drawing.height }, edges);
  const sheet = h(".plane", [...elements.values()], lines);
  const frame = zoomable(sheet, drawing, focus.map((id) => cards.get(id)).filter(Boolean));

  function select(id) {
    elements.forEach((element, other) => element.classList.toggle("selected", other === id));
    drawing.edges.forEach((edge, k) =>
      edges[k].classList.toggle("selected", edge.from === id || edge.to === id),
    );
  }

  function pick(card) {
    select(card.id);
    onPick?.(card);
  }

  select(selected);
  const kinds = Object.entries(KINDS).filter(([kind]) => drawing.cards.some((card) => card.kind === kind));
  return h(".graph", frame, legend([...keys, ...kinds.map(([kind, label]) => [`kind-${kind}`, label])]));
}

function cardElement(card, pick) {
  const [left, top, width, height] = card.box.map((pixels) => `${pixels}px`);
  const looks = [`kind-${card.kind}`, card.change ?? "", card.outside ? "outside" : ""].join(" ");
  return h(
    "button.card",
    { class: looks, style: { left, top, width, height }, onclick: () => pick(card) },
    h(
      "span.head",
      h("b", card.title),
      h("span", { title: card.type }, card.seconds ? duration(card.seconds) : card.type),
    ),
    card.layer && h("span.layer", name(card.layer, 31)),
    card.lines.map((line) => h("span.detail", { title: line }, line)),
  );
}

function edgeElement(edge, cards) {
  const [source, target] = [cards.get(edge.from), cards.get(edge.to)];
  const middle = ({ box }) => box[0] + box[2] / 2;
  // An edge meets a card on the side that it comes from, so that several do not end in one point.
  const port = (card, toward) => middle(card) + clamp((toward - middle(card)) / 4, -60, 60);
  const start = [port(source, edge.via[0]?.[0] ?? middle(target)), source.box[1] + source.box[3]];
  const [x, y] = [port(target, edge.via.at(-1)?.[0] ?? middle(source)), target.box[1]];
  const points = [start, ...edge.via, [x, y - ARROW]];
  const curves = points.slice(1).map(([x1, y1], k) => {
    const [x0, y0] = points[k];
    return `C${x0} ${(y0 + y1) / 2} ${x1} ${(y0 + y1) / 2} ${x1} ${y1}`;
  });
  return svg(
    "g.edge",
    { class: edge.change },
    svg("path", { d: `M${start.join(" ")}${curves.join("")}` }),
    svg("polygon", { points: `${x - 3.5},${y - ARROW} ${x + 3.5},${y - ARROW} ${x},${y}` }),
  );
}

function zoomable(sheet, drawing, focus) {
  const extent = h(".extent", sheet);
  const scroller = h(".scroller", { tabindex: 0, "aria-label": "Graph" }, extent);
  let zoom = null;

  /** Puts a point of the drawing at a point of the frame. */
  function place(scale, [x, y], [left, top] = [scroller.clientWidth / 2, scroller.clientHeight / 2]) {
    zoom = clamp(scale, LEAST_ZOOM, MOST_ZOOM);
    extent.style.width = `${drawing.width * zoom + 2 * MARGIN}px`;
    extent.style.height = `${drawing.height * zoom + 2 * MARGIN}px`;
    sheet.style.transform = `translate(${MARGIN}px, ${MARGIN}px) scale(${zoom})`;
    scroller.scrollTo(x * zoom + MARGIN - left, y * zoom + MARGIN - top);
  }

  function zoomBy(factor, at = [scroller.clientWidth / 2, scroller.clientHeight / 2]) {
    const [outer, inner] = [scroller.getBoundingClientRect(), sheet.getBoundingClientRect()];
    place(
      zoom * factor,
      [(at[0] + outer.left - inner.left) / zoom, (at[1] + outer.top - inner.top) / zoom],
      at,
    );
  }

  const fitting = (size, room) => Math.min(1, (room - 2 * MARGIN) / size);
  const whole = () =>
    Math.min(fitting(drawing.width, scroller.clientWidth), fitting(drawing.height, scroller.clientHeight));

  onResize(scroller, () => {
    if (zoom !== null) return;
    // A graph opens at its full size, since any smaller its text cannot be read.
    const room = [scroller.clientWidth, scroller.clientHeight];
    const highest = Math.min(...drawing.cards.map(({ box }) => box[1]));
    const first = drawing.cards.filter(({ box }) => box[1] === highest);
    place(1, focus.length ? centre(focus, room) : [centre(first, room)[0], 0]);
  });
  onDrag(scroller, (dx, dy) => scroller.scrollBy(-dx, -dy));
  scroller.addEventListener(
    "wheel",
    (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const { left, top } = scroller.getBoundingClientRect();
      zoomBy(Math.exp(-clamp(event.deltaY, -30, 30) / 150), [event.clientX - left, event.clientY - top]);
    },
    { passive: false },
  );

  const buttons = h(
    ".zoom",
    iconButton("plus", "Zoom in", () => zoomBy(ZOOM_STEP)),
    iconButton("minus", "Zoom out", () => zoomBy(1 / ZOOM_STEP)),
    iconButton("fit", "Show all", () => place(whole(), [drawing.width / 2, drawing.height / 2])),
  );
  return [scroller, buttons];
}

/** The middle of the first card and of as many others as fit into the `room` with it. */
function centre([first, ...others], room) {
  const ends = (cards, axis) => {
    const all = cards.flatMap(({ box }) => [box[axis], box[axis] + box[axis + 2]]);
    return [Math.min(...all), Math.max(...all)];
  };
  const fit = (cards) =>
    room.every((size, axis) => ends(cards, axis)[1] - ends(cards, axis)[0] <= size - MARGIN / 2);
  const shown = others.reduce((cards, card) => (fit([...cards, card]) ? [...cards, card] : cards), [first]);
  return room.map((_, axis) => (ends(shown, axis)[0] + ends(shown, axis)[1]) / 2);
}
