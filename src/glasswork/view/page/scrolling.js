// The window itself never scrolls, so the keys that would scroll it go to the main part of the view.

const PAGE = 0.9; // of the height, so that a line or two stay in sight

/** The actions by key. There are none if the focus is in something that the browser scrolls by itself. */
export function scrollKeys(focused) {
  for (let each = focused; each; each = each.parentElement) if (scrolls(each)) return {};
  const by = (pages) => () => {
    const element = mainScroller();
    element?.scrollBy(0, pages * PAGE * element.clientHeight);
  };
  return { PageDown: by(1), PageUp: by(-1), Home: by(-1e4), End: by(1e4) };
}

function scrolls(element) {
  return element.scrollHeight > element.clientHeight + 1 && getComputedStyle(element).overflowY === "auto";
}

/** The largest part that can scroll. */
function mainScroller() {
  const area = (element) => element.clientWidth * element.clientHeight;
  const parts = [...document.querySelectorAll("#view :is(.page, .panel, .code, .scroller, .side)")];
  return parts.filter(scrolls).sort((a, b) => area(b) - area(a))[0];
}
