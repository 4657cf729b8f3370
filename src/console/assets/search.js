// Search over receipts, and one receipt by its id.

import { get, path } from "./api.js";
import { empty, failure, fill, h } from "./dom.js";
import { feed } from "./feed.js";
import { entry } from "./record.js";
import { counted, links, shortId } from "./words.js";

const VIEWS_NAMED = 12;

// Each is its name in the API, its label, and an example or its choices.
const FIELDS = [
  ["resource", "Resource, URL or receipt", "example/app README.md"],
  ["source_version", "At version", "A whole SHA, ETag or digest"],
  ["agent", "Agent", "Any"],
  ["decision", "Decision", ["allowed", "held", "refused"]],
  ["kind", "Kind", ["read", "write"]],
  ["code", "Code", "not_granted"],
  ["since", "Since", "2h"],
  ["until", "Until", "2027-01-02T10:15"],
];

function form(query, agents) {
  const field = ([name, label, hint]) => {
    const control = Array.isArray(hint)
      ? h(
          "select",
          { name },
          new Option("Any", ""),
          hint.map((choice) => new Option(choice)),
        )
      : h("input", {
          name,
          placeholder: hint,
          spellcheck: "false",
          autocomplete: "off",
          list: name === "agent" && "agents",
        });
    control.value = query[name] ?? "";
    return h("label", label, control);
  };
  const onsubmit = (event) => {
    event.preventDefault();
    const criteria = Object.fromEntries(new FormData(event.target));
    const receipt = criteria.resource.trim().match(/^rc_\w{26}$/);
    const before = location.href;
    location.hash = receipt ? links.receipt(receipt[0]) : links.search(criteria);
    if (location.href === before) dispatchEvent(new Event("hashchange"));
  };
  const names = h(
    "datalist",
    { id: "agents" },
    agents.map(({ agent }) => new Option(agent)),
  );
  return h(
    "form.card.criteria",
    { role: "search", onsubmit },
    FIELDS.map(field),
    names,
    h("button.solid", "Search"),
  );
}

function tally(records, next) {
  const views = [...new Map(records.map((record) => [record.state_view_id, record.agent]))];
  const named = ([view, agent]) =>
    h("a.viewer", { href: links.view(view) }, h("strong", agent), " ", h("code", shortId(view)));
  return (
    records.length > 0 && [
      h(
        "span.muted",
        `${next ? "The newest " : ""}${counted(records.length, "receipt")}, in ${counted(views.length, "view")}`,
      ),
      views.slice(0, VIEWS_NAMED).map(named),
      views.length > VIEWS_NAMED && h("span.muted", "and more"),
    ]
  );
}

export async function searchPage(query) {
  const summary = h("div.tally", { role: "status" });
  const results = feed({
    list: h("ol.timeline.loose"),
    read: (cursor) => get("receipts", { ...query, cursor }),
    key: (record) => record.seq,
    draw: (record) => entry(record, { withView: true }),
    shown: (records, next) => fill(summary, tally(records, next)),
    none: empty(
      "No receipt matches",
      "Each word of a resource must be a whole segment of a URL or of a parameter.",
    ),
  });
  const [agents, found] = await Promise.all([get("agents"), results.then(({ element }) => element, failure)]);
  return {
    title: "Search",
    content: [
      h(
        "div.head",
        h(
          "div",
          h("h1", "Search"),
          h("p.muted", "Which views saw this file at this version? What was refused last night?"),
        ),
      ),
      form(query, agents.items),
      summary,
      found,
    ],
    focus: Object.keys(query).length ? null : "input",
  };
}

export async function receiptPage(id) {
  const record = await get(path`receipts/${id}`);
  const view = h("a", { href: links.view(record.state_view_id) }, h("code", record.state_view_id));
  return {
    title: "Receipt",
    content: [
      h(
        "div.head",
        h(
          "div",
          h("p.crumbs", h("a", { href: "#/views" }, "Views"), " / ", view),
          h("h1", "Receipt ", h("code.muted", shortId(record.receipt))),
        ),
      ),
      h("ol.timeline.loose", entry(record, { withView: true, isOpen: true })),
    ],
  };
}
