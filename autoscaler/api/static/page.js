// Text enters the page through append() and textContent alone. The policy forbids parsing markup.
const POLL_MS = 3000, STALE_SECONDS = 20, PAGE = 20;
const $ = id => document.getElementById(id);
const rows = new Map();
let whole, readAt, failure, shown = [], limit = PAGE;

function el(spec, ...children) {
  const [tag, ...classes] = spec.split("."), node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.flat().filter(Boolean));
  return node;
}
const styled = (node, style) => (Object.assign(node.style, style), node);
const percent = share => `${Math.round(100 * share)}%`;
const number = n => n.toLocaleString("en");
// Billions are spelt out, since "26B" of memory would be read as bytes.
const short = n => n.toLocaleString("en", {notation: n < 1e9 ? "compact" : "standard"});
const plural = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const words = name => name.replaceAll("_", " ");
const split = (...parts) => el("div.split", parts);
const heat = share => share >= 0.9 ? "warn" : "pending";
const age = () => (Date.now() - readAt) / 1000;
// Redis's clock, which times the cooldowns. This computer's may be set differently.
const now = () => whole.time + age();

function duration(seconds) {
  const s = Math.max(Math.ceil(seconds), 0), {floor} = Math;
  if (s >= 172800) return `${floor(s / 86400)} days`;
  if (s >= 3600) return `${floor(s / 3600)} h ${floor(s % 3600 / 60)} min`;
  return s >= 60 ? `${floor(s / 60)} min ${s % 60} s` : `${s} s`;
}

function moment(time) {
  const date = new Date(time), recent = now() * 1000 - date < 864e5;
  const day = recent ? {second: "2-digit"} : {month: "short", day: "numeric"};
  return date.toLocaleString([], {hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...day});
}

async function get(path) {
  // fetch refuses an address that holds a password, as the page's own may.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, {cache: "no-store", signal: AbortSignal.timeout(10000)})
    .catch(() => { throw new Error("the API does not answer"); });
  if (response.ok) return response.json();
  throw new Error((await response.json().catch(() => ({}))).error ?? `HTTP ${response.status}`);
}

function meter(share, tone, mark) {
  const width = percent(Math.min(share, 1));
  return el(`div.meter.${tone}`, styled(el("i"), {width}), mark && styled(el("u"), {left: percent(mark)}));
}

function chart({size, min_size, max_size}, changes, large) {
  const end = now(), span = +$("span").value || Math.max(1.05 * (end - (changes[0]?.[0] ?? end)), 30);
  const seen = changes.filter(([time]) => time > end - span), first = seen[0]?.[1] ?? size;
  const peak = Math.max(first, size, min_size, 1, ...seen.map(change => change[2]));
  // A distant maximum would flatten the line.
  const top = large && max_size <= 4 * peak ? Math.max(peak, max_size) : peak;
  const x = time => 100 - 100 * (end - time) / span, y = n => 100 - 100 * n / top;
  const line = `M0 ${y(first)}${seen.map(([time, , n]) => `H${x(time)}V${y(n)}`).join("")}H100V${y(size)}`;
  const marks = new Map([[top, ""], [0, ""], [min_size, "min "], [max_size, "max "]].filter(([n]) => n <= top));
  const paths = {area: `${line}V100H0`, line};
  if (large) paths.bound = [min_size, max_size].filter(n => n <= top).map(n => `M0 ${y(n)}H100`).join("");
  const draw = (tag, attributes) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const pair of Object.entries(attributes)) node.setAttribute(...pair);
    return node;
  };
  const label = `Size from ${first} to ${size} in ${duration(span)}`;
  const svg = draw("svg", {viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label});
  svg.append(...Object.entries(paths).map(([kind, d]) => draw("path", {class: kind, d})));
  if (!large) return [svg];
  const clear = ([n, name]) => name || [min_size, max_size].every(bound => Math.abs(y(bound) - y(n)) > 14);
  const axis = [...marks].filter(clear).map(([n, name]) => styled(el("small.dim", name + n), {top: `${y(n)}%`}));
  const times = [1, 0.5, 0].map(back => el("small.dim", moment(1000 * (end - back * span))));
  return [el("div.chart", svg, axis), split(...times)];
}

