// What an operator can do. Each function opens the dialog of one command.

import {path} from "./api.js";
import {openDialog} from "./dialog.js";
import {h} from "./dom.js";
import {plural, sentence, words} from "./format.js";
import {outcome, sizeChange} from "./widgets.js";

const field = (label, input) => h("label", label, input);
const reasonField = () => field("Reason (optional)", h("input", {name: "reason", maxlength: 500}));

function select(label, name, options) {
  return h("div.field",
    h("label", {for: `field-${name}`}, label),
    h("select", {name, id: `field-${name}`},
      options.map(([value, text]) => h("option", {value}, text))));
}

function victimList(victims) {
  if (!victims.length) return h("p", "No node would be deleted.");
  return [
    h("p", h("b", `${plural(victims.length, "node")} would be deleted:`)),
    h("ul.victims", victims.map(({name, host, why}) =>
      h("li", h("b", name), host && [" on ", h("bdi", host)], why && h("span.dim", `: ${why}`)))),
  ];
}

/** Returns the action's own victims, and then the nodes of others that it would pre-empt. */
function victimsOf({victims, preemptions}) {
  const others = preemptions.map(({id, name, host, why}, index) => ({
    // The nodes of another project have neither.
    id: id ?? `${index} on ${host}`,
    name: name ?? "A node of another project",
    host,
    why: `it is pre-empted, as ${why}`,
  }));
  return [...victims, ...others];
}

function hostList(hosts) {
  const counts = new Map();
  for (const {host} of hosts) counts.set(host, (counts.get(host) ?? 0) + 1);
  return hosts.length > 0 && [
    h("p", `${plural(hosts.length, "node")} would be created:`),
    h("ul", [...counts].map(([host, count]) => h("li", `${count} on ${host}`))),
  ];
}

function actionPreview(action) {
  const {cluster, code, reason, pending, hosts} = action;
  return h("section",
    h("h3", `Preview for ${cluster}`, action.count > 0 && `: ${sizeChange(action)}`),
    code !== "ok" && h("p", outcome(action), sentence(reason)),
    victimList(victimsOf(action)),
    hostList(hosts),
    pending > 0 && h("p.warning", `${plural(pending, "unfinished action")} may change this.`));
}

export function resize({name, size, min_size, max_size}) {
  const input = h("input", {name: "size", type: "number", min: 0, required: true});
  openDialog({
    title: `Resize ${name}`,
    text: `It has ${plural(size, "node")}, and its bounds are ${min_size} to ${max_size}.`,
    verb: "Resize",
    address: path`v1/clusters/${name}/resize`,
    fields: [field("New size", input), reasonField()],
    body: values => ({size: Number(values.size), reason: values.reason || null}),
    preview: actionPreview,
    victims: victimsOf,
    done: () => "Sent. It goes on if you close this.",
    queued: ({location}) => [{cluster: name, address: location}],
  });
}

/** It names the revision, so that sending it again cannot lead further back. */
export function rollBack({name}, to) {
  const held = ({paused}) =>
    paused && h("p.warning", "No node is replaced until you resume: ", h("bdi", paused));
  openDialog({
    title: `Take ${name} to revision ${to}`,
    text: "Each node of another revision is replaced. The stored fleet stays as it is.",
    verb: "Roll back",
    address: path`v1/clusters/${name}/rollback`,
    body: () => ({to}),
    preview: result => [
      result.on_trial && h("p", "It is not marked good, so it starts with a canary and a bake."),
      victimList(result.victims),
      held(result),
    ],
    victims: ({victims}) => victims,
    done: result => [`Revision ${to} is the target. It goes on if you close this.`, held(result)],
    queued: ({data: {action}}) =>
      action ? [{cluster: name, address: path`v1/actions/${action.id}`}] : [],
  });
}

