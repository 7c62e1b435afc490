// Describes elements, and brings the document in line with a description by changing only what
// differs. That keeps focus, selection and open things. Text is never parsed as markup.

const SVG = "http://www.w3.org/2000/svg";
// An attribute only sets the default of these.
const PROPERTIES = new Set(["value", "checked"]);
const descriptions = new WeakMap();

/** Describes an element, as in `h("a.quiet", {href}, "text")`. A `key` identifies it in a list. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const hasProps = children[0]?.constructor === Object && !children[0].tag;
  const {key, ...props} = hasProps ? children.shift() : {};
  if (classes.length) props.class = classes.join(" ");
  return {tag, key, props, children};
}

/** Makes `children` the content of `parent`. Null and false hold a place, and show nothing. */
export function patch(parent, children) {
  const wanted = new Map(identified(children, ""));
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const id = descriptions.get(node)?.id;
    if (wanted.has(id)) kept.set(id, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [id, child] of wanted) {
    const node = kept.get(id) ?? create(child, parent);
    if (child.tag) {
      patch(node, child.children);
      setProps(node, child.props, descriptions.get(node)?.props ?? {});
    } else if (node.data !== String(child)) {
      node.data = child;
    }
    descriptions.set(node, {id, props: child.props});
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function* identified(children, path) {
  for (const [index, child] of children.entries()) {
    if (Array.isArray(child)) {
      yield* identified(child, `${path}${index}.`);
    } else if (child || child === 0) {
      const place = child.key === undefined ? index : `=${child.key}`;
      yield [`${child.tag} ${path}${place}`, child];
    }
  }
}

function create({tag}, parent) {
  if (!tag) return document.createTextNode("");
  const isDrawing = tag === "svg" || parent.namespaceURI === SVG;
  return isDrawing ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function setProps(node, props, before) {
  for (const name of Object.keys({...before, ...props})) {
    const value = props[name];
    if (name.startsWith("on") || PROPERTIES.has(name)) {
      if (node[name] !== value) node[name] = value;
    } else if (value !== before[name]) {
      if (value === undefined || value === null || value === false) node.removeAttribute(name);
      else node.setAttribute(name, value === true ? "" : value);
    }
  }
}
