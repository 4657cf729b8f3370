// The inbox: what waits for a person, and one request with all that is needed to judge it.

import { get, path, post } from "./api.js";
import { empty, facts, failure, fill, h, sentence, sourceLine } from "./dom.js";
import { feed } from "./feed.js";
import { sources } from "./record.js";
import {
  counted,
  holding,
  joined,
  links,
  meaningOf,
  parameters,
  prose,
  reach,
  shortId,
  time,
} from "./words.js";

const LINES_AT_ONCE = 2000;
const PERIODS = {
  "": "Once",
  "15m": "This target, for 15 minutes",
  "1h": "This target, for an hour",
  "8h": "This target, for 8 hours",
};
const MARKS = { "+": "span.line.added", "-": "span.line.removed", "@": "span.line.hunk" };

function content(text) {
  const all = text.replace(/\n$/, "").split("\n");
  const diffStart = all.findIndex((line, at) => line.startsWith("--- ") && all[at + 1]?.startsWith("+++ "));
  const mark = (line, at) =>
    diffStart < 0 || at < diffStart ? null : at < diffStart + 2 ? MARKS["@"] : MARKS[line[0]];
  const [box, more] = [h("pre.content", { tabindex: 0 }), h("div")];
  function extend() {
    const from = box.children.length;
    box.append(
      ...all
        .slice(from, from + LINES_AT_ONCE)
        .map((line, at) => h(mark(line, from + at) ?? "span.line", sourceLine(line))),
    );
    const left = all.length - box.children.length;
    fill(
      more,
      left > 0 &&
        h(
          "p.notice.warn",
          `You have not seen all of it: ${counted(left, "more line")}.`,
          h("button", { onclick: extend }, "Show more"),
        ),
    );
  }
  extend();
  return text ? [more, box] : h("p.muted", "It has no body.");
}

// The bar that decides. It stays where it is afterwards, so that a second click can't land on another request.
function decision(id) {
  const bar = h("div.decide", { "aria-live": "polite" });
  const period = h(
    "select",
    { "aria-label": "What the approval covers" },
    Object.entries(PERIODS).map(([value, name]) => new Option(name, value)),
  );
  const [reason, said] = [
    h("input", {
      placeholder: "Reason for the agent (optional)",
      "aria-label": "Reason for a denial",
      maxlength: 1000,
    }),
    h("div.said"),
  ];
  let isOver = false;
  function end(tone, words) {
    const [hadFocus, link] = [
      bar.contains(document.activeElement),
      h("a", { href: "#/approvals" }, "Back to the inbox →"),
    ];
    fill(bar, h(`p.notice.${tone}`, h("span", words), link));
    if (hadFocus) link.focus();
  }
  async function decide(verb, body) {
    if (isOver) return;
    isOver = true;
    try {
      const { decision, by } = await post(path`approvals/${id}/${verb}`, body);
      end(decision === "approved" ? "good" : "bad", sentence(`${decision} by ${by}`));
    } catch (error) {
      isOver = false;
      fill(said, failure(error));
    }
  }
  fill(
    bar,
    said,
    h(
      "div.actions",
      h("button.solid", { onclick: () => decide("approve", { for: period.value || null }) }, "Approve"),
      period,
    ),
    h(
      "div.actions",
      reason,
      h("button.danger", { onclick: () => decide("deny", { reason: reason.value }) }, "Deny"),
    ),
  );
  async function check() {
    const error = isOver
      ? null
      : await get(path`approvals/${id}`).then(
          () => null,
          (error) => error,
        );
    if (isOver || ![404, 409].includes(error?.status)) return;
    isOver = true;
    end("warn", sentence(error.message));
  }
  return { bar, check };
}

function review(held, bar) {
  const [why, ...steps] = held.why;
  const section = (title, ...more) => h("section", h("h3", title), more);
  const trusted = held.sources.filter((one) => one.authors !== "anyone");
  return h(
    "article.card.review",
    h(
      "header",
      h("h2", held.operation, h("span.muted", ` on ${held.connection}`)),
      h("code", `${held.method} ${held.url}`),
    ),
    h("p.notice.warn", h("span", prose(`Held because ${why}`))),
    facts([
      [
        "From",
        joined(
          [
            h("strong", held.agent),
            h(
              "a",
              { href: links.view(held.view, held.view_version) },
              h("code", `${shortId(held.view)}@${held.view_version}`),
            ),
            holding(held.labels),
          ],
          " ",
        ),
      ],
      ["Reach", held.reach && [reach(held.reach), h("span.muted", ` · ${meaningOf(held.reach)}`)]],
      [
        "Why",
        steps.length > 0 &&
          h(
            "ul.why",
            steps.map((step) => h("li", step)),
          ),
      ],
      ["Target", parameters(held.params)],
      ["Can be undone", held.undo],
      ["Waiting since", [time(held.held_at), h("span.muted", ", until ", time(held.expires_at))]],
    ]),
    section("What it would send", content(held.content)),
    section(
      "Untrusted sources before it",
      held.untrusted.length
        ? sources(held.untrusted, held.view)
        : h("p.muted", "None: it was shown nothing that a stranger could have written."),
    ),
    trusted.length > 0 && section("Other recent sources", sources(trusted.slice(0, 5), held.view)),
    bar,
  );
}

export async function approvalsPage(chosen) {
  const pane = h("div.pane");
  let [waiting, open] = [[], null];
  const inbox = await feed({
    list: h("ul.rows"),
    read: (cursor) => get("approvals", { cursor }),
    key: (held) => held.id,
    draw: (held) =>
      h(
        "li",
        h(
          "a.row.of-holds",
          { href: links.approval(held.id), "data-row": true },
          h("strong", held.operation),
          time(held.held_at),
          h("span.muted", `${held.agent} on ${held.connection}`),
          reach(held.reach),
        ),
      ),
    shown: (items) => (waiting = items),
    none: empty("Nothing is waiting", "A request that reaches too far to go unattended will appear here."),
    more: "Show more",
  });

  async function update() {
    chosen ??= waiting[0]?.id;
    const link = (row) => row.getAttribute("href") === links.approval(chosen);
    inbox.element.querySelectorAll("a.row").forEach((row) => row.setAttribute("aria-current", link(row)));
    if (open) return waiting.some(({ id }) => id === chosen) || open.check();
    if (!chosen) return;
    history.replaceState(null, "", links.approval(chosen));
    open = decision(chosen);
    const gone = (error) => h("p.notice", sentence(error.message));
    fill(pane, await get(path`approvals/${chosen}`).then((held) => review(held, open.bar), gone));
  }

  await update();
  return {
    title: "Approvals",
    content: [
      h(
        "div.head",
        h("div", h("h1", "Approvals"), h("p.muted", "Nothing here is sent until someone says so.")),
      ),
      h("div.inbox", h("div.card.table", inbox.element), pane),
    ],
    refresh: () => inbox.refresh().then(update),
  };
}
