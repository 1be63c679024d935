// Draws prices over time as SVG, with a readout of one day. A series' CSS class sets its colour.

import { dayOf, element, interval, mark, price, quiet } from "./dom.js";

const DAY = 86400;
const MARGIN = { left: 40, right: 26, top: 10, bottom: 24 };
const LABEL_HEIGHT = 13;
const UNLIKELY = 0.1; // A headline that is lighter than this is drawn faint and dotted.
// However long the history is, each day ahead gets this share of the width, up to a total.
const DAY_AHEAD = 0.06, ALL_AHEAD = 0.25;

export const BANDS = "From dark to light, the shaded bands should hold the price 50%, 80% and 90% of the time. " +
  "The brackets give the 90% range.";

// Turns a simulated path into a series that starts at the last price.
export function pathSeries(last, path, more) {
  const points = path.map((step, i) => ({ t: last.t + DAY * (i + 1), p: step.expected_price ?? step.price, outlook: step.outlook }));
  const faint = path[0].weight !== null && path[0].weight < UNLIKELY && Math.abs(points.at(-1).p - last.p) < 0.01;
  return { points: [{ ...last, isStart: true }, ...points], ...more, kind: more.kind + (faint ? " unlikely" : "") };
}

// Returns the share of the width that the days after the history get, and whether that stretches them.
function ahead(series) {
  const history = series[0].points, now = history.at(-1).t;
  const end = Math.max(...series.map(({ points }) => points.at(-1).t));
  const own = (end - now) / (end - history[0].t), least = Math.min(ALL_AHEAD, (DAY_AHEAD * (end - now)) / DAY);
  return { now, share: Math.max(own, least), isStretched: least > own };
}

// Names each line of a chart, and says what its bands mean.
export function keyOf(series) {
  const names = series.map(({ kind, sign, name, title }) => element("span", {}, mark(kind, sign), element("bdi", {}, title ?? name)));
  const hasBands = series.some(({ fan, points }) => fan && points.at(-1).outlook);
  const words = [hasBands && BANDS, ahead(series).isStretched && "The days ahead are drawn wider than the past."];
  return element("div", { id: "key" }, element("p", { className: "key" }, ...names), quiet(words.filter(Boolean).join(" ")));
}

// The first series is the history. Each has a `kind` (its CSS class), a `name`, a `sign`, and `points`
// as {t, p, outlook}. With `fan`, its ranges are drawn, and with `label`, its sign stands at its end.
export function chart(series, description) {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const readout = element("p", { className: "readout" });
  const box = element("div", { className: "chart", tabIndex: 0 }, svg, readout);
  box.setAttribute("role", "group");
  box.setAttribute("aria-label", `${description} The left and right arrow keys read out each day.`);
  readout.setAttribute("aria-live", "polite");
  svg.setAttribute("aria-hidden", "true");

  const byDay = new Map(series.flatMap((each) => each.points).map(({ t }) => [dayOf(t), t]));
  const times = [...byDay.values()].sort((a, b) => a - b);
  let chosen = times.length - 1, x = null, cursor = null;

  function choose(index) {
    chosen = Math.max(0, Math.min(times.length - 1, index));
    const day = dayOf(times[chosen]);
    const values = series.flatMap(({ kind, sign, name, points }) => {
      const point = points.find(({ t, isStart }) => !isStart && dayOf(t) === day);
      const range = point?.outlook ? ` (${interval(point.outlook)})` : "";
      return point ? [element("span", {}, mark(kind, sign), `${name} ${price(point.p)}${range}`)] : [];
    });
    readout.replaceChildren(element("b", {}, day), ...values);
    for (const end of ["x1", "x2"]) cursor?.setAttribute(end, x(times[chosen]));
  }

  new ResizeObserver(() => {
    if (!svg.getBoundingClientRect().width) return;
    ({ x, cursor } = draw(svg, series, times));
    choose(chosen);
  }).observe(box);
  const point = (event) => {
    const gaps = times.map((t) => Math.abs(x(t) - (event.clientX - svg.getBoundingClientRect().left)));
    choose(gaps.indexOf(Math.min(...gaps)));
  };
  for (const type of ["pointermove", "pointerdown"]) svg.addEventListener(type, (event) => x && point(event));
  box.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!step || event.altKey) return;
    event.preventDefault();
    choose(chosen + step);
  });
  choose(chosen);
  return box;
}