const outcome = ({status, code, count, size_before, size_after}) => el(`span.${status}`,
  code === "ok" ? status : `${status}: ${words(code)}`, count && `, ${size_before} → ${size_after}`);

function action(each, open) {
  const part = (title, lines) => lines.length ? [el("h3", title), ...lines.map(line => el("p", line))] : [];
  const facts = Object.entries(each.message).filter(([, value]) => value === 0 || (value && `${value}`));
  const some = each.attempt_count > each.attempts.length ? ` (${each.attempts.length} of ${each.attempt_count})` : "";
  const node = el("details.action",
    el("summary", el("time.dim", moment(each.received_at)),
      el("span", words(each.action), each.times > 1 && ` × ${number(each.times)}`), outcome(each),
      el("span", each.reason, !each.reason.includes(each.message.reason) && el("span.dim", " · ", el("bdi", each.message.reason)))),
    el("div",
      part("The alarm", facts.map(([name, value]) => [el("span.dim", `${words(name)} `), `${value}`])),
      part("What the policies said", each.verdicts.map(v => `${v.policy} (${v.hook}, ${v.effect}): ${v.reason}`)),
      part("Hosts turned down", each.placements.flat().filter(stage => stage.rejected).map(stage =>
        `${stage.filter}: ${number(stage.rejected)}, leaving ${number(stage.left)}. ${stage.example}`)),
      part(`Attempts${some}`, each.attempts.map(a =>
        [`${a.verb} ${a.node}`, a.host && ` on ${a.host}`, a.why && `: ${a.why}`, a.error && el("span.bad", ` ${a.error}`)])),
      part("In a terminal", [el("code", `autoscaler explain ${each.id}`)])));
  return Object.assign(node, {id: each.id, open: open.has(each.id)});
}

const cooling = cluster => Object.entries(cluster.cooldown_ends).filter(([, end]) => end === null || end > now());
const full = cluster => cluster.size === cluster.max_size && cluster.max_size > cluster.min_size;
const late = cluster => cluster.backlog_age > 60;
const has = (cluster, field, value) => cluster.conditions.some(each => each[field] === value);
// With no failed try, as while no worker runs, this is no condition yet.
const small = cluster => cluster.size < cluster.min_size && !has(cluster, "code", "below_min");
const unsafe = cluster => has(cluster, "severity", "unsafe");
const troubled = cluster => cluster.conditions.length > 0 || late(cluster) || small(cluster);
const rank = c => [unsafe(c), troubled(c), c.paused, full(c), c.pending, true].findIndex(Boolean);
const toneOf = ({severity}) => severity === "unsafe" ? "bad" : "warn";
// The text between backticks is a command.
const prose = text => text.split("`").map((part, i) => i % 2 ? el("code", part) : part);

const condition = each => el(`div.condition.${toneOf(each)}`,
  el("p", el("b", each.code), ` · ${each.severity} · since ${moment(each.since)}`),
  el("p", each.message), el("p.dim", prose(each.advice)));

class Row {
  constructor(name) {
    for (const part of ["size", "spark", "notes", "conditions", "chart", "actions"]) this[part] = el("div");
    this.cooldowns = el("p.cooldowns");
    this.node = el("details.cluster",
      el("summary", el("b", name), this.size, this.spark, el("div", this.notes, this.cooldowns)),
      el("div", this.conditions, this.chart, this.actions));
    this.node.ontoggle = () => this.draw();
  }

