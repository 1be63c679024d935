// The view lives in one place, the URL's fragment. Every control writes there, and `show` draws
// whatever it says. So a link reproduces a view, and Back undoes a step.

import { showAcross } from "./across.js";
import { showBrief } from "./brief.js";
import { $, dayOf, element, linkTo, price } from "./dom.js";
import { showMarket } from "./market.js";

const PASTED = ["question", "prices", "date", "rules"];
const FIELDS = { days: "Days ahead", day: "Day", date: "Day", now: "Day", prices: "Prices", question: "Question", rules: "Rules", news: "Headlines", suppose: "Suppose", since: "Moves since" };
const TYPING_MS = 200;
const DAY = 86400;

let loaded = null;
// This cancels the requests of a view that the user has left, and the server then stops their work.
let asking = new AbortController();
let latestSearch = 0, typing = 0;
let briefed = null; // The address of the finished brief that the page holds.

async function call(route, body, signal) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const request = { headers, signal, ...(body && { method: "POST", body: JSON.stringify(body) }) };
  const response = await fetch(`api/${route}`, request).catch(() => {
    throw new Error("The server does not answer. Check that it is running, and try again.");
  });
  if (response.ok) return response.json();
  if (response.status === 401) {
    $("token-form").hidden = false;
    $("token").focus();
    throw new Error(token ? "That token is wrong. Enter it again." : "Enter this server's token.");
  }
  const fault = await response.json().catch(() => ({ error: `The server failed (${response.status}). See its log.` }));
  const name = FIELDS[fault.field?.match(/\w+/)[0]];
  throw new Error(name ? `${name}: ${fault.error}` : fault.error);
}

function report({ status = "", error = "" } = {}) {
  $("status").textContent = status;
  $("error").textContent = error;
  $("fault").hidden = !error;
  if (error) $("fault").scrollIntoView({ block: "nearest" });
}

// Reads the view from the URL. A link that was cut short or edited still gives a usable one.
function currentView() {
  const given = new URLSearchParams(location.hash.slice(1));
  const pick = (keys) => Object.fromEntries(keys.filter((key) => given.get(key)).map((key) => [key, given.get(key)]));
  const days = Number(given.get("days"));
  const [kind, subject] =
    given.get("view") === "across" ? ["across", pick(["view", "event_id", "date"])]
    : given.get("market_id") ? ["market", pick(["market_id", "day"])]
    : given.get("question") || given.get("prices") ? ["market", pick(PASTED)]
    : loaded?.markets && loaded.attributor ? ["brief", pick(["day", "since"])]
    : ["empty", {}];
  const isValid = Number.isInteger(days) && days >= 1 && days <= Number($("days").max);
  const [news, suppose] = ["news", "suppose"].map((key) => given.getAll(key).filter((x) => x.trim()));
  return { kind, subject, news, suppose, days: isValid ? days : Number($("days").defaultValue) };
}

function addressOf({ subject, news, suppose = [], days }) {
  const lines = [...news.map((text) => ["news", text]), ...(subject.view ? suppose : []).map((text) => ["suppose", text])];
  const pairs = [...Object.entries(subject).filter(([, value]) => value), ...lines, ["days", days]];
  return `#${new URLSearchParams(pairs)}`;
}

// Shows a view. `answer` selects what to bring on screen, since on a phone it is far below the forms.
async function go(address, answer) {
  keepScroll();
  if (address !== location.hash) history.pushState(null, "", address);
  fillForms();
  const isShown = await show();
  if (isShown && answer) document.querySelector(answer)?.scrollIntoView({ block: "nearest" });
}

// The browser would restore the position before the view is drawn, so the page does it.
history.scrollRestoration = "manual";
function keepScroll() {
  if ($("result").getAttribute("aria-busy") === "false") history.replaceState({ scrollY }, "");
}

async function showAgain() {
  const top = history.state?.scrollY;
  fillForms();
  if ((await show()) && top !== undefined) scrollTo(0, top);
}

