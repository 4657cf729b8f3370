// The agents, each with the switch that stops it.

import { get, path, post, withQuery } from "./api.js";
import { confirm, empty, h } from "./dom.js";
import { feed } from "./feed.js";
import { links, time } from "./words.js";

export function stop(agent) {
  confirm({
    title: `Stop ${agent}?`,
    explanation:
      "All its views and their children are closed at once, and it gets no new one until it is resumed.",
    verb: "Stop agent",
    asksReason: true,
    act: (reason) => post(path`agents/${agent}/stop`, { reason }),
  });
}

function resume(agent) {
  confirm({
    title: `Resume ${agent}?`,
    explanation: "It may have new views. Those that were closed stay closed.",
    verb: "Resume agent",
    act: () => post(path`agents/${agent}/resume`),
  });
}

function row({ agent, stopped }) {
  const control = {
    "data-key": agent,
    "data-row": true,
    "aria-label": `${stopped ? "Resume" : "Stop"} ${agent}`,
  };
  return h(
    "li.row.of-agents",
    h("strong", agent),
    stopped
      ? h(
          "span",
          h("span.state.off", "stopped"),
          h("span.muted", ` by ${stopped.by} at `, time(stopped.at), stopped.reason && `: ${stopped.reason}`),
        )
      : h("span", h("span.state.on", "active")),
    h(
      "span.actions",
      h("a", { href: withQuery("#/views", { agent }) }, "Views"),
      h("a", { href: links.search({ agent, decision: "refused" }) }, "Refusals"),
      stopped
        ? h("button", { ...control, onclick: () => resume(agent) }, "Resume")
        : h("button.danger", { ...control, onclick: () => stop(agent) }, "Stop"),
    ),
  );
}

export async function agentsPage() {
  const agents = await feed({
    list: h("ul.rows"),
    read: () => get("agents"),
    key: ({ agent }) => agent,
    draw: row,
    none: empty("The config has no agent", h("code", "viewgate init"), " writes one."),
  });
  return {
    title: "Agents",
    content: [
      h(
        "div.head",
        h("div", h("h1", "Agents"), h("p.muted", "Stopping one cuts it off from every API at once.")),
      ),
      h("div.card.table", agents.element),
    ],
    refresh: agents.refresh,
  };
}
