// Appended to a report. Uses it as a reader would, and leaves what it saw in place of the page.

const all = (selector, scope = document) => [...scope.querySelectorAll(selector)];
const names = (marks) => marks.map((mark) => mark.dataset.series);
const chart = document.querySelector("figure[data-file$='goodput.svg']:has(.key)");
const key = chart.querySelector(".key");

function exported() {
  const link = chart.querySelector("a.export");
  link.addEventListener("click", (event) => event.preventDefault());
  link.click();
  const text = decodeURIComponent(link.href.slice(link.href.indexOf(",") + 1));
  const file = new DOMParser().parseFromString(text, "image/svg+xml");
  return { name: link.download, errors: all("parsererror", file).length, series: names(all(".series", file)) };
}

// Labels that leave their chart, or lie on one another.
function misplaced(svg) {
  const frame = svg.getBoundingClientRect();
  const labels = all("text", svg).map((text) => [text.textContent, text.getBoundingClientRect()]).filter(([text]) => text);
  const outside = (a) => a.left < frame.left || a.right > frame.right || a.top < frame.top || a.bottom > frame.bottom;
  const overlap = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom - 2 && b.top < a.bottom - 2;
  return labels.filter(([, a]) => outside(a) || labels.some(([, b]) => overlap(a, b))).map(([text]) => text);
}

const shown = () => names(all(".series", chart).filter((series) => series.getBoundingClientRect().width > 0));
const seen = {
  title: document.title,
  foreign: all("img, b, iframe, [src], [onerror]").length,
  fetched: performance.getEntriesByType("resource").length,
  misplaced: all("svg").flatMap(misplaced),
  scrollsSideways: document.documentElement.scrollWidth > innerWidth,
  shown: shown(),
  exported: exported(),
};
key.dispatchEvent(new Event("pointerenter"));
seen.singledOut = names(all(".series:not(.dimmed)", chart));
key.dispatchEvent(new Event("click"));
seen.shownAfterClick = shown();
seen.exportedAfterClick = exported().series;
document.documentElement.textContent = "SEEN " + btoa(String.fromCharCode(...new TextEncoder().encode(JSON.stringify(seen)))) + " ";