// Puts the day in the address, so that it shows the same view tomorrow.
function pin(address) {
  history.replaceState(history.state, "", address);
  markCurrent();
}

function fillDate() {
  const { subject } = currentView(), day = subject.date ?? subject.day ?? "";
  // Setting even the same value would end a number that is half typed.
  if ($("as-of").value !== day) $("as-of").value = day;
  if ($("since").value !== (subject.since ?? "")) $("since").value = subject.since ?? "";
}

// Returns the view that the forms describe, for this subject.
function typed(subject) {
  const [news, suppose] = ["headlines", "suppose"].map((id) => $(id).value.split("\n").map((line) => line.trim()).filter(Boolean));
  return { subject, news, suppose, days: $("days").checkValidity() ? $("days").value : currentView().days };
}

const pasted = () => Object.fromEntries(PASTED.map((key) => [key, $(key).value]));

function fillForms() {
  const { kind, subject, news, suppose, days } = currentView(), isPasted = kind === "market" && !subject.market_id;
  if (isPasted) for (const key of PASTED) $(key).value = subject[key] ?? "";
  $("paste").open ||= isPasted;
  $("headlines").value = news.join("\n");
  $("suppose").value = suppose.join("\n");
  $("days").value = days;
  fillDate();
  markCurrent();
}

function markCurrent() {
  const { kind, subject, news, days } = currentView(), day = Date.parse(subject.day) / 1000;
  // A market's day is that of its forecast, which starts from the prices of the day before.
  const date = kind === "across" ? subject.date : day ? dayOf(kind === "market" ? day - DAY : day) : "";
  $("to-across").href = addressOf({ subject: { view: "across", date }, news, days });
  const set = (link, isCurrent) => (isCurrent ? link.setAttribute("aria-current", "page") : link.removeAttribute("aria-current"));
  for (const link of $("found").querySelectorAll("a")) set(link, link.dataset.market === subject.market_id);
  for (const name of ["brief", "across"]) set($(`to-${name}`), kind === name);
}

function setTitle(text) {
  $("title").textContent = text;
  document.title = [text, "Social World Models"].filter(Boolean).join(" · ");
}

function showHeading(market, day) {
  setTitle(market.question);
  $("invented").hidden = !market.invented;
  $("suggest").hidden = !market.headlines_to_try.length;
  $("suggest").value = market.headlines_to_try.join("\n");
  $("closed").hidden = market.open;
  $("closed").textContent = `This market is no longer open here. Its last price is from ${market.last_day}, so this is a view of the past.`;
  $("to-event").hidden = !market.event_id || market.event_id === market.market_id;
  // A date would start the event from that day's close, and not from the latest prices.
  const dated = market.open && market.target.p === null ? {} : { date: dayOf(market.history.at(-1).t) };
  $("to-event").href = addressOf({ ...currentView(), subject: { view: "across", event_id: market.event_id, ...dated } });
  // The list is left alone if it is the same, or it would undo a key that was pressed meanwhile.
  if ([...$("day").options].map(({ value }) => value).join() !== market.days.join()) {
    $("day").replaceChildren(...market.days.map((each) => new Option(each)));
  }
  $("day").value = day;
}

const held = () => $("positions").value.trim() || null;
const briefAddress = (day, since) => `#${new URLSearchParams({ day: day ?? "", ...(since && { since }) })}`;

