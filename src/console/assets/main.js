// Signing in, choosing the page, and keeping it live.

import { agentsPage } from "./agents.js";
import { forget, get, session, signIn, signOut } from "./api.js";
import { approvalsPage } from "./approvals.js";
import { empty, failure, fill, h, plain, sentence } from "./dom.js";
import { receiptPage, searchPage } from "./search.js";
import { viewPage } from "./view.js";
import { viewsPage } from "./views.js";

const POLL_MS = 1000;
const one = (selector) => document.querySelector(selector);

// The page on show, and how things stood when it was last drawn.
let [page, drawnAt, turn] = [null, null, 0];

const standing = () => `${session.status.head} ${session.status.policy}`;

function signInPage(error) {
  const secret = h("input", { type: "password", autocomplete: "off", placeholder: "vgo_…", required: true });
  const said = h("div", error && failure(error));
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(secret.value).then(navigate, (error) => fill(said, failure(error)));
  };
  const content = h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    said,
    h("p", "On the proxy's machine, this prints a link that signs you in:"),
    h("pre", h("span.line", "viewgate console")),
    h("label", "Or paste an operator's token", secret),
    h("button.solid", "Sign in"),
  );
  return { title: "Sign in", content, focus: "input" };
}

async function choose() {
  const [, section, name, search] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/s);
  if (section === "sign-in") {
    history.replaceState(null, "", "#/views");
    const refused = await signIn(name).then(
      () => null,
      (error) => error,
    );
    return refused && !session.token ? signInPage(refused) : choose();
  }
  if (!session.token) return signInPage();
  session.status = await get("status");
  const [id, query] = [decodeURIComponent(name), Object.fromEntries(new URLSearchParams(search))];
  if (section === "approvals") return approvalsPage(id || undefined);
  if (section === "search") return searchPage(query);
  if (section === "receipts") return receiptPage(id);
  if (section === "agents") return agentsPage();
  return id ? viewPage(id, query) : viewsPage(query);
}

function frame(isLive) {
  const { status } = session;
  one(".bar nav").hidden = one(".session").hidden = !status;
  document.title = plain(`${status?.waiting ? `(${status.waiting}) ` : ""}${page.title} · Viewgate`);
  if (!status) return;
  fill(one("#operator"), status.operator);
  fill(one("#waiting"), status.waiting).hidden = !status.waiting;
  const [pulse, words] = [one("#pulse"), isLive ? "Live" : "Not connected"];
  if (pulse.textContent !== words) fill(pulse, words).className = isLive ? "state on" : "state off";
  for (const link of document.querySelectorAll(".bar nav a")) {
    link.setAttribute("aria-current", (location.hash || "#/views").startsWith(link.hash) && "page");
  }
}

async function navigate() {
  const own = ++turn;
  const chosen = await choose().catch((error) => {
    if (error.status === 401) return (forget(), signInPage({ message: "Your session has ended." }));
    const content = h("div.card", empty("This page can't be shown", sentence(error.message)));
    // The console may only be restarting.
    return { title: "Error", content, refresh: error.status === 0 ? navigate : null };
  });
  if (own !== turn) return;
  // Another filter of the same page keeps the reader's place.
  const isRefiltered = page?.title === chosen.title && document.activeElement.matches(".tabs a");
  [page, drawnAt] = [chosen, chosen.refresh === navigate || !session.status ? null : standing()];
  fill(one("main"), page.content);
  frame(chosen.refresh !== navigate);
  if (isRefiltered) return;
  one("main").tabIndex = -1;
  one(page.focus ? `main ${page.focus}` : "main").focus({ preventScroll: true });
  scrollTo(0, 0);
}

let isPolling = false;

// A tab that is not in sight asks for nothing.
async function poll() {
  if (document.hidden || isPolling || !page || !(session.status || page.refresh)) return;
  isPolling = true;
  try {
    session.status = await get("status");
    const [shown, now] = [page, standing()];
    if (drawnAt !== now) await shown.refresh?.();
    if (shown === page) drawnAt = now;
    frame(true);
  } catch (error) {
    if (error.status === 401) await navigate();
    else frame(false);
  } finally {
    isPolling = false;
  }
}

function shortcut(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select, dialog")) return;
  const step = { j: 1, k: -1 }[event.key];
  if (step) {
    const rows = [...document.querySelectorAll("[data-row]")];
    const at = rows.findIndex((row) => row.closest("li").contains(document.activeElement));
    rows[Math.max(0, at + step)]?.focus();
  } else if (event.key === "/") {
    event.preventDefault();
    if (one("[role=search]")) one("[role=search] input").focus();
    else location.hash = "#/search";
  }
}

one("#sign-out").addEventListener("click", () => signOut().then(navigate, navigate));
addEventListener("hashchange", navigate);
addEventListener("storage", navigate);
addEventListener("keydown", shortcut);
addEventListener("acted", poll);
document.addEventListener("visibilitychange", poll);
setInterval(poll, POLL_MS);
navigate();
