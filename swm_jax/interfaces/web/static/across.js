// Shows what each headline does across the markets, with each exclusive event's total.

import { BANDS, chart, pathSeries } from "./chart.js";
import { $, change, element, interval, linkTo, notesOf, percent, price, quiet, table, when, withReason } from "./dom.js";

const PANELS = 6;
const LEAST_MOVE = 0.0005; // A market that was not read is listed only if it moves this much.
const AFFECTED = 0.005; // A smaller move is under half of a usual tick.

export function showAcross({ impacts, totals, profits, notes }) {
  const names = [...new Set(impacts.map(({ name }) => name))];
  const own = (list, name) => list.filter((each) => each.name === name);
  $("answers").replaceChildren(
    ...(Object.keys(profits).length ? [profitsOf(impacts, profits, names)] : []),
    ...names.map((name, i) => section(name, `c${i}`, own(impacts, name), own(totals, name))),
    quiet("Alone is the market's own answer, before it was fitted to its event. A market that was not read only " +
      "follows its event. These are a model's associations, not proof of a cause."),
    notesOf({ notes }),
  );
}

function profitsOf(impacts, profits, names) {
  const dollars = (value) => (value <= -0.005 ? "−" : "+") + Math.abs(value).toFixed(2);
  const held = impacts.filter(({ profit }) => profit !== null);
  const rows = held.filter(({ name }) => name === names[0]).map(({ market_id, question }) => [
    [element("bdi", {}, question)],
    ...names.map((name) => dollars(held.find((each) => each.name === name && each.market_id === market_id).profit)),
  ]);
  return element("section", {},
    element("h3", {}, "Your expected profit from today's prices, in dollars"),
    element("ol", {}, ...names.map((name) => element("li", { dir: "auto" }, name))),
    table("profits", ["Position", ...names.map((_, i) => `#${i + 1}`)], [...rows, [["Total"], ...names.map((name) => dollars(profits[name]))]]));
}

function section(name, kind, impacts, totals) {
  const listed = impacts.filter(({ read, move }) => read || Math.abs(move) >= LEAST_MOVE);
  // The name of suppositions alone is no headline, so a link takes the news from the path.
  const link = ({ market_id, question, path }) =>
    linkTo({ market_id, day: path[0].day, news: path[0].news[0] ?? "", days: path.length }, element("bdi", {}, question));
  const rows = listed.map((impact) => {
    const { path, before_price, price_at, read, move } = impact, end = path.at(-1);
    const alone = read ? price(end.own_expected_price ?? end.own_price) : "not read";
    return [withReason(link(impact), path[0].reason), price(before_price), when(price_at), change(move),
      price(end.expected_price ?? end.price), alone, percent(path[0].weight), interval(end.outlook)];
  });
  const sums = totals.filter(({ markets }) => markets > 1).map((total) => {
    const { question, path } = impacts.find(({ event_id }) => event_id === total.event_id);
    const view = { view: "across", event_id: total.event_id, news: path[0].news[0] ?? "", days: path.length, date: $("as-of").value };
    return element("p", { className: "total" }, "The ", linkTo(view, `${total.markets} outcomes`), " of the event of “",
      element("bdi", {}, question), `” add up to ${price(total.before)} before and ${price(total.after)} after. ` +
      `Asked alone, they add up to ${price(total.own)}.`);
  });
  const title = element("h3", { dir: "auto" }, `What if: ${name}`);
  const all = table(`across-${kind}`, ["Market", "Now", "As of", "Move", "Expected", "Alone", "Weight", `Range on ${impacts[0].path.at(-1).day}`], rows);
  if (impacts.every(({ move }) => Math.abs(move) < AFFECTED)) {
    return element("section", {}, title,
      element("p", { className: "unaffected notice" }, `This headline affects no market. None is expected to move by as much as ${AFFECTED}.`),
      element("details", {}, element("summary", {}, "The markets that were tried"), all));
  }
  return element("section", {}, title,
    element("div", { className: "panels" }, ...listed.slice(0, PANELS).map((impact) => panel(impact, kind, link(impact)))),
    quiet(`The coloured line is the expected price after the headline. ${BANDS}`),
    ...sums, all);
}

function panel({ question, history, path }, kind, link) {
  const series = [
    { kind: "history", name: "", sign: "━", points: history },
    pathSeries(history.at(-1), path, { kind, name: "", sign: "━", fan: true }),
  ];
  return element("div", {}, element("h4", {}, link), chart(series, question));
}
