// Asks the server for `data`, and shows it. Whatever the server says is set as text, never as HTML.

import { chart, sparkline } from "./chart.js";

const ASK_EVERY_MS = 1500;
const PATIENCE_MS = 8000;
const $ = (id) => document.getElementById(id);
const view = { search: "", sort: "name", page: 0 };
let timer, latest, shown, refused, firstName = "";

const number = (x, digits = 3) =>
  x == null ? "–"
  : x && (Math.abs(x) < 1e-4 || Math.abs(x) >= 1e12) ? x.toExponential(digits - 1)
  : x.toLocaleString("en", Math.abs(x) >= 10 ** digits ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits });
const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const inUnits = (x, units) => {
  const [size, unit] = units.find(([size]) => x >= size) ?? units.at(-1);
  return x == null ? "–" : `${number(x / size)} ${unit}`;
};
const seconds = (x) => (x === 0 ? "0 ms" : inUnits(x, [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]]));
const bytes = (x) => inUnits(x, [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"]]);

/** A value and its interval as text, with two digits of the interval's half-width. */
function estimate(value, low, high) {
  const decimals = 1 - Math.floor(Math.log10((high - low) / 2));
  const places = Math.max(decimals, 0);
  const text = (x) =>
    low != null && Math.abs(decimals) < 7 && Math.abs(x) < 1e12
      ? x.toLocaleString("en", { minimumFractionDigits: places, maximumFractionDigits: places, signDisplay: "negative" })
      : number(x, 4);
  return [text(value), low == null ? "unknown" : `${text(low)} to ${text(high)}`];
}

/** Text that has not changed is left alone, so that a selection in it lasts. */
function say(node, text, classes) {
  if (node.textContent !== text) node.textContent = text;
  if (classes) node.className = classes;
}

/** Give `parent` one copy of a template for each item. Copies are reused, so the focus lasts. */
function repeat(parent, template, items, fill) {
  while (parent.children.length > items.length) parent.lastElementChild.remove();
  while (parent.children.length < items.length) parent.append($(template).content.cloneNode(true));
  items.forEach((item, k) => fill(parent.children[k], item, k));
}

const toneOf = (state) => ({ learning: "good", paused: "doubt", diverged: "bad", unopened: "bad" })[state] ?? "";
const linked = () => new URLSearchParams(location.hash.slice(1)).get("session") ?? "";

function showServer({ server, sessions, troubled }) {
  const [, throughput, lag, median, slow] = server.moments.at(-1) ?? [];
  for (const node of [$("address"), ...document.querySelectorAll(".address")]) say(node, server.address);
  say($("throughput"), number(throughput));
  say($("lag"), seconds(lag));
  say($("step"), seconds(median));
  say($("slow-step"), slow == null ? "no recent steps" : `median; p99 ${seconds(slow)}`);
  say($("count"), number(sessions));
  say($("troubled"), troubled ? `${number(troubled)} with a warning or fault` : "none with a warning");
  ["throughput", "lag", "step"].forEach((name, k) => sparkline($(`${name}-curve`), server.moments, k + 1));
}

function showTable({ rows, found, page, pages, chosen }) {
  repeat($("rows"), "row", rows, (tr, row) => {
    const [[link], [badge]] = [tr.cells[0].children, tr.cells[1].children];
    const doubted = row.state === "learning" && row.warnings.length;
    say(link, row.name);
    link.title = row.name;
    link.href = `#${new URLSearchParams({ session: row.name })}`;
    say(badge, doubted ? counted(row.warnings.length, "warning") : (row.state ?? "…"), `badge ${doubted ? "doubt" : toneOf(row.state)}`);
    badge.title = row.warnings.map((warning) => warning.code).join(", ");
    const error = row.ratio == null ? "–" : `${number(Math.round(100 * row.ratio))}%`;
    const [value, interval] = estimate(row.value, row.low, row.high);
    const texts = [number(row.steps), value, error, row.lag ? seconds(row.lag) : "–"];
    tr.cells[3].title = `95%: ${interval}`;
    texts.forEach((text, k) => say(tr.cells[k + 2], text));
    tr.ariaCurrent = row.name === chosen?.name;
  });
  for (const th of document.querySelectorAll("[data-sort]")) {
    th.ariaSort = { [th.dataset.sort]: "ascending", [`-${th.dataset.sort}`]: "descending" }[view.sort] ?? null;
  }
  const place = pages > 1 ? `, page ${number(page + 1)} of ${number(pages)}` : "";
  say($("found"), found ? counted(found, "session") + place : "No session matches.");
  $("previous").hidden = $("next").hidden = pages === 1;
  $("previous").disabled = page === 0;
  $("next").disabled = page === pages - 1;
}

function showSession({ chosen, server }) {
  say($("name"), chosen?.name ?? linked());
  $("details").hidden = $("state").hidden = !chosen?.settings;
  if (!chosen?.settings) return say($("counts"), !chosen && linked() ? "There is no such session on this server." : "");
  say($("state"), chosen.state, `badge ${toneOf(chosen.state)}`);
  const counts = [counted(chosen.steps, "step"), counted(chosen.episodes, "episode"), `${counted(chosen.features, "feature")} seen`];
  say($("counts"), [...counts, bytes(chosen.memory)].join(" · "));
  const problems = chosen.problem ? [{ code: chosen.state, message: chosen.problem, tone: toneOf(chosen.state) }] : [];
  repeat($("warnings"), "warning", [...problems, ...chosen.warnings], (p, { code, message, tone = "doubt" }) => {
    p.className = `notice ${tone}`;
    [code, message].forEach((text, k) => say(p.children[k], text));
  });

  const [value, interval] = estimate(chosen.value, chosen.low, chosen.high);
  say($("value"), value);
  say($("interval"), `95%: ${interval}`);
  say($("error"), `RMSE ${number(chosen.error)}`);
  say($("constant"), `best constant ${number(chosen.constant)}`);
  $("value").hidden = $("interval").hidden = chosen.value == null;
  $("error").hidden = $("constant").hidden = chosen.error == null;
  const points = [...chosen.points];
  if (points.length === 1) points.push(points[0].with(0, Math.max(server.time, points[0][0] + 1)));
  chart($("value-curve"), points, { line: 1 }, [2, 3], "There is no value to show.");
  chart($("error-curve"), points, { rival: 5, line: 4 }, undefined, "No prediction has been scored.");

  const [values, lows, highs, errors, constants] = chosen.signals;
  $("by-signal").hidden = values.length < 2;
  repeat($("signals"), "signal", values, (tr, each, k) => {
    [`${k}`, ...estimate(each, lows[k], highs[k]), number(errors[k]), number(constants[k])].forEach((text, c) => say(tr.cells[c], text));
  });
  repeat($("settings"), "setting", Object.entries(chosen.settings), (div, pair) => pair.forEach((text, k) => say(div.children[k], text)));
}

function show() {
  document.querySelector("main").hidden = !shown;
  document.body.classList.toggle("choosing", Boolean(linked() && shown?.sessions));
  if (!shown) return;
  $("empty").hidden = shown.sessions > 0 || !shown.server.serving;
  $("sessions").hidden = !shown.sessions;
  showServer(shown);
  showTable(shown);
  showSession(shown);
}

function showStatus(status, tone, notice = "") {
  say($("status"), status, `badge ${tone}`);
  say($("notice"), notice);
  $("notice").hidden = !notice;
  $("login").hidden = status !== "locked" || !isSecureContext;
  document.body.classList.toggle("away", status === "away");
}

function showLocked() {
  if (sessionStorage.getItem("token")) refused = "The server does not know that token.";
  const exposed =
    "This server needs a token, which is never sent in the clear. Open this page with https://, " +
    "or through a tunnel to localhost.";
  sessionStorage.removeItem("token");
  showStatus("locked", "doubt", isSecureContext ? refused : exposed);
}

async function fetchData() {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`data?${new URLSearchParams({ ...view, session: linked() || firstName })}`, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  return { status: response.status, body: await (response.ok ? response.json() : response.text()) };
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return;
  const request = (latest = fetchData().catch(() => ({})));
  const { status, body } = await request;
  if (request !== latest) return;
  timer = setTimeout(refresh, ASK_EVERY_MS);
  if (status === 200) {
    [shown, refused] = [body, ""];
    view.page = body.page;
    showStatus(...(body.server.serving ? ["serving", "good"] : ["starting or stopping", "doubt"]));
    if (!body.chosen && !linked() && body.rows.length && firstName !== body.rows[0].name) {
      firstName = body.rows[0].name;
      refresh();
    }
  } else if (status === 401 || status === 403) {
    shown = undefined;
    status === 401 ? showLocked() : showStatus("refused", "bad", body);
  } else {
    const since = shown ? ` These figures are from ${new Date(1000 * shown.server.time).toLocaleTimeString()}.` : "";
    showStatus("away", "bad", `The server is not answering.${since} This page keeps trying.`);
  }
  show();
}

function change(changes) {
  Object.assign(view, { page: 0 }, changes);
  refresh();
}

$("search").oninput = () => change({ search: $("search").value });
$("previous").onclick = () => change({ page: Math.max(view.page - 1, 0) });
$("next").onclick = () => change({ page: view.page + 1 });
$("rows").onclick = (event) => (location.hash = event.target.closest("tr").querySelector("a").hash);
for (const th of document.querySelectorAll("[data-sort]")) {
  const column = th.dataset.sort;
  const [first, second] = column === "name" ? [column, `-${column}`] : [`-${column}`, column];
  th.onclick = () => change({ sort: view.sort === first ? second : first });
}
$("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
  $("login").reset();
  refresh();
};
onhashchange = () => refresh().then(() => linked() && $("name").scrollIntoView({ block: "nearest" }));
document.onvisibilitychange = refresh;
onresize = show;
refresh();
