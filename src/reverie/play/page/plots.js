// A small chart for each number: its past on the left, and its imagined futures on the right.

const PAST = 40;
const [WIDTH, HEIGHT, TOP, MARGIN] = [400, 210, 44, 12];

export class Plots {
  constructor(parent, names) {
    this.past = [];
    this.panels = names.map((name) => {
      const canvas = Object.assign(document.createElement("canvas"), { width: WIDTH, height: HEIGHT });
      canvas.setAttribute("aria-label", name);
      parent.append(canvas);
      return { name, pen: canvas.getContext("2d") };
    });
  }

  show(view) {
    this.past = this.past.filter((own) => own.step < view.steps && own.step > view.steps - PAST);
    this.past.push({
      step: view.steps,
      dreamed: [...view.dream.numbers, view.figures[0]],
      real: view.real?.numbers ?? [],
    });
    this.panels.forEach((panel, at) => this.draw(panel, at, view.futures[at], view.steps));
  }

  draw({ name, pen }, at, [least, median, most], now) {
    const series = (kind) =>
      this.past.filter((own) => at in own[kind]).map((own) => [own.step - now, own[kind][at]]);
    const [dreamed, real] = [series("dreamed"), series("real")];
    const present = dreamed.at(-1);
    const ahead = (values) => [present, ...values.map((value, step) => [step + 1, value])];
    const all = [...least, ...most, ...[...dreamed, ...real].map(([, value]) => value)];
    const [low, high] = [Math.min(...all), Math.max(...all)];
    const x = (step) => ((step + PAST) / (PAST + median.length)) * WIDTH;
    const y = (value) => HEIGHT - MARGIN - ((value - low) / (high - low || 1)) * (HEIGHT - TOP - MARGIN);
    const trace = (points) => {
      pen.beginPath();
      points.forEach(([step, value]) => pen.lineTo(x(step), y(value)));
    };
    const line = (points, colour, dashes = []) => {
      trace(points);
      Object.assign(pen, { strokeStyle: colour, lineWidth: 3 });
      pen.setLineDash(dashes);
      pen.stroke();
    };

    pen.clearRect(0, 0, WIDTH, HEIGHT);
    pen.fillStyle = "#39425a";
    pen.fillRect(x(0) - 1, TOP, 2, HEIGHT);
    trace([...ahead(least), ...ahead(most).reverse()]);
    pen.fillStyle = "#56b4e950";
    pen.fill();
    line(ahead(median), "#56b4e9");
    line(dreamed, "#e7eaf0");
    line(real, "#e69f00", [9, 6]);

    Object.assign(pen, { font: "24px system-ui, sans-serif", fillStyle: "#e7eaf0", textAlign: "left" });
    pen.fillText(name, MARGIN, 30, 0.62 * WIDTH);
    pen.textAlign = "right";
    pen.fillText(short(present[1]), WIDTH - MARGIN, 30);
    Object.assign(pen, { font: "20px system-ui, sans-serif", fillStyle: "#9aa4b8", textAlign: "left" });
    pen.fillText(short(high), MARGIN, TOP + 18);
    pen.fillText(short(low), MARGIN, HEIGHT - MARGIN);
  }
}

export function short(value) {
  return String(Math.abs(value) >= 100 ? Math.round(value) : Number(value.toFixed(2)));
}
