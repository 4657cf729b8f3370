// The list of views.

import { get, withQuery } from "./api.js";
import { empty, h, tabs } from "./dom.js";
import { feed } from "./feed.js";
import { budget, counted, holding, links, shortId, state, time } from "./words.js";

const BUDGETS_SHOWN = 2;

function row(view) {
  return h(
    "li",
    h(
      "a.row.of-views",
      { href: links.view(view.view), "data-row": true },
      h(
        "span.who",
        h("strong", view.agent),
        h("span.muted", h("code", shortId(view.view)), view.parent && " · child", view.source && ` · ${view.source}`),
      ),
      state(view.state),
      h("span.chips", holding(view)),
      h("span.versions", counted(view.view_version, "version")),
      h(
        "span.budgets",
        view.budgets.slice(0, BUDGETS_SHOWN).map(budget),
        !view.budgets.length && h("span.muted", "no budget"),
      ),
      time(view.opened_at),
    ),
  );
}

export async function viewsPage(query) {
  const { agent } = query;
  const columns = h(
    "div.row.of-views.columns",
    { "aria-hidden": "true" },
    ["Agent", "State", "Labels", "Shown", "Budgets used", "Opened"].map((name) => h("span", name)),
  );
  const views = await feed({
    list: h("ul.rows"),
    read: (cursor) => get("views", { ...query, cursor }),
    key: (view) => view.view,
    draw: row,
    shown: (items) => (columns.hidden = !items.length),
    none: empty(
      query.open ? "No view is open" : "No views yet",
      "Start an agent with ",
      h("code", "viewgate run -- COMMAND"),
      " and it will appear here.",
    ),
  });
  const link = (open) => withQuery("#/views", { agent, open });
  return {
    title: "Views",
    content: [
      h(
        "div.head",
        h(
          "div",
          h("h1", "Views", agent && ` of ${agent}`),
          h("p.muted", "Each is one run of an agent, with all that it was shown."),
        ),
        tabs(
          "Which views",
          [
            ["All", link()],
            ["Open", link("true")],
          ],
          link(query.open),
        ),
      ),
      h("div.card.table", columns, views.element),
    ],
    refresh: views.refresh,
  };
}
