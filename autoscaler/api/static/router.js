// Keeps the view and its filters in the address's fragment, as in #/clusters/web?tab=history.

const scrollPositions = new Map();
let listener;
// The filter that is being typed. All its keystrokes make one step of the history.
let typing = null;

export function current() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return {
    parts: path.split("/").filter(Boolean).map(decode),
    query: Object.fromEntries(new URLSearchParams(query)),
  };
}

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export function href(parts, query = {}) {
  const given = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${parts.map(encodeURIComponent).join("/")}${given && `?${given}`}`;
}

/** Returns this view's address with some of its parameters changed. */
export function hrefWith(changes) {
  const {parts, query} = current();
  return href(parts, {...query, ...changes});
}

/** Changes a filter, and returns to the first page. */
export function setFilter(name, value, {typed = false} = {}) {
  const address = hrefWith({[name]: value, page: null, cursor: null});
  history[typed && typing === name ? "replaceState" : "pushState"]({visited: true}, "", address);
  typing = typed ? name : null;
  listener({typed});
}

/** Calls `onChange` now and at each change. After Back it gets the `scroll` position to restore. */
export function start(onChange) {
  listener = onChange;
  history.scrollRestoration = "manual";
  const arrive = () => {
    const scroll = history.state?.visited ? scrollPositions.get(location.hash) : undefined;
    history.replaceState({visited: true}, "");
    typing = null;
    listener({scroll});
  };
  addEventListener("scroll", () => scrollPositions.set(location.hash, scrollY));
  addEventListener("hashchange", arrive);
  arrive();
}