export function pause({name}) {
  const directions = [["", "Both"], ["scale-out", "Only scale-out"], ["scale-in", "Only scale-in"]];
  const spans = [["", "Until resumed"], [900, "15 minutes"], [3600, "1 hour"], [86400, "1 day"]];
  openDialog({
    title: `Pause ${name}`,
    text: "A pause stops creates and deletes. A resize by hand still works.",
    verb: "Pause",
    address: path`v1/clusters/${name}/pause`,
    fields: [
      reasonField(),
      select("Direction", "only", directions),
      select("Duration", "for", spans),
    ],
    body: ({reason, only, for: span}) => ({reason, only: only || null, for: Number(span) || null}),
    done: () => "Paused.",
  });
}

export function resume({name, paused}) {
  openDialog({
    title: `Resume ${name}`,
    text: ["Its policies may create and delete nodes again. Now ", h("bdi", paused)],
    verb: "Resume",
    address: path`v1/clusters/${name}/resume`,
    done: ({was_paused}) => (was_paused ? "Resumed." : "It was not paused any more."),
  });
}

export function clearCooldowns({name}) {
  openDialog({
    title: `Clear the cooldowns of ${name}`,
    text: "This lifts every cooldown and back-off, so that the next alarm can scale at once.",
    verb: "Clear cooldowns",
    address: path`v1/clusters/${name}/clear-cooldowns`,
    done: ({lifted}) => (lifted.length ? `Lifted ${lifted.join(", ")}.` : "None was running."),
  });
}

export function setProtection(node) {
  const verb = node.protected ? "unprotect" : "protect";
  openDialog({
    title: `${sentence(verb)} ${node.name}`,
    text: `A scale-in, roll-out or drain ${node.protected ? "may then" : "will not"} delete it.`,
    verb: sentence(verb),
    address: path`v1/clusters/${node.cluster}/nodes/${node.id}/${verb}`,
    done: ({mark_error}) => [
      sentence(`${verb}ed.`),
      mark_error && h("span.warning", ` Marking its machine failed: ${mark_error}`),
    ],
  });
}

export function cancel({id, cluster, action}) {
  openDialog({
    title: `Cancel this ${words(action)} of ${cluster}`,
    text: "Its unfinished nodes leave, and its finished ones stay.",
    verb: "Cancel action",
    address: path`v1/actions/${id}/cancel`,
    body: () => ({cluster}),
    preview: ({victims}) => victimList(victims),
    victims: ({victims}) => victims,
    done: () => "Cancelled.",
    queued: () => [{cluster, address: path`v1/actions/${id}`}],
  });
}

function protectedList(left) {
  return left.length > 0 && [
    h("p.warning", `${plural(left.length, "protected node")} will stay on the host:`),
    h("ul", left.map(({name, cluster}) => h("li", h("b", name), ` of ${cluster}`))),
  ];
}

const hostsNamed = (name, count) => (count > 1 ? `all ${count} hosts named ${name}` : name);

/** `count` hosts have this name. */
export function drain(name, count) {
  openDialog({
    title: `Drain ${hostsNamed(name, count)}`,
    text: "It gets no new node, and each of its nodes is replaced by one on another host.",
    verb: "Drain",
    address: path`v1/hosts/${name}/drain`,
    fields: [reasonField()],
    body: values => ({all: count > 1, reason: values.reason || null}),
    preview: ({actions, left, foreign}) => [
      actions.length ? actions.map(actionPreview) : victimList([]),
      protectedList(left),
      foreign.length > 0 &&
        h("p", `These are not ours, and stay: ${foreign.map(each => each.name).join(", ")}`),
    ],
    victims: ({actions}) => actions.flatMap(victimsOf),
    done: () => "It gets no new node now. Replacements go on if you close this.",
    queued: ({data}) => data.actions.map(({cluster, message_id}) =>
      ({cluster, address: path`v1/actions/${message_id}`})),
  });
}

export function undrain(name, count) {
  openDialog({
    title: `Undrain ${hostsNamed(name, count)}`,
    text: "It may get new nodes again. No node moves back.",
    verb: "Undrain",
    address: path`v1/hosts/${name}/undrain`,
    body: () => ({all: count > 1}),
    done: hosts => hosts.every(host => host.enabled)
      ? "It takes new nodes again."
      : "The drain has ended, but the fleet file disables the host.",
  });
}
