export const get = (id) => document.getElementById(id);

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Three significant figures, or a whole number.
export function short(value) {
  const size = Math.abs(value);
  if (size >= 1e6 || (size && size < 1e-3)) return value.toExponential(0);
  return String(size >= 100 ? Math.round(value) : Number(value.toPrecision(size < 1 ? 2 : 3)));
}
