// One view, as it is now or as it stood at one version.

import { stop } from "./agents.js";
import { get, path, post, withQuery } from "./api.js";
import { confirm, empty, facts, h, redrawn, tabs } from "./dom.js";
import { feed } from "./feed.js";
import { picture } from "./flow.js";
import { entry, sources } from "./record.js";
import { budget, holding, links, number, shortId, state, time } from "./words.js";

const FILTERS = {
  Everything: {},
  Writes: { kind: "write" },
  Untrusted: { authors: "anyone" },
  Held: { decision: "held" },
  Refused: { decision: "refused" },
};

function close(id) {
  confirm({
    title: "Close this view?",
    explanation:
      "Its token stops working, its streams are cut and its holds are withdrawn. So are its children's.",
    verb: "Close view",
    act: () => post(path`views/${id}/close`),
  });
}

function heading(view) {
  return [
    h(
      "div",
      h("p.crumbs", h("a", { href: "#/views" }, "Views"), " / ", h("code", view.view)),
      h("div.named", h("h1", view.agent), state(view.state)),
    ),
    view.state === "open" &&
      h(
        "div.actions",
        h("button", { onclick: () => close(view.view) }, "Close view"),
        h("button.danger", { onclick: () => stop(view.agent) }, "Stop agent"),
      ),
  ];
}

function overview(view, rises, isEarlier) {
  const card = (title, ...content) => h("section.card", h("h2", title), content);
  return [
    card(
      "Run",
      facts([
        ["Opened", [time(view.opened_at), view.opening && [" by ", h("strong", view.opening.by)]]],
        view.closed_at ? ["Closed", time(view.closed_at)] : ["Expires", time(view.expires_at)],
        [
          "Child of",
          view.parent && h("a", { href: links.view(view.parent) }, h("code", shortId(view.parent))),
        ],
      ]),
    ),
    card(
      "Where its labels came from",
      rises.length
        ? sources(
            rises.flatMap((rise) => rise.record ?? []),
            view.view,
          )
        : h("p.muted", "It holds nothing untrusted or private."),
    ),
    card(
      isEarlier ? "Budgets used by now" : "Budgets used",
      view.budgets.length ? view.budgets.map(budget) : h("p.muted", "Its grants have no budgets."),
    ),
  ];
}

function riseAt(rises, seq) {
  const rise = rises.find((rise) => rise.seq === seq);
  const isMixed = rise?.authors === "anyone" && rise.visibility === "private";
  return (
    rise && [
      "From here the view holds ",
      holding(rise),
      isMixed && " so flow rules apply to its public writes",
    ]
  );
}

// An intent gives way to its outcome.
function settled(records) {
  const ended = new Set(records.filter(({ outcome }) => outcome !== "pending").map(({ receipt }) => receipt));
  return records.filter(({ outcome, receipt }) => outcome !== "pending" || !ended.has(receipt));
}

export async function viewPage(reference, query) {
  const [id, version] = reference.split("@");
  const stood = version && (await get(path`views/${id}/versions/${version}`));
  const before = stood ? stood.seq + 1 : undefined;
  const [head, cards, figure] = [h("div.head"), h("div.cards"), h("section.card.picture")];
  const [showHead, showCards, showFigure] = [
    redrawn(head, heading),
    redrawn(cards, overview),
    redrawn(figure, picture),
  ];
  let view, rises;

  async function describe() {
    let flow;
    [view, flow] = await Promise.all([get(path`views/${id}`), get(path`views/${id}/flow`, { before })]);
    rises = view.rises.filter(({ seq }) => !stood || seq < before);
    const { authors, visibility } = rises.at(-1) ?? {};
    showHead({ view: view.view, agent: view.agent, state: view.state });
    showCards(view, rises, Boolean(stood));
    showFigure(flow, {
      agent: view.agent,
      version: Number(version ?? view.view_version),
      authors,
      visibility,
    });
  }

  const timeline = await feed({
    list: h("ol.timeline"),
    async read(cursor) {
      const page = await get(path`views/${id}/records`, { ...query, cursor: cursor ?? before });
      // Afterwards, so that every rise among these records is known.
      if (!cursor) await describe();
      return page;
    },
    key: (record) => record.seq,
    tidy: settled,
    draw: (record) => entry(record, { rise: riseAt(rises, record.seq), isOpen: record.seq === stood?.seq }),
    none: empty("Nothing of this kind", "It will appear here as it happens."),
  });
  const here = links.view(id, version);
  const filters = Object.entries(FILTERS).map(([title, filter]) => [title, withQuery(here, filter)]);
  return {
    title: `${view.agent} ${shortId(id)}`,
    content: [
      head,
      stood &&
        h(
          "p.notice",
          h(
            "span",
            "This is the view as it stood at ",
            h("strong", `version ${version}`),
            ` of ${number(view.view_version)}, at `,
            time(stood.at),
            ".",
          ),
          h("a", { href: links.view(id) }, "Back to now →"),
        ),
      figure,
      cards,
      h(
        "div.head.lesser",
        h("h2", "Timeline ", h("span.muted", "newest first")),
        tabs("Kinds of record", filters, withQuery(here, query)),
      ),
      timeline.element,
    ],
    refresh: timeline.refresh,
  };
}