  draw() {
    const {cluster, timeline} = this, {size, min_size, max_size, conditions, paused, pending} = cluster;
    const brief = conditions.map(each => el(`p.${toneOf(each)}`, el("b", each.code), el("span.brief", ` ${each.message}`)));
    // Only on news, so that a reader keeps the selection.
    if (JSON.stringify(conditions) !== this.told) this.conditions.replaceChildren(...conditions.map(condition));
    this.told = JSON.stringify(conditions);
    if (cluster.unreadable) {
      this.size.replaceChildren(el("span.bad", "record unreadable"));
      this.notes.replaceChildren(...brief);
      for (const part of ["spark", "cooldowns", "chart", "actions"]) this[part].replaceChildren();
      this.timeline = this.version = this.drawn = null;
      return;
    }
    const tone = unsafe(cluster) ? "bad" : troubled(cluster) || full(cluster) ? "warn" : "pending", last = timeline?.actions[0];
    this.size.replaceChildren(
      split(el("span", plural(size, "node")), el("small.dim", `${min_size} to ${max_size}`)),
      meter(size / (max_size || 1), tone, min_size / (max_size || 1)));
    this.notes.replaceChildren(el("div", brief, small(cluster) && el("p.warn", "below its minimum"),
      paused && el("p.warn", paused), full(cluster) && el("p.warn", "at its maximum"),
      late(cluster) && el("p.bad", `an alarm has waited ${duration(cluster.backlog_age)}`),
      pending && el("p.pending", plural(pending, "unfinished action")),
      this.failure && el("p.bad", `its history cannot be read: ${this.failure}`),
      timeline && el("p.dim", last ? [`${moment(last.received_at)} ${words(last.action)} `, outcome(last)] : "no actions yet")));
    this.tick();
    if (!timeline) return;
    this.spark.replaceChildren(...chart(cluster, timeline.changes, false));
    if (!this.node.open) return;
    this.chart.replaceChildren(...chart(cluster, timeline.changes, true));
    // Only on news, so that a reader keeps the focus and the selection.
    const text = JSON.stringify(timeline.actions);
    if (text === this.drawn) return;
    this.drawn = text;
    const open = new Set([...this.actions.querySelectorAll("[open]")].map(node => node.id));
    this.actions.replaceChildren(el("h3", last && "Recent actions"), ...timeline.actions.map(each => action(each, open)));
  }

  tick() {
    const left = cooling(this.cluster).map(([name, end]) => `${name} ${end ? duration(end - now()) : "until lifted"}`);
    this.cooldowns.textContent = left.length ? `cooldown: ${left.join(", ")}` : "";
  }

  async load() {
    const version = `${this.cluster.revision} ${this.cluster.pending}`;
    if (version === this.version || this.cluster.unreadable) return;
    try {
      this.timeline = await get(`v1/clusters/${this.cluster.name}/timeline`);
      [this.version, this.failure] = [version, null];
    } catch (error) {
      this.failure = error.message;
    }
    this.draw();
  }
}

