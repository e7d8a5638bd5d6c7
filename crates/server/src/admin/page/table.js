// Fills a table's body. Every cell is text, since paths come from clients.

export function fill(id, rows) {
  const body = document.createElement("tbody");
  for (const [name, ...cells] of rows) {
    const row = body.insertRow();
    row.appendChild(document.createElement("th")).textContent = name;
    for (const cell of cells) row.insertCell().textContent = cell;
  }
  document.getElementById(id).tBodies[0].replaceWith(body);
}
