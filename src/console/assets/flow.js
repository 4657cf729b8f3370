// The picture of a view: its sources on the left, and where things went on the right.

import { h, svg } from "./dom.js";
import { counted, holding, joined, labels, number, pathOf, place, reach, size } from "./words.js";

const MAX_NODES = 5;
// The order in which they matter, and what each is called.
const WAYS = { written: "sent", held: "waiting", disclosed: "shown to a model", refused: "refused" };

const weight = (strand) => strand.untrusted * 2 + strand.private;
const toneOf = (strand) =>
  strand.way !== "read" ? strand.way : strand.untrusted ? "untrusted" : strand.private ? "private" : "plain";

function node(strand) {
  const { way, connection, what, requests, bytes } = strand;
  const held = { authors: strand.untrusted && "anyone", visibility: strand.private && "private" };
  const amount =
    way === "read" ? [counted(requests, "read"), size(bytes)] : [`${number(requests)} ${WAYS[way]}`];
  return h(
    `li.${toneOf(strand)}`,
    h(
      "span.across",
      h("span.name", h("span.muted", connection), " ", h("strong", what)),
      h("span.chips", way === "read" ? labels(held) : reach(strand.reach)),
    ),
    h("span.across.amount", place(pathOf(strand.place).replace(/\/$/, "/…")), h("span", joined(amount))),
  );
}

// Returns a column, and the wires between it and the view. Its boxes have one height, so nothing is measured.
function side(title, strands, none, isInput) {
  const shown = strands.length > MAX_NODES ? strands.slice(0, MAX_NODES - 1) : strands;
  const rest = strands.slice(shown.length);
  const tones = [...shown.map(toneOf), ...(rest.length ? ["plain"] : [])];
  const wire = (tone, at) => {
    const offset = at - (tones.length - 1) / 2;
    const [outer, inner] = [50 + (offset * 100) / tones.length, 50 + (offset * 16) / tones.length];
    const [from, to] = isInput ? [outer, inner] : [inner, outer];
    return svg("path", { class: tone, d: `M0 ${from} C50 ${from} 50 ${to} 100 ${to}` });
  };
  const others = counted(
    rest.reduce((sum, strand) => sum + strand.requests, 0),
    "request",
  );
  const column = h(
    "ul.strands",
    { "aria-label": title },
    shown.map(node),
    rest.length > 0 && h("li.plain", h("span.name", `${rest.length} more`), h("span.amount", others)),
    !strands.length && h("li.none", none),
  );
  const wires = svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
    tones.map(wire),
  );
  return [column, h("div.wires", { "--rows": tones.length }, wires)];
}

export function picture({ strands, receipts, partial }, view) {
  const order = Object.keys(WAYS);
  const inputs = strands.filter(({ way }) => way === "read").sort((a, b) => weight(b) - weight(a));
  const outputs = strands
    .filter(({ way }) => way !== "read")
    .sort((a, b) => order.indexOf(a.way) - order.indexOf(b.way));
  return [
    h("div.heads", h("h2", "What it was shown"), h("h2", "Where things went")),
    h(
      "div.flow",
      side("Sources", inputs, "Nothing was read", true),
      h(
        "div.hub",
        h("strong", view.agent),
        h("span.muted", `version ${number(view.version)}`),
        h("span.chips", holding(view)),
      ),
      side("Destinations", outputs, "Nothing was sent", false).reverse(),
    ),
    partial && h("p.muted.note", `Drawn from the newest ${number(receipts)} receipts.`),
  ];
}
