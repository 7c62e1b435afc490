// Decides what counts as trouble, and how bad it is. A tone is "bad" or "warn".

import {duration, plural} from "./format.js";

const LATE_SECONDS = 60;

/** Returns a cluster's conditions, and two troubles that no worker may be there to report. */
export function troublesOf(cluster) {
  const found = cluster.conditions.map(condition => ({
    ...condition,
    tone: condition.severity === "unsafe" ? "bad" : "warn",
  }));
  if (cluster.size < cluster.min_size && !found.some(({code}) => code === "below_min")) {
    const message = `it has ${plural(cluster.size, "node")} of at least ${cluster.min_size}`;
    found.push({code: "too few nodes", tone: "warn", message});
  }
  if (cluster.backlog_age > LATE_SECONDS) {
    const message = `an alarm has waited ${duration(cluster.backlog_age)} for a decision`;
    found.push({code: "alarms wait", tone: "warn", message});
  }
  return found;
}

export const isFull = ({size, min_size, max_size}) => size === max_size && max_size > min_size;

function rank(cluster) {
  const {troubles, paused} = cluster;
  const isUnsafe = troubles.some(({tone}) => tone === "bad");
  return [isUnsafe, troubles.length, paused, isFull(cluster), true].findIndex(Boolean);
}

/** Returns every cluster with its `troubles`, the worst first. */
export function rankedClusters(overview) {
  const unreadable = overview.unreadable.map(cluster => ({...cluster, unreadable: true}));
  return [...unreadable, ...overview.clusters]
    .map(cluster => ({...cluster, troubles: troublesOf(cluster)}))
    .sort((a, b) => rank(a) - rank(b));
}

/** Returns all that is wrong in the deployment, the worst first. */
export function allTroubles(overview, clusters) {
  const found = [
    ...ofServices(overview),
    ...ofHosts(overview),
    ...clusters.flatMap(({name, troubles}) => troubles.map(each => ({...each, cluster: name}))),
  ];
  return found.sort((a, b) => (b.tone === "bad") - (a.tone === "bad"));
}

function* ofServices({services, dead_letters}) {
  if (!services.worker) {
    yield {
      code: "no worker",
      tone: "bad",
      message: "no worker is alive, so alarms wait in the queue",
      advice: "Start `autoscaler worker` or `autoscaler serve`, or read its log.",
    };
  }
  if (!services["filter-worker"]) {
    yield {
      code: "no filter worker",
      tone: "bad",
      message: "no filter worker is alive, so new nodes get no host",
      advice: "Start `autoscaler filter-worker` or `autoscaler serve`, or read its log.",
    };
  }
  if (dead_letters) {
    yield {
      code: "dead letters",
      tone: "warn",
      message: `${plural(dead_letters, "message")} could not be used`,
      advice: "`autoscaler dead-letters` says why, and can replay or purge them.",
    };
  }
}

function* ofHosts({unreachable, unreachable_count, drained, drained_count}) {
  for (const {host, unreachable_since} of unreachable) {
    yield {
      code: "unreachable",
      tone: "bad",
      host,
      since: unreachable_since,
      message: "listings cannot reach this host, so it gets no new node",
      advice: "Bring it back, or drain it to replace its nodes elsewhere.",
    };
  }
  for (const {host, nodes} of drained) {
    yield {
      code: "drained, not empty",
      tone: "warn",
      host,
      message: `this host is drained, and still has ${plural(nodes, "node")}`,
      advice: "Keep it on for now. If nodes stay, unprotect them or make room, and drain again.",
    };
  }
  const unnamed = unreachable_count - unreachable.length + drained_count - drained.length;
  if (unnamed) {
    const message = `${plural(unnamed, "more host")}: unreachable, or drained and not empty`;
    yield {code: "more hosts", tone: "warn", message, moreHosts: true};
  }
}