function drawClusters() {
  if (!whole) return;
  const {services, dead_letters, unreachable, unreachable_count} = whole, wanted = $("filter").value.trim().toLowerCase();
  const clusters = [...whole.unreadable.map(each => ({...each, unreadable: true, size: 0, cooldown_ends: {}})), ...whole.clusters];
  const found = clusters.filter(each => each.name.toLowerCase().includes(wanted)).sort((a, b) => rank(a) - rank(b));
  // One that is being read stays, even if others have come to rank before it.
  shown = found.filter(({name}, i) => i < limit || rows.get(name)?.node.open).map(cluster => {
    if (!rows.has(cluster.name)) rows.set(cluster.name, new Row(cluster.name));
    return Object.assign(rows.get(cluster.name), {cluster});
  });
  shown.forEach(row => row.draw());
  const list = $("clusters"), nodes = shown.map(row => row.node);
  if (nodes.length !== list.children.length || nodes.some((node, i) => node !== list.children[i])) list.replaceChildren(...nodes);
  const bad = clusters.filter(troubled).length, rest = found.length - shown.length;
  $("counts").textContent = `${wanted ? `${number(found.length)} of ` : ""}${plural(clusters.length, "cluster")}, `
    + `${plural(clusters.reduce((sum, each) => sum + each.size, 0), "node")}${bad ? `, ${number(bad)} in trouble` : ""}`;
  Object.assign($("more"), {hidden: !rest, textContent: `Show more (${number(rest)} left)`});
  $("services").textContent = [whole.namespace !== "autoscaler" && whole.namespace,
    plural(services.worker, "worker"), plural(services["filter-worker"], "filter worker")].filter(Boolean).join(" · ");
  $("notices").replaceChildren(el("div",
    !services.worker && el("p.bad", "No worker is alive, so alarms wait in the queue."),
    !services["filter-worker"] && el("p.bad", "No filter worker is alive, so new nodes get no host."),
    unreachable_count && el("p.bad", `${plural(unreachable_count, "host")} cannot be reached: `,
      unreachable.map(each => `${each.host} since ${moment(each.unreachable_since)}`).join(", "),
      unreachable_count > unreachable.length && [", and more: see ", el("code", "autoscaler hosts")]),
    dead_letters && el("p.warn", `${plural(dead_letters, "dead letter")}: see `, el("code", "autoscaler dead-letters"))));
}

function drawHosts({enabled, disabled, capacity, used, bands, fullest}) {
  const gauge = (name, note, share) => el("div", split(el("span", name), el("small.dim", note)), meter(share, heat(share)));
  const bar = (n, band) => el(`div.${heat(band / 10)}`, n && short(n), n && styled(el("i"), {height: `${1 + 72 * n / Math.max(...bands)}px`}));
  $("host-counts").textContent = `${number(enabled)} enabled${disabled ? `, ${number(disabled)} disabled or drained` : ""}`;
  $("hosts").replaceChildren(...enabled ? [
    el("div", el("h3", "Claimed in all"), Object.entries(capacity).map(([name, total]) =>
      gauge(name, `${percent(used[name] / (total || 1))} of ${short(total)}`, used[name] / (total || 1)))),
    el("div", el("h3", "Hosts by how full they are"), el("div.bands", bands.map(bar)),
      split(...["empty", "half", "full"].map(text => el("small.dim", text)))),
    el("div", el("h3", fullest.length && "The fullest"), fullest.map(({host, share, resource}) =>
      gauge(host, `${percent(share)} of ${resource}`, share)))] : []);
}

function tick() {
  const why = failure ?? (whole && age() > STALE_SECONDS && "no new answer has come");
  $("stale").hidden = !why;
  $("stale").textContent = whole ? `Stale: this is how things stood at ${moment(whole.time * 1000)}; ${why}.` : `No data: ${why}.`;
  shown.forEach(row => row.tick());
}

// One at a time, so that a page never crowds out the alarms that the API is there for.
let loading = false;
async function loadTimelines() {
  if (loading || failure) return;
  loading = true;
  for (let done; done !== shown;) for (const row of done = shown) if (row.node.isConnected && !failure) await row.load();
  loading = false;
}

function redraw() {
  drawClusters();
  loadTimelines();
}

async function poll(path, use, fail) {
  if (!document.hidden) await get(path).then(use).catch(fail);
  tick();
  setTimeout(poll, POLL_MS, path, use, fail);
}

$("filter").oninput = () => { limit = PAGE; redraw(); };
$("more").onclick = () => { limit += PAGE; redraw(); };
$("span").onchange = redraw;
setInterval(tick, 1000);
poll("v1/overview", answer => {
  readAt = Date.now() - 1000 * answer.age;
  [whole, failure] = [answer, null];
  redraw();
}, error => { failure = error.message; });
poll("v1/overview/hosts", drawHosts, error => { $("host-counts").textContent = `Not up to date: ${error.message}`; });
