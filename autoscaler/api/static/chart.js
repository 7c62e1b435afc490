// Draws a cluster's size over time, in a box of 100 by 100 that the style sheet stretches.

import {h} from "./dom.js";
import {duration, number, time} from "./format.js";

const SHORTEST_SPAN = 600;

/** Each of `changes` is a time, and the size before and after. With no `span`, all are shown. */
export function sizeChart({size, min_size, max_size}, changes, now, span) {
  span ||= Math.max(1.05 * (now - (changes[0]?.[0] ?? now)), SHORTEST_SPAN);
  const seen = changes.filter(([at]) => at > now - span);
  const first = seen[0]?.[1] ?? size;
  const peak = Math.max(first, size, min_size, 1, ...seen.map(([, , after]) => after));
  // A distant maximum would flatten the line.
  const top = max_size <= 4 * peak ? Math.max(peak, max_size) : peak;
  const x = at => Math.min(100 - (100 * (now - at)) / span, 100);
  const y = nodes => 100 - (100 * nodes) / top;
  const steps = seen.map(([at, , after]) => `H${x(at)}V${y(after)}`).join("");
  const line = `M0 ${y(first)}${steps}H100V${y(size)}`;
  const bounds = [min_size, max_size].filter(bound => bound <= top);
  const name = `Size from ${first} to ${size} in ${duration(span)}`;
  return h("div.chart",
    h("div.scale", h("span", number(top)), h("span", 0)),
    h("svg", {viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": name},
      h("path.area", {d: `${line}V100H0`}),
      h("path.bound", {d: bounds.map(bound => `M0 ${y(bound)}H100`).join("")}),
      h("path.line", {d: line})),
    h("div.times", h("span", time(now - span)), h("span", "now")));
}