function add(parent, tag, attributes = {}, text = "") {
  const node = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

function priceTicks(prices, most) {
  const low = Math.min(...prices) - 0.005, high = Math.max(...prices) + 0.005;
  const cents = [1, 2, 5, 10, 20, 25, 50].find((step) => (100 * (high - low)) / step <= most);
  const first = Math.max(0, Math.floor((100 * low) / cents));
  const last = Math.min(100 / cents, Math.ceil((100 * high) / cents));
  return Array.from({ length: last - first + 1 }, (_, i) => ((first + i) * cents) / 100);
}

function draw(svg, series, times) {
  const { width, height } = svg.getBoundingClientRect();
  const reach = ({ points, fan }) => points.flatMap(({ p, outlook }) => [p, ...(fan && outlook ? outlook.quantiles : [])]);
  const ticks = priceTicks(series.flatMap(reach), height < 200 ? 3 : 6);
  const right = width - MARGIN.right, bottom = height - MARGIN.bottom;
  const { now, share } = ahead(series), split = right - share * (right - MARGIN.left);
  const x = (t) => (t < now
    ? split - ((split - MARGIN.left) * (now - t)) / (now - times[0])
    : split + ((right - split) * (t - now)) / (times.at(-1) - now));
  const y = (p) => bottom - ((bottom - MARGIN.top) * (p - ticks[0])) / (ticks.at(-1) - ticks[0]);
  const joined = (points) => points.map(({ t, p }) => `${x(t)},${y(p)}`).join(" ");

  svg.replaceChildren();
  for (const p of ticks) {
    add(svg, "line", { class: "grid", x1: MARGIN.left, x2: right, y1: y(p), y2: y(p) });
    add(svg, "text", { x: MARGIN.left - 6, y: y(p) + 4, "text-anchor": "end" }, p.toFixed(2));
  }
  let free = 0;
  for (const t of times) {
    if (x(t) < free) continue;
    const day = new Date(1000 * t).toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });
    add(svg, "text", { x: x(t), y: height - 4, "text-anchor": "middle" }, day);
    free = x(t) + 70;
  }

  const labels = [];
  for (const { kind, points, fan, label, sign } of series) {
    const group = add(svg, "g", { class: kind }), end = points.at(-1);
    for (const i of fan && end.outlook ? [0, 1, 2] : []) {
      const side = (index) => points.map(({ t, p, outlook }) => ({ t, p: outlook?.quantiles.at(index) ?? p }));
      add(group, "polygon", { points: joined([...side(i), ...side(-1 - i).reverse()]) });
    }
    add(group, "polyline", { points: joined(points) });
    add(group, "circle", { cx: x(end.t), cy: y(end.p), r: kind === "target" ? 6 : 3 });
    if (label) labels.push({ group, sign, at: y(end.p) + 4, move: Math.abs(end.p - points[0].p) });
  }
  // Only as many labels as fit are drawn, those of the largest moves. The readout has all of them.
  labels.sort((a, b) => b.move - a.move).splice(Math.floor((bottom - MARGIN.top) / LABEL_HEIGHT));
  let lowest = 0;
  labels.sort((a, b) => a.at - b.at).forEach(({ group, sign, at }, i) => {
    lowest = Math.min(Math.max(at, lowest + LABEL_HEIGHT), bottom - LABEL_HEIGHT * (labels.length - 1 - i));
    add(group, "text", { x: right + 8, y: lowest, "font-weight": "bold" }, sign);
  });
  return { x, cursor: add(svg, "line", { class: "cursor", y1: MARGIN.top, y2: bottom }) };
}
