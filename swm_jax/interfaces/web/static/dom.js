// Builds elements and writes numbers. All text is inserted as text, never as markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export const price = (value) => (value === null ? "–" : value.toFixed(3));
export const change = (value) => (value === null ? "–" : (value <= -0.0005 ? "−" : "+") + Math.abs(value).toFixed(3));
export const percent = (value) => (value === null ? "–" : `${Math.round(100 * value)}%`);
export const interval = (outlook) => (outlook ? `${price(outlook.lower)} to ${price(outlook.upper)}${outlook.due ? ` (due ${outlook.due})` : ""}` : "–");
export const dayOf = (t) => new Date(1000 * t).toISOString().slice(0, 10);
// A daily close is taken just after midnight, so only another price needs its time.
export const when = (t) => dayOf(t) + (t % 86400 < 60 ? "" : ` at ${new Date(1000 * t).toISOString().slice(11, 16)} UTC`);

export const mark = (kind, sign) => element("b", { className: `mark ${kind}` }, sign);
export const quiet = (text) => element("p", { className: "quiet" }, text);
export const linkTo = (view, ...children) => element("a", { href: `#${new URLSearchParams(view)}` }, ...children);
export const withReason = (name, reason) => [name, reason && element("small", { className: "quiet", dir: "auto" }, reason)];

// A browser would break a date at its hyphens, so a cell breaks only before a date or a time.
const inLines = (text) => text.replace(/ (?=\(due |at \d\d:|(?<=on )\d{4}-)/, "\n");

// Each row is the nodes of its name, and then the text of each cell.
export function table(id, names, rows) {
  const head = element("tr", {}, ...names.map((name) => element("th", { scope: "col" }, inLines(name))));
  const body = rows.map(([first, ...cells]) =>
    element("tr", {}, element("th", { scope: "row" }, ...first), ...cells.map((text) => element("td", {}, inLines(text)))));
  return stacked(element("table", { id }, element("thead", {}, head), element("tbody", {}, ...body)));
}

// Gives each cell its column's name, so that a narrow page can stack the cells of a row.
export function stacked(table) {
  for (const cell of table.querySelectorAll("td")) cell.dataset.name = table.rows[0].cells[cell.cellIndex].textContent;
  table.classList.add("stacked");
  return table;
}

export const notesOf = (...answers) =>
  element("ul", { id: "notes", className: "quiet" },
    ...[...new Set(answers.flatMap((answer) => answer?.notes ?? []))].map((note) => element("li", {}, note)));
