// A small chart of a few lines against time, with the latest value of each above it.

// The time axis grows from the shorter span to the longer, so a new page is not mostly empty.
const SHORTEST_SPAN_S = 20;
export const SPAN_S = 120;
const WIDTH = 120;
const HEIGHT = 100;

export class Chart {
  // Each series is { name, pen, value(step) }. `least` is the lowest top of the scale.
  constructor(parent, { title, format, least, series }) {
    const figure = document.getElementById("chart").content.firstElementChild.cloneNode(true);
    const svg = figure.querySelector("svg");
    figure.querySelector("figcaption").textContent = title;
    svg.setAttribute("aria-label", `${title}, over the last two minutes`);
    Object.assign(this, { format, least, top: figure.querySelector(".top") });
    this.band = addPath(svg, "band");
    addPath(svg, "grid").setAttribute("d", [0, HEIGHT / 2, HEIGHT].map((y) => `M0,${y}H${WIDTH}`).join(""));
    this.series = series.map(({ name, pen, value }) => {
      const item = figure.querySelector("ul").appendChild(document.createElement("li"));
      const latest = document.createElement("b");
      item.className = pen;
      item.append(latest, name);
      return { value, latest, path: addPath(svg, `line ${pen}`) };
    });
    // The first series is the most important, so it is drawn last.
    svg.append(...this.series.map(({ path }) => path).reverse());
    parent.append(figure);
  }

  // Each step is { end, seconds, overloaded, ... }, the oldest first.
  draw(steps) {
    const end = steps.at(-1)?.end;
    const span = Math.max(SHORTEST_SPAN_S, end - steps[0]?.end);
    const x = (time) => Math.max(0, WIDTH * (1 - (end - time) / span)).toFixed(2);
    const lines = this.series.map(({ value }) => steps.map(value));
    const top = roundUp(Math.max(this.least, ...lines.flat().filter(Number.isFinite)));
    this.top.textContent = this.format(top);
    const bands = steps.filter((step) => step.overloaded);
    const band = ({ end, seconds }) => `M${x(end - seconds)},0H${x(end)}V${HEIGHT}H${x(end - seconds)}Z`;
    this.band.setAttribute("d", bands.map(band).join(""));
    this.series.forEach(({ latest, path }, index) => {
      const values = lines[index];
      const points = values.map((value, at) => {
        if (!Number.isFinite(value)) return "";
        const point = `${x(steps[at].end)},${(HEIGHT * (1 - value / top)).toFixed(2)}`;
        // A line of no length still shows its round cap, so a lone value is a dot.
        return Number.isFinite(values[at - 1]) ? `L${point}` : `M${point}h0`;
      });
      path.setAttribute("d", points.join(""));
      latest.textContent = this.format(values.at(-1));
    });
  }
}

function addPath(svg, className) {
  const path = svg.appendChild(document.createElementNS(svg.namespaceURI, "path"));
  path.setAttribute("class", className);
  return path;
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10, 20].find((step) => step * power >= value);
}
