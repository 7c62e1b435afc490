// One host and its machines. A name may stand for several hosts, which differ in their nodename.

import {get} from "./api.js";
import {drain, undrain} from "./commands.js";
import {h} from "./dom.js";
import {plural, time} from "./format.js";
import {nodeKey, nodeTable} from "./nodes.js";
import {href} from "./router.js";
import {hold} from "./steady.js";
import {hostState, labelOf} from "./view-hosts.js";
import * as ui from "./widgets.js";

const PAGE = 100;

export const title = ({parts: [, name]}) => name;

export const load = ({parts: [, host]}) => get("v1/overview/hosts", {host});

// A token with a project is not told their names.
const foreignText = machines =>
  machines.map(each => each.name).filter(Boolean).join(", ") || plural(machines.length, "machine");

function card(host, isOneOfSeveral) {
  return h("div.card.padded", {key: labelOf(host)},
    ui.facts([
      ["Host", isOneOfSeveral && ui.hostLink(labelOf(host))],
      ["State", hostState(host)],
      ["Unreachable since", host.unreachable_since && time(host.unreachable_since)],
      ["Hypervisor", host.hypervisor],
      ["Zone", host.zone],
      ["Not ours", host.foreign.length > 0 && foreignText(host.foreign)],
    ]),
    ui.gauges(host));
}

function controls(name, {hosts, matching}) {
  const canDrain = hosts.some(host => !host.drained || host.nodes);
  return [
    hosts.some(host => host.drained) && ui.button("Undrain", () => undrain(name, matching)),
    canDrain && ui.button("Drain", () => drain(name, matching)),
  ];
}

export function render({data, route, may, reorder, overview: {caller}}) {
  const name = title(route);
  const page = ui.pageNumber(route.query);
  const held = hold(data.nodes.slice((page - 1) * PAGE, page * PAGE), nodeKey);
  const whose = caller.project === null ? "" : ` of ${caller.project}`;
  return [
    ui.heading(name, {
      parents: [ui.link(href(["hosts"]), "Hosts")],
      controls: may("administer") && controls(name, data),
    }),
    data.hosts.map(host => card(host, data.matching > 1)),
    ui.listStatus(plural(data.nodes.length, "node") + whose, held, reorder),
    nodeTable(held.rows, {may, onHost: true}),
    ui.numberedPager(page, data.nodes.length, PAGE),
  ];
}
