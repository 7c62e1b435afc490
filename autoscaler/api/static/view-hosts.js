// The list of hosts, troubled ones first. The API filters and pages it, as it may be very long.

import {get} from "./api.js";
import {h} from "./dom.js";
import {hostLabel, number} from "./format.js";
import {hold} from "./steady.js";
import * as ui from "./widgets.js";

const PAGE = 50;

export const title = () => "Hosts";

export function load({query}) {
  return get("v1/overview/hosts", {
    search: query.q?.trim(),
    troubled: query.show === "trouble",
    fullest: query.order === "fullest",
    offset: (ui.pageNumber(query) - 1) * PAGE,
    limit: PAGE,
  });
}

export const labelOf = host => hostLabel(host.name, host.nodename);

export function hostState({unreachable_since, drained, enabled, nodes, departed}) {
  if (departed) return ui.badge("plain", "gone from this list");
  return [
    unreachable_since && ui.badge("bad", "unreachable"),
    drained && (nodes ? ui.badge("warn", "drained, not empty") : ui.badge("plain", "drained")),
    !drained && !enabled && ui.badge("plain", "disabled"),
    enabled && !unreachable_since && ui.badge("good", "enabled"),
  ];
}

const COLUMNS = {
  Host: host => [
    ui.hostLink(labelOf(host)),
    h("p.dim", [host.hypervisor, host.zone].filter(Boolean).join(" · ")),
  ],
  State: hostState,
  Nodes: host => number(host.nodes),
  Claimed: ui.gauges,
};

export function render({data, route: {query}, reorder}) {
  const held = hold(data.hosts, labelOf);
  const total = number(data.enabled + data.disabled);
  const counts = `${number(data.matching)} of ${total}, ${number(data.troubled)} in trouble`;
  return [
    ui.heading("Hosts"),
    h("div.card.padded",
      h("p.lead", `${number(data.enabled)} enabled, ${number(data.disabled)} disabled or drained`),
      ui.gauges(data)),
    h("div.filters",
      ui.search("Search", query.q),
      ui.choice("Show", "show", query.show, [["", "All"], ["trouble", "In trouble"]]),
      ui.choice("Order", "order", query.order, [["", "By name"], ["fullest", "Fullest first"]])),
    ui.listStatus(counts, held, reorder),
    ui.table("Hosts", COLUMNS, held.rows, {keyOf: labelOf, empty: "No host matches."}),
    ui.numberedPager(ui.pageNumber(query), data.matching, PAGE),
  ];
}
