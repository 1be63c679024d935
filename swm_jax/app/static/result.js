// The API's answers, on the page. All text goes in as text, never as markup.

import { drawChart } from "./chart.js";

const SHOWN_PRICES = 60;
const COLOURS = 6;

export const $ = (id) => document.getElementById(id);

const price = (value) => (value === null ? "–" : value.toFixed(3));
const change = (value) => (value <= -0.0005 ? "−" : "+") + Math.abs(value).toFixed(3);
const percent = (value) => (value === null ? "–" : `${Math.round(100 * value)}%`);
const interval = (outlook) => `${price(outlook.lower)} to ${price(outlook.upper)}`;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const mark = (kind, sign) => element("b", { className: `mark ${kind}` }, sign);

function fillTable(table, names, rows) {
  const head = element("tr", {}, ...names.map((name) => element("th", { scope: "col" }, name)));
  const body = rows.map(([first, ...cells]) => {
    const row = element("tr", {}, element("th", { scope: "row" }, ...first));
    cells.forEach((text, i) => (row.appendChild(element("td", {}, text)).dataset.name = names[i + 1]));
    return row;
  });
  table.replaceChildren(element("thead", {}, head), element("tbody", {}, ...body));
  table.hidden = !rows.length;
}

function seriesOf({ market, no_news, simulations }, forecast) {
  const last = market.history.at(-1), { t } = market.target;
  const line = (kind, name, sign, points) => ({ kind, name, sign, points, shape: "polyline" });
  const ahead = (path) => [last, ...path.map((step, i) => ({ t: last.t + 86400 * (i + 1), p: step.price }))];
  const outlook = forecast ? forecast.outlook : no_news[0].outlook;
  const due = forecast ? t : last.t + 86400;
  return [
    outlook && {
      kind: "interval", name: `${percent(outlook.level)} interval`, sign: "◀", shape: "polygon",
      points: [last, { t: due, p: outlook.lower }, { t: due, p: outlook.upper }],
    },
    line("history", "Price", "━", market.history.slice(-SHOWN_PRICES)),
    line("no-news", "No news", "╍", ahead(no_news)),
    ...simulations.map((s, i) => ({ ...line(`c${i % COLOURS}`, "", "", ahead(s.path)), label: `${i + 1}` })),
    forecast && line("forecast", "Forecast", "●", [last, { t, p: forecast.price }]),
    market.target.p !== null && line("target", "What happened", "○", [market.target]),
  ].filter(Boolean);
}

function summaryOf({ market, no_news }, forecast) {
  const { price: next, outlook } = forecast ?? no_news[0];
  const name = forecast ? `Forecast for ${market.day}` : "With no news";
  const range = outlook
    ? `${percent(outlook.level)} interval ${interval(outlook)}, chance of a rise ${percent(outlook.rise_probability)}`
    : "no interval without a calibration";
  const happened = market.target.p === null ? "" : ` It went to ${price(market.target.p)}.`;
  return `Last price ${price(market.history.at(-1).p)}. ${name}: ${price(next)} (${range}).${happened}`;
}

function showWhatIfs({ no_news, simulations }) {
  const { outlook } = no_news[0];
  const row = (name, [first]) => [
    name, change(first.effect), percent(first.weight), price(first.price),
    ...(outlook ? [interval(first.outlook)] : []),
  ];
  const rows = simulations.map((s, i) =>
    row([mark(`c${i % COLOURS}`, `${i + 1}`), element("bdi", {}, s.news)], s.path));
  if (rows.length) rows.push(row([mark("no-news", "╍"), "No news"], no_news));
  const names = ["Headline", "Effect", "Weight", "Next price"];
  fillTable($("what-ifs"), outlook ? [...names, `${percent(outlook.level)} interval`] : names, rows);
}

function showNews(forecast, explanation) {
  const items = [...(forecast?.news ?? [])].sort((a, b) => b.weight - a.weight);
  const rows = items.map((item) => [
    [element("bdi", {}, item.title ?? "(untitled)")], change(item.effect), percent(item.weight),
  ]);
  if (rows.length) rows.push([["None of these"], change(0), percent(forecast.null_weight)]);
  fillTable($("news"), ["Headline", "Effect", "Weight"], rows);
  $("verdict").textContent = !forecast
    ? "Weighing the news needs an attributor. Start the server with one."
    : (explanation?.verdict ?? (rows.length ? "" : "There is no news for this day."));
}

let series = [];
const redraw = () => series.length && $("chart").clientWidth && drawChart($("chart"), series);
new ResizeObserver(redraw).observe($("chart"));

export function showFormAlone() {
  $("result").hidden = false;
  $("result").className = "failed";
}

export function showResult(simulation, forecast, explanation) {
  const { market } = simulation;
  $("result").hidden = false;
  $("result").className = "";
  $("title").textContent = market.question;
  $("invented").hidden = !market.invented;
  $("day-field").hidden = $("news-section").hidden = market.market_id === null;
  $("day").replaceChildren(...market.days.map((day) => new Option(day, day, false, day === market.day)));
  $("summary").textContent = summaryOf(simulation, forecast);
  series = seriesOf(simulation, forecast);
  redraw();
  const named = series.filter(({ name }) => name);
  $("legend").replaceChildren(
    ...named.map(({ kind, name, sign }) => element("li", { className: kind }, mark(kind, sign), name)));
  showWhatIfs(simulation);
  showNews(forecast, explanation);
  const notes = new Set([...simulation.notes, ...(forecast?.notes ?? [])]);
  $("notes").replaceChildren(...[...notes].map((note) => element("li", {}, note)));
}
