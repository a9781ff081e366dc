// A small chart for each number: its past on the left, and its forecast on the right.

import { make, short } from "./elements.js";

const STEPS = 20; // to each side, which is as far as a forecast goes
const LINES = ["now", "spread", "future", "dreamed", "real"];

export class Plots {
  constructor(parent, names) {
    this.past = [];
    this.panels = names.map((name) => panel(parent, name));
  }

  // Returns whether any forecast has a spread.
  show({ steps, dream, real, futures }) {
    this.past = this.past.filter((entry) => entry.step < steps && entry.step >= steps - STEPS);
    const numbers = (side) => [side?.reward, ...(side?.numbers ?? [])];
    this.past.push({ step: steps, dreamed: numbers(dream), real: numbers(real) });
    return this.panels.map((panel, at) => this.draw(panel, at, futures[at], steps)).includes(true);
  }

  draw({ lines, value, top, bottom }, at, [least, median, most], now) {
    const series = (kind) =>
      this.past.map((entry) => [entry.step - now, entry[kind][at]]).filter(([, value]) => value !== undefined);
    const [dreamed, real] = [series("dreamed"), series("real")];
    const present = dreamed.filter(([step]) => step === 0);
    const ahead = (values) => [...present, ...values.map((value, step) => [step + 1, value])];
    const all = [...least, ...most, ...[...dreamed, ...real].map(([, value]) => value)];
    const [low, high] = [Math.min(...all), Math.max(...all)];
    const height = (value) => (high > low ? (high - value) / (high - low) : 0.5);
    const spread = [...ahead(least), ...ahead(most).reverse()];
    for (const [kind, points] of Object.entries({ spread, future: ahead(median), dreamed, real })) {
      lines[kind].setAttribute("points", points.map(([step, value]) => `${step},${height(value)}`).join(" "));
    }
    value.textContent = present.length ? short(present[0][1]) : "";
    [top.textContent, bottom.textContent] = [short(high), short(low)];
    return most.some((value, step) => value - least[step] > 0.01 * (high - low));
  }
}

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const entry of Object.entries(attributes)) element.setAttribute(...entry);
  return element;
}

function panel(parent, name) {
  const chart = shape("svg", { viewBox: `${-STEPS} 0 ${2 * STEPS} 1`, preserveAspectRatio: "none" });
  const lines = Object.fromEntries(LINES.map((kind) => [kind, shape("polyline", { class: kind })]));
  lines.now.setAttribute("points", "0,0 0,1");
  chart.append(...Object.values(lines));
  const [value, top, bottom] = ["output", "span", "span"].map((tag) => make(tag, { ariaLive: "off" }));
  const times = [`−${STEPS}`, "now", `+${STEPS}`].map((text) => make("span", {}, text));
  const parts = [
    make("figcaption", {}, make("span", { title: name }, name), value),
    make("div", { className: "scale" }, top, bottom),
    chart,
    make("div", { className: "time" }, ...times),
  ];
  parent.append(make("figure", { className: "plot" }, ...parts));
  return { lines, value, top, bottom };
}
