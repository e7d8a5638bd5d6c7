// Writes what the browser made of each asset into the page, where the test reads it.
import data from "./data.json" with { type: "json" };

addEventListener("load", () => {
  const paragraph = document.querySelector("p");
  const facts = [
    paragraph.textContent,
    getComputedStyle(paragraph).color,
    document.querySelector("img").naturalWidth,
    data.length,
    location.pathname + location.search,
  ];
  paragraph.textContent = facts.join(" | ");
});
