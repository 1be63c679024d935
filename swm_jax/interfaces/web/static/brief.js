// Shows the brief: first its moves, which need no model, and then the whole of it.

import { $, change, element, linkTo, price, stacked, table } from "./dom.js";

const POLL_MS = 500;

// Returns the brief of this day, or with none, the latest.
export async function showBrief(now, ask, more) {
  let isWaiting = true;
  async function poll() {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    const progress = isWaiting && (await ask(`progress?${new URLSearchParams(now && { now })}`));
    if (!isWaiting) return;
    if (progress.moves.length) showProgress(progress);
    return poll();
  }
  $("brief").replaceChildren();
  poll().catch(() => {}); // The request for the brief itself reports any fault.
  const { brief, html } = await ask("brief", { now, html: true, ...more }).finally(() => (isWaiting = false));
  // The server's template escapes all text, and the page's policy lets no inserted script run.
  $("brief").innerHTML = html;
  $("brief").querySelectorAll("table").forEach(stacked);
  return brief;
}

function showProgress({ moves, readings }) {
  // The table is drawn only once, or a link would vanish from under a click.
  if (!$("moves")) {
    const rows = moves.map(({ market_id, day, question, ...move }) =>
      [[linkTo({ market_id, day }, element("bdi", {}, question))], price(move.price), change(move.change), day]);
    $("brief").replaceChildren(
      element("h2", {}, "What moved"),
      element("label", { className: "row quiet" }, element("progress", {}), element("span", { id: "progress" })),
      table("moves", ["Market", "Price", "Change", "Day"], rows));
  }
  $("progress").textContent = `The models are reading the news behind these moves. Readings so far: ${readings}.`;
}
