// How values are worded, and the small parts that every page uses.

import { path, withQuery } from "./api.js";
import { h, sentence } from "./dom.js";

export const links = {
  view: (id, version) => path`#/views/${id}` + (version === undefined ? "" : path`@${version}`),
  approval: (id) => path`#/approvals/${id}`,
  receipt: (id) => path`#/receipts/${id}`,
  search: (criteria) => withQuery("#/search", criteria),
};

export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const shortId = (id) => `${id.slice(0, 3)}…${id.slice(-6)}`;
export const joined = (parts, between = " · ") =>
  parts.filter(Boolean).map((part, at) => [at > 0 && between, part]);

export function size(bytes) {
  const step = Math.min(4, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${Number((bytes / 1000 ** step).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][step]}`;
}

// The date is left out if it is today's.
export function time(at, isWhole) {
  const [day, clock] = [at.slice(0, 10), at.slice(11, 19)];
  const isToday = day === new Date().toISOString().slice(0, 10);
  return h("time", { datetime: at, title: at }, isToday && !isWhole ? clock : `${day} ${clock}`);
}

// Without the query, which could push the path out of sight.
export const pathOf = (url) => url.split("?")[0].replace(/^\w+:\/\/[^/]+(?=\/.)/, "");

// Where there is too little room it loses its start, which says the least.
export const place = (text) => h("span.place", { title: text }, h("code", text));

// One of the proxy's own sentences, which have names in backticks.
export const prose = (text) =>
  sentence(text)
    .split(/`([^`]+)`/)
    .map((part, at) => (at % 2 ? h("code", part) : part));

export const chip = (tone, words, title) => h(`span.chip.${tone}`, { title }, words);

export function labels({ authors, visibility }) {
  return [
    authors === "anyone" && chip("untrusted", "untrusted", "Anyone could have written it"),
    visibility === "private" && chip("private", "private", "Not everyone may see it"),
  ].filter(Boolean);
}

export const holding = (held) => (labels(held).length ? labels(held) : h("span.muted", "no labels"));

const REACHES = {
  isolated: "Stays in the agent's own workspace",
  team: "Makes work for someone",
  public: "Is visible to users",
  production: "Changes production",
  external: "Leaves the system",
  broad: "Could not be resolved",
};

export const meaningOf = (reach) => REACHES[reach];

export function reach(name) {
  const step = Object.keys(REACHES).indexOf(name);
  const steps = Object.keys(REACHES).map((_, at) => h(at <= step ? "i.on" : "i"));
  return step >= 0 && h("span.reach", { title: `Reach: ${REACHES[name]}` }, h("span.steps", steps), name);
}

export const state = (name) => h(name === "open" ? "span.state.on" : "span.state", name);

export function budget({ grant, connection, of, used, most, per_seconds: seconds }) {
  const amount = of === "bytes" ? size : number;
  const [length, unit] = [
    [86400, "d"],
    [3600, "h"],
    [60, "m"],
    [1, "s"],
  ].find(([length]) => seconds % length === 0);
  const share = most > 0 ? Math.min(1, used / most) : 1;
  const what = [of !== "bytes" && ` ${of}`, seconds && ` per ${seconds / length}${unit}`].filter(Boolean);
  return h(
    share >= 0.9 ? "div.budget.spent" : "div.budget",
    { title: grant },
    h("span", `${amount(used)} of ${amount(most)}`, h("span.muted", what, ` · ${connection}`)),
    h("span.meter", { "--share": `${share * 100}%` }),
  );
}

export function parameters(all) {
  const value = (given) => (given === null ? h("em", "unresolved") : [given].flat().join(", "));
  const one = ([name, given]) => h("span.parameter", h("span.muted", name), " ", h("code", value(given)));
  return Object.entries(all ?? {}).map(one);
}
