// A list that is read page by page, and kept up to date without moving what a person is reading.

import { CONTROLS, failure, fill, h, keepingFocus } from "./dom.js";

// `read(cursor)` gives a page, `key` names an item, and `draw` makes its element. `tidy` may drop some items, and
// `shown` hears of every change.
export async function feed({
  list,
  read,
  key,
  draw,
  none,
  tidy = (items) => items,
  shown,
  more = "Show earlier",
}) {
  let [items, next, drawn, isExtended] = [[], null, new Map(), false];
  const [above, below] = [h("div.more"), h("div.more")];

  // The server hands back an empty page when it has looked for long enough.
  async function page(cursor) {
    let found = await read(cursor);
    while (!found.items.length && found.next) found = await read(found.next);
    return found;
  }

  function show(all, cursor) {
    [items, next] = [tidy(all), cursor];
    const rows = items.map((item) => {
      const [old, json] = [drawn.get(key(item)), JSON.stringify(item)];
      return [key(item), old?.json === json ? old : { json, element: draw(item) }];
    });
    drawn = new Map(rows);
    const elements = new Set(rows.map(([, row]) => row.element));
    keepingFocus(list, () => {
      [...list.children].filter((element) => !elements.has(element)).forEach((element) => element.remove());
      [...elements].forEach(
        (element, at) => list.children[at] === element || list.insertBefore(element, list.children[at]),
      );
    });
    list.hidden = !items.length;
    fill(below, next && h("button", { onclick: extend }, more), !items.length && none);
    shown?.(items, next);
  }

  async function extend(event) {
    event.target.disabled = isExtended = true;
    try {
      const [found, first] = [await page(next), items.length];
      show([...items, ...found.items], found.next);
      list.children[first]?.querySelector(CONTROLS)?.focus();
    } catch (error) {
      fill(below, failure(error), h("button", { onclick: extend }, "Try again"));
    }
  }

  async function refresh(fromTheTop) {
    const found = await page();
    const isBeingRead = isExtended || scrollY > 0 || list.matches(":focus-within, :has(details[open])");
    const joint = found.next ? items.findIndex((item) => key(item) === key(found.items.at(-1))) : -1;
    fill(above);
    if (fromTheTop || !isBeingRead || !found.next) show(found.items, found.next);
    else if (joint >= 0) show([...found.items, ...items.slice(joint + 1)], next);
    else fill(above, h("button", { onclick: () => refresh(true) }, "There is more that is new. Show it"));
  }

  await refresh(true);
  return { element: h("div", above, list, below), refresh: () => refresh(false) };
}
