// Makes elements. Strings only ever become text nodes, so no name from a model can be read as markup.

// Characters that would show as nothing, or turn the text after them around.
const UNSEEN = /(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu;

/** `h("a.chip", { href }, "text", child)`. The attributes may be left out, and empty children are skipped. */
export function h(selector, ...rest) {
  return build((tag) => document.createElement(tag), selector, rest);
}

export function svg(selector, ...rest) {
  return build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, rest);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child == null || child === false || child === "") continue;
    element.append(typeof child === "string" ? child.replace(UNSEEN, escaped) : child);
  }
  return element;
}

function escaped(character) {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
}

/** Calls `react` whenever the element gets a new size, its first included. */
export function onResize(element, react) {
  new ResizeObserver(() => element.clientWidth && requestAnimationFrame(react)).observe(element);
}

/** Calls `move` with each step of a drag. The click that ends a drag goes to nobody. */
export function onDrag(element, move) {
  const SLACK = 4; // pixels that a click may slip
  let last = null;
  let isDragging = false;
  element.addEventListener("pointerdown", (event) => {
    [last, isDragging] = [event.button === 0 ? event : null, false];
  });
  element.addEventListener("pointermove", (event) => {
    if (!last || !(event.buttons & 1)) return;
    const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
    if (!isDragging && Math.hypot(dx, dy) < SLACK) return;
    element.setPointerCapture(event.pointerId);
    [last, isDragging] = [event, true];
    move(dx, dy);
  });
  element.addEventListener("click", (event) => isDragging && event.detail && event.stopPropagation(), true);
}

export function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag || "div");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  element.classList.add(...classes);
  return fill(element, rest);
}
