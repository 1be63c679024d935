// Shows one market: its forecast, its what-ifs, and the news of its day.

import { chart, keyOf, pathSeries } from "./chart.js";
import { $, change, element, interval, mark, notesOf, percent, price, quiet, table, when, withReason } from "./dom.js";

const COLOURS = 6;
const MOST_FANS = 3; // More fans than this would hide each other.

// A model that gives ranges knows the size of a move only roughly, so we round its prices.
// Near 0 or 1, two places would round them all to the same.
const places = (...values) => (values.some((value) => value < 0.05 || value > 0.95) ? 3 : 2);
const about = (value) => `about ${value.toFixed(places(value))}`;
const range = (ends) => (ends ? ends.map((end) => end.toFixed(places(...ends))).join(" to ") : "–");
const isRough = (results) => results.some((result) => result.range);
const headline = (text, reason) => withReason(element("bdi", {}, text), reason);

export function showMarket({ simulation, forecast, explanation }) {
  $("summary").textContent = summaryOf(simulation, forecast);
  $("move").replaceChildren(...(explanation ? moveOf(explanation) : []));
  const series = seriesOf(simulation, forecast);
  $("chart").replaceChildren(chart(series, $("summary").textContent), keyOf(series));
  $("answers").replaceChildren(
    ...(simulation.simulations.length ? whatIfs(simulation) : []),
    everyDay(simulation),
    ...(simulation.market.market_id === null ? [] : [news(forecast, explanation)]),
    notesOf(simulation, forecast, explanation),
  );
}

function moveOf({ day, before_price, move, verdict }) {
  const way = move ? `${move > 0 ? "rose" : "fell"} from ${price(before_price)} to` : "stayed at";
  return [element("b", {}, `On ${day} the price ${way} ${price(before_price + move)}. `), element("bdi", { id: "verdict" }, verdict)];
}

function seriesOf({ market, no_news, simulations }, forecast) {
  const last = market.history.at(-1), fan = simulations.length <= MOST_FANS;
  const next = forecast && { t: market.target.t, p: forecast.price, outlook: forecast.outlook };
  return [
    { kind: "history", name: "Price", sign: "━", points: market.history },
    pathSeries(last, no_news, { kind: "no-news", name: "No news", sign: "╍", fan: !(fan && simulations.length) }),
    ...simulations.map((s, i) => pathSeries(last, s.path, { kind: `c${i % COLOURS}`, name: "", title: s.news, sign: `${i + 1}`, label: true, fan })),
    next && { kind: "forecast", name: "Forecast", sign: "●", points: [{ ...last, isStart: true }, next], fan: true },
    market.target.p !== null && { kind: "target", name: "What happened", sign: "○", points: [market.target] },
  ].filter(Boolean);
}

function summaryOf({ market, no_news }, forecast) {
  const { price: next, outlook } = forecast ?? no_news[0];
  const name = forecast ? `Forecast for ${market.day}` : "With no news";
  const width = outlook ? ` (${percent(outlook.level)} range ${interval(outlook)}, chance of a rise ${percent(outlook.rise_probability)})` : "";
  const happened = market.target.p === null ? "" : ` It went to ${price(market.target.p)}.`;
  const last = market.history.at(-1);
  return `Last price ${price(last.p)} on ${when(last.t)}. ${name}: ${isRough(forecast?.news ?? []) ? about(next) : price(next)}${width}.${happened}`;
}

function whatIfs({ no_news, simulations }) {
  const { outlook } = simulations[0];
  const rough = isRough(simulations), weighed = no_news[0].expected_price !== null;
  const columns = [
    weighed && ["Expect", (step) => (step.news.length ? step.expect : "–")],
    weighed && ["Expected price", (step) => (rough ? about : price)(step.expected_price)],
    ["Weight", (step) => percent(step.weight)],
    !rough && ["Effect", (step) => change(step.effect)],
    rough ? ["If the cause (80%)", (step) => range(step.range)] : ["If the cause", (step) => price(step.price)],
    outlook && [`${percent(outlook.level)} range`, (step) => interval(step.outlook)],
  ].filter(Boolean);
  const row = (name, [first]) => [name, ...columns.map(([, cell]) => cell(first))];
  const rows = simulations.map((s, i) => row([mark(`c${i % COLOURS}`, `${i + 1}`), ...headline(s.news, s.reason)], s.path));
  rows.push(row([mark("no-news", "╍"), "No news"], no_news));
  return [
    table("what-ifs", ["On the first day", ...columns.map(([name]) => name)], rows),
    quiet("The weight is the chance that the headline is the cause of the day's move. The expected price and the " +
      "path in the chart count its effect by that chance. These are a model's associations, not proof of a cause."),
  ];
}

function everyDay({ no_news, simulations }) {
  const paths = [no_news, ...simulations.map((s) => s.path)];
  const cell = (step) => `${price(step.expected_price ?? step.price)} (${interval(step.outlook)})`;
  const rows = no_news.map(({ day }, i) => [[day], ...paths.map((path) => cell(path[i]))]);
  const days = table("every-day", ["Day", "No news", ...simulations.map((_, i) => `Headline ${i + 1}`)], rows);
  return element("details", {}, element("summary", {}, "Each day's price and range"), element("div", { className: "scroll" }, days));
}

function news(forecast, explanation) {
  const answer = explanation ?? forecast, items = [...(answer?.news ?? [])].sort((a, b) => b.weight - a.weight);
  const weights = (before, weight) => (explanation ? [before, weight] : [weight]).map(percent);
  const rough = isRough(items);
  const rows = items.map((item) => [
    headline(item.title ?? "(untitled)", item.reason), rough ? range(item.range) : change(item.effect), ...weights(item.prior, item.weight),
  ]);
  if (rows.length) rows.push([["None of these"], rough ? "–" : change(0), ...weights(forecast.null_weight, answer.null_weight)]);
  const lead = !forecast ? "Weighing the news needs an attributor. Start the server with one."
    : rows.length ? "A weight is the chance that the headline is the cause of the day's move."
    : "There is no news for this day.";
  const names = explanation ? ["Weight before the move", "Weight after it"] : ["Weight"];
  return element("section", {}, element("h3", {}, "The day's news"), quiet(lead),
    rows.length && table("news", ["Headline", rough ? "If the cause (80%)" : "Effect", ...names], rows));
}
