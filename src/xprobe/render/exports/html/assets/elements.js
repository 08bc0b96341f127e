// Builds the page's elements. Strings become text nodes, and nothing is ever parsed as HTML.

const report = JSON.parse(document.getElementById("data").textContent);

// Gives a node its attributes, listeners (`on`), style and children, and returns it.
function filled(node, { style = {}, on = {}, ...attributes }, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) node.setAttribute(name, value);
  }
  for (const [name, listener] of Object.entries(on)) node.addEventListener(name, listener);
  // The Content-Security-Policy forbids the style attribute, but allows setting properties.
  for (const [name, value] of Object.entries(style)) node.style.setProperty(name, value);
  return refill(node, children);
}

// Replaces a node's children. They may be nested in arrays, and falsy ones are left out.
function refill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function section(id, title, ...children) {
  return html("section", { id }, html("h2", {}, title), children);
}

function note(...children) {
  return html("p", { class: "note" }, children);
}

function code(text) {
  return html("code", {}, text);
}

// Returns a command, or some flags, that one click selects for copying.
function command(text) {
  return html("code", { class: "command" }, text);
}

// Joins the texts that are there.
function joined(texts, separator = " · ") {
  return texts.filter(Boolean).join(separator);
}

// Returns a note that a list holds only `shown` out of `count` items, or null if it is whole.
function cutNote({ shown, count }, what, rest = "") {
  if (shown.length === count) return null;
  const kept = `${number(shown.length)} of ${number(count)} ${what}`;
  return html("p", { class: "cut" }, `To stay small, this file holds ${kept}. ${rest}`);
}

// Returns a box for words. `onInput` gets a test of a text, or null if there are no words. A text
// passes if it has every word, in any order and case, and none of those that follow a minus.
function searchBox(label, onInput) {
  const input = ({ target }) => {
    const words = target.value.toLowerCase().split(/\s+/).filter((word) => word && word !== "-");
    const fits = (text) => (word) => (word[0] === "-" ? !text.includes(word.slice(1)) : text.includes(word));
    onInput(words.length ? (text) => words.every(fits(text.toLowerCase())) : null);
  };
  return html("input", { type: "search", placeholder: label, "aria-label": label, on: { input } });
}

// Returns a labelled drop-down list. `options` maps each value to its text.
function choice(label, options, onChange) {
  const items = Object.entries(options).map(([value, text]) => html("option", { value }, text));
  const on = { change: (event) => onChange(event.target.value) };
  return html("label", {}, `${label} `, html("select", { on }, items));
}

function legend(entries) {
  const item = ([color, text]) =>
    html("span", {}, html("i", { style: { background: colorOf(color) } }), text);
  return html("p", { class: "legend" }, entries.map(item));
}
