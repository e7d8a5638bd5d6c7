"use strict";

// The page is whole without this script. It adds the legends' controls and the export links.

function marksOf(scope, name) {
  return [...scope.querySelectorAll("[data-series]")].filter((mark) => mark.dataset.series === name);
}

// A series is singled out, or hidden, in every chart of its section.
function wireKey(key) {
  const section = key.closest("section");
  const name = key.dataset.series;
  const singleOut = (on) => {
    for (const chart of section.querySelectorAll("svg")) {
      const dim = on && !key.classList.contains("hidden") && marksOf(chart, name).length > 0;
      for (const mark of chart.querySelectorAll("[data-series]")) {
        mark.classList.toggle("dimmed", dim && mark.dataset.series !== name);
      }
    }
  };
  const toggle = () => {
    const hide = !key.classList.contains("hidden");
    for (const mark of marksOf(section, name)) {
      mark.classList.toggle("hidden", hide);
      if (mark.matches(".key")) mark.setAttribute("aria-pressed", !hide);
    }
    singleOut(false);
  };
  key.setAttribute("tabindex", 0);
  key.setAttribute("role", "button");
  key.setAttribute("aria-pressed", true);
  for (const type of ["pointerenter", "focus"]) key.addEventListener(type, () => singleOut(true));
  for (const type of ["pointerleave", "blur"]) key.addEventListener(type, () => singleOut(false));
  key.addEventListener("click", toggle);
  key.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    toggle();
  });
}

// The file holds the chart as it is shown, without the series that are hidden.
function addExportLink(figure) {
  const link = document.createElement("a");
  link.className = "export";
  link.textContent = "Save as SVG";
  link.download = figure.dataset.file;
  link.href = "#";
  link.addEventListener("click", () => {
    const copy = figure.querySelector("svg").cloneNode(true);
    for (const mark of copy.querySelectorAll(".hidden")) mark.remove();
    link.href = "data:image/svg+xml;charset=utf-8," + encodeURIComponent(new XMLSerializer().serializeToString(copy));
  });
  figure.append(link);
}

document.querySelectorAll(".key").forEach(wireKey);
document.querySelectorAll("figure").forEach(addExportLink);
