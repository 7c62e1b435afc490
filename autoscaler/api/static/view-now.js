// The first view: what is wrong now.

import {h} from "./dom.js";
import {number, plural} from "./format.js";
import {href} from "./router.js";
import {hold} from "./steady.js";
import {heading, link, listStatus, troubleItem, troubleKey} from "./widgets.js";

const MOST = 50;

export const title = () => "Now";

function tile(count, label, address) {
  return h("a.card.tile", {href: address}, h("b", number(count)), h("span.dim", label));
}

export function render({overview, clusters, troubles, reorder, isStale}) {
  const count = test => clusters.filter(test).length;
  const troubled = count(each => each.troubles.length);
  const noun = troubled === 1 ? "cluster" : "clusters";
  const all = new Map(troubles.map(each => [troubleKey(each), each]));
  const held = hold(troubles.slice(0, MOST), troubleKey, {latest: key => all.get(key)});
  const {worker, "filter-worker": filterWorkers} = overview.services;
  const services = `${plural(worker, "worker")}, ${plural(filterWorkers, "filter worker")}`;
  const nodes = overview.clusters.reduce((sum, {size}) => sum + size, 0);
  return [
    heading("What is wrong now"),
    h("div.tiles",
      tile(troubled, `${noun} in trouble`, href(["clusters"], {show: "trouble"})),
      tile(count(each => each.paused), "paused", href(["clusters"], {show: "paused"})),
      tile(count(each => each.pending), "at work", href(["clusters"], {show: "busy"})),
      tile(clusters.length, `in all, with ${plural(nodes, "node")}`, href(["clusters"]))),
    listStatus(services, held, reorder),
    held.rows.length
      ? h("ul.card.troubles", held.rows.map(troubleItem))
      : h("p.card.empty", isStale ? "Nothing was wrong at the last answer." : "Nothing is wrong."),
    troubles.length > MOST && h("p.pager",
      `And ${number(troubles.length - MOST)} more. `,
      link(href(["clusters"], {show: "trouble"}), "All clusters in trouble")),
  ];
}
