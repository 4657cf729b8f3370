// Builds the page. Every string goes through `text`, and nothing is ever parsed as markup.

// Control characters, and those that are invisible or turn text around. An emoji's selector is let through.
const UNSEEN = /((?:(?!\uFE0F)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])+)/u;
// Past this many runs in one string, they are spelled out but not highlighted.
const MAX_MARKS = 500;
const NAMES = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

const spell = (run) =>
  [...run].map((one) => NAMES[one] ?? `\\u{${one.codePointAt(0).toString(16)}}`).join("");

export const plain = (string) =>
  string
    .split(UNSEEN)
    .map((part, at) => (at % 2 ? spell(part) : part))
    .join("");

function text(string) {
  const parts = string.split(UNSEEN);
  if (parts.length > 2 * MAX_MARKS) return [plain(string)];
  return parts.map((part, at) => (at % 2 ? h("span.unseen", spell(part)) : part));
}

const isShown = (child) => child !== null && child !== undefined && child !== false && child !== "";

function add(element, children) {
  for (const child of children.flat(Infinity).filter(isShown)) {
    element.append(...(child instanceof Node ? [child] : text(String(child))));
  }
  return element;
}

function build(element, classes, children) {
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : plain(String(value)));
  }
  if (classes.length) element.classList.add(...classes);
  return add(element, children);
}

// h("a.quiet", { href }, "text"): the attributes may be left out.
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  return build(document.createElement(tag), classes, children);
}

export const svg = (tag, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), [], children);

// One line of a file, whose tabs are kept.
export const sourceLine = (line) => line.split("\t").map((part, at) => [at > 0 && new Text("\t"), part]);

export const CONTROLS = "a, button, summary";

// Runs `change`, and gives the focus back to the control that took the place of the one that had it.
export function keepingFocus(element, change) {
  const had = element.contains(document.activeElement) && document.activeElement;
  change();
  if (!had || document.activeElement === had) return;
  const name = (control) => control.dataset.key ?? control.getAttribute("href") ?? control.textContent;
  const heir = had.isConnected
    ? had
    : [...element.querySelectorAll(CONTROLS)].find((one) => name(one) === name(had));
  heir?.focus({ preventScroll: true });
}

export function fill(element, ...children) {
  keepingFocus(element, () => {
    element.replaceChildren();
    add(element, children);
  });
  return element;
}

// Returns a function that draws `element` again, but only if its data has changed.
export function redrawn(element, draw) {
  let drawn;
  return (...data) => {
    if (drawn !== (drawn = JSON.stringify(data))) fill(element, draw(...data));
  };
}

export const sentence = (words) =>
  words.replace(/^./, (first) => first.toUpperCase()).replace(/[^.?]$/, "$&.");
export const failure = (error) => h("p.notice.bad", { role: "alert" }, sentence(error.message));

// An element that is filled in when the answer comes.
export function later(promise) {
  const element = h("div", h("p.muted", "Loading…"));
  promise.catch(failure).then((children) => fill(element, children));
  return element;
}

export function facts(rows) {
  const shown = rows.filter((row) => row && [row[1]].flat(Infinity).some(isShown));
  return h(
    "dl.facts",
    shown.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

export const empty = (title, ...more) => h("div.empty", h("strong", title), h("p", more));

// `choices` are pairs of a title and a link.
export function tabs(label, choices, current) {
  const tab = ([title, href]) => h("a", { href, "aria-current": href === current && "true" }, title);
  return h("nav.tabs", { "aria-label": label }, choices.map(tab));
}

// Asks before something that can't be taken back. `act` gets the reason, if one is asked for.
export function confirm({ title, explanation, verb, asksReason, act }) {
  const [reason, said] = [h("input", { maxlength: 1000 }), h("div")];
  const onsubmit = (event) => {
    event.preventDefault();
    act(reason.value).then(
      () => dialog.close(),
      (error) => fill(said, failure(error)),
    );
  };
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    h(
      "form",
      { onsubmit },
      h("h2", title),
      h("p", explanation),
      asksReason && h("label", "Reason, for the record", reason),
      said,
      h(
        "div.actions",
        h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
        h("button.danger.solid", verb),
      ),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}
