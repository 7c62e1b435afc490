// The audit log: who changed what, and who was refused.

import {getPage} from "./api.js";
import {h} from "./dom.js";
import {time} from "./format.js";
import {hold} from "./steady.js";
import * as ui from "./widgets.js";

const PAGE = 50;
const TONE_OF_RESULT = {refused: "warn", failed: "bad"};

export const title = () => "Audit log";

/** Never changes, since one cluster's entries may take a search of the whole log. */
export const version = () => "any";

export const load = ({query: {cluster, cursor}}) =>
  getPage("v1/audit", {limit: PAGE, cluster, cursor});

export function render({data, clusters, route: {query}, reorder}) {
  const names = clusters.map(({name}) => name).sort();
  const keyOf = entry => entry.id;
  const columns = {
    Time: entry => time(entry.time),
    Actor: entry => entry.actor,
    Command: ({command, result}) =>
      [command, " ", result !== "ok" && ui.badge(TONE_OF_RESULT[result], result)],
    Target: entry => entry.target,
    Detail: entry => entry.detail,
  };
  const held = hold(data.rows, keyOf, {append: () => false});
  const news = held.withheld.length ? `Show ${held.withheld.length} new` : undefined;
  const options = [["", "All"], ...names.map(name => [name, name])];
  return [
    ui.heading(title()),
    h("div.filters", ui.choice("Cluster", "cluster", query.cluster, options)),
    ui.listStatus("Newest first, read every 30 s", held, reorder, news),
    ui.table("Audit", columns, held.rows, {keyOf, empty: "No entries."}),
    ui.cursorPager(query.cursor, data.next),
  ];
}