const VIEWS = {
  empty: async () => setTitle(""),

  async brief({ subject: { day, since } }, ask) {
    setTitle("Brief");
    if (briefAddress(day, since) === briefed) return;
    briefed = null;
    briefed = briefAddress(dayOf((await showBrief(day, ask, { since, positions: held() })).now), since);
    pin(briefed);
    if (!day) fillDate();
  },

  async across(view, ask) {
    const { subject, news, suppose, days } = view, { event_id } = subject;
    setTitle(event_id ? "One headline across an event" : "One headline across all markets");
    const { last_day } = await ask("loaded"), date = subject.date ?? last_day;
    pin(addressOf({ ...view, subject: { ...subject, date } }));
    if (!subject.date) fillDate();
    if (!news.length && !suppose.length) return $("answers").replaceChildren();
    // The last day starts from the latest prices, as one market does, and not from its close.
    const answer = await ask("across", { event_id, date: date === last_day ? null : date, news, suppose, positions: held(), days });
    const favourite = answer.impacts.reduce((a, b) => (b.before_price > a.before_price ? b : a));
    if (event_id) setTitle(`One headline across the event of “${favourite.question}”`);
    showAcross(answer);
  },

  async market(view, ask) {
    const { subject, news, days } = view;
    if (!subject.market_id && !(subject.question && subject.prices)) throw new Error("Give a question and its prices, under Paste a market.");
    const simulation = await ask("simulate", { ...subject, news, days }).catch(async (error) => {
      // Show as much as still can be shown: the market without the headlines, or else its days.
      const bare = await ask("simulate", { ...subject, days }).catch(() => null);
      const latest = bare ?? (subject.day && (await ask("simulate", { market_id: subject.market_id }).catch(() => null)));
      if (latest) showHeading(latest.market, bare?.market.day ?? "");
      if (bare) showMarket({ simulation: { ...bare, market: { ...bare.market, market_id: null } } });
      throw Object.assign(error, { isPartly: Boolean(bare), hasHeading: Boolean(latest) });
    });
    const { market_id, day, target, history: prices } = simulation.market;
    const dated = market_id === null ? { ...subject, date: dayOf(prices.at(-1).t) } : { market_id, day };
    const forecast = loaded.attributor && market_id !== null ? await ask("forecast", dated) : null;
    const explanation = forecast && target.p !== null ? await ask("explain", dated) : null;
    pin(addressOf({ ...view, subject: dated }));
    showHeading(simulation.market, day);
    showMarket({ simulation, forecast, explanation });
    $("market").hidden = false;
  },
};

// Returns whether the view was drawn, with no fault and before the user left it.
async function show() {
  asking.abort();
  const view = currentView(), { kind, subject } = view, { signal } = (asking = new AbortController());
  const ask = async (route, body) => {
    const answer = await call(route, body, signal);
    signal.throwIfAborted();
    return answer;
  };
  if ($("result").dataset.kind !== kind) {
    for (const id of ["market", "invented", "suggest", "closed", "to-event"]) $(id).hidden = true;
    $("answers").replaceChildren();
    setTitle("");
  }
  $("result").dataset.kind = kind;
  for (const name of ["empty", "brief"]) $(name).hidden = kind !== name;
  $("heading").hidden = kind === "empty";
  $("what-if").hidden = $("title").hidden = kind === "empty" || kind === "brief";
  $("day-field").hidden = !subject.market_id;
  $("as-of-field").hidden = kind === "market";
  $("since-field").hidden = kind !== "brief";
  $("suppose-field").hidden = kind !== "across";
  $("result").setAttribute("aria-busy", "true");
  report({ status: "Working…" });
  try {
    await VIEWS[kind](view, ask);
    if (signal.aborted) return;
    report();
  } catch (error) {
    if (signal.aborted) return;
    // Remove the earlier answers, which would look like answers to this request.
    $("market").hidden = !error.isPartly;
    if (!error.isPartly) $(kind === "brief" ? "brief" : "answers").replaceChildren();
    if (kind === "market" && !error.hasHeading) $("heading").hidden = true;
    report({ error: error.message });
  }
  $("result").setAttribute("aria-busy", "false");
  return $("fault").hidden;
}

async function search() {
  const mine = ++latestSearch;
  const { total, markets } = await call(`markets?${new URLSearchParams({ q: $("search").value })}`);
  if (mine !== latestSearch) return;
  $("found").replaceChildren(...markets.map((market, i) => {
    const state = market.open ? "open" : `last price on ${market.last_day}`;
    const facts = market.price === null ? "No price" : `${price(market.price)}, ${state}`;
    const event = market.event_id === market.market_id ? "" : `, event ${market.event_id}`;
    const link = linkTo({ market_id: market.market_id }, element("bdi", {}, market.question), element("small", { className: "quiet" }, facts + event));
    link.dataset.market = market.market_id;
    link.tabIndex = i ? -1 : 0; // Tab reaches the first, and the arrow keys reach the others.
    return element("li", {}, link);
  }));
  markCurrent();
  $("found-count").textContent = !total
    ? "No market matches. Try other words."
    : `Markets: ${total}${total > markets.length ? `, of which these are the first ${markets.length}` : ""}`;
}

