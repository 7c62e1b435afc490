// Keeps the rows of a view's list, and whatever is under the pointer, where the user last saw them.

// With no input for so long, nobody is taken to be looking, as at a wall display.
const ATTENTION_MS = 120_000;

let shown = new Map();
let lastInput = Date.now();
let pointer = null;

for (const type of ["pointermove", "pointerdown", "keydown", "wheel"]) {
  addEventListener(type, () => (lastInput = Date.now()), {passive: true});
}
addEventListener("pointermove", event => (pointer = event.pointerType === "mouse" ? event : null));
document.documentElement.addEventListener("pointerleave", () => (pointer = null));

function isLooking() {
  const isPointing = document.querySelector(":is(tbody, .troubles):is(:hover, :focus-within)");
  return Date.now() - lastInput < ATTENTION_MS || isPointing || !getSelection().isCollapsed;
}

/** Lets the next drawing take the true order. */
export function release() {
  shown = new Map();
}

/**
 * Returns `rows` in the order last shown. One that has left the list stays, marked `departed`, with
 * the data that `latest` finds for its key. A new one goes to the end if `append` allows it, and is
 * otherwise `withheld`. `outdated` says that the true order is another.
 */
export function hold(rows, keyOf, {append = () => true, latest = () => null} = {}) {
  const fresh = new Map(rows.map(row => [keyOf(row), row]));
  if (!shown.size || !isLooking()) shown = new Map(fresh);
  for (const [key, row] of shown) {
    shown.set(key, fresh.get(key) ?? latest(key) ?? {...row, departed: true});
  }
  for (const [key, row] of fresh) if (append(row)) shown.set(key, row);
  const order = [...fresh.keys()];
  return {
    rows: [...shown.values()],
    withheld: rows.filter(row => !shown.has(keyOf(row))),
    outdated: shown.size !== fresh.size || [...shown.keys()].some((key, i) => key !== order[i]),
  };
}

/** Runs `change`, and scrolls by as much as it has pushed what is under the pointer. */
export function anchored(change) {
  const under = pointer && document.elementFromPoint(pointer.clientX, pointer.clientY);
  const anchor = under?.closest("a, button, tr, li");
  const before = anchor?.getBoundingClientRect().top;
  change();
  if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - before);
}