async function start() {
  loaded = await call("loaded");
  $("token-form").hidden = true;
  $("invented-models").hidden = !loaded.invented;
  $("search-form").hidden = $("to-across").hidden = $("holdings").hidden = !loaded.markets;
  $("to-brief").hidden = !(loaded.markets && loaded.attributor);
  $("paste").open ||= !loaded.markets;
  await search();
  await showAgain();
}

const reporting = (action) => async (event) => {
  if (event?.type === "submit") event.preventDefault();
  try {
    await action(event);
  } catch (error) {
    report({ error: error.message });
  }
};
const on = (target, type, action) => target.addEventListener(type, reporting(action));

on($("token-form"), "submit", () => {
  sessionStorage.setItem("token", $("token").value.replace(/[^!-~]/g, ""));
  return start();
});
on($("retry"), "click", start);
on($("search"), "input", () => {
  clearTimeout(typing);
  typing = setTimeout(reporting(() => search().then(() => $("fault").hidden || start())), TYPING_MS);
});
on($("search-form"), "submit", async () => {
  clearTimeout(typing);
  await search();
  $("found").querySelector("a")?.click();
});
on($("search-form"), "keydown", (event) => {
  const stops = [$("search"), ...$("found").querySelectorAll("a")], step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  stops[stops.indexOf(event.target) + step]?.focus();
});
// A link to the view that is already shown must ask again, which the browser would not do.
on(document, "click", (event) => {
  const address = event.target.closest("a[href^='#']")?.getAttribute("href");
  if (!address || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (event.target.closest("#found")) return go(address, "#chart");
  const showing = go(address);
  scrollTo(0, 0);
  return showing;
});
on($("paste-form"), "submit", () => go(addressOf(typed(pasted())), "#chart"));
on($("day"), "change", () => go(addressOf(typed({ ...currentView().subject, day: $("day").value }))));
// While a date is being typed, the field holds days such as 00 and years such as 0002.
const isHalfTyped = () => $("as-of").validity.badInput || $("as-of").value.startsWith("0");
on($("as-of"), "change", () => {
  if (isHalfTyped()) return;
  const { kind, subject } = currentView(), date = $("as-of").value;
  return go(kind === "brief" ? briefAddress(date, subject.since) : addressOf(typed({ ...subject, date })));
});
on($("as-of"), "blur", () => isHalfTyped() && fillDate());
on($("since"), "change", () => {
  const { validity, value } = $("since");
  if (!validity.badInput && !value.startsWith("0")) return go(briefAddress(currentView().subject.day, value));
});
on($("positions-form"), "submit", () => {
  briefed = null;
  return show();
});
on($("what-if-form"), "submit", () => {
  const { kind, subject } = currentView();
  if (!$("days").checkValidity()) throw new Error(`Days ahead: Give a whole number from 1 to ${$("days").max}.`);
  return go(addressOf(typed(kind === "market" && !subject.market_id ? pasted() : subject)), "#what-ifs tbody tr, .panels > div, .unaffected");
});
on($("suggest"), "click", () => {
  $("headlines").value = $("suggest").value;
  $("what-if-form").requestSubmit();
});
on($("headlines"), "keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("what-if-form").requestSubmit();
});
on($("copy"), "click", async () => {
  if (!navigator.clipboard) throw new Error("Copy the link from the address bar.");
  await navigator.clipboard.writeText(location.href);
  $("copy").textContent = "Link copied";
  setTimeout(() => ($("copy").textContent = "Copy link"), 2000);
});
on(window, "scrollend", keepScroll);
on(window, "popstate", () => loaded && showAgain());
reporting(start)();
