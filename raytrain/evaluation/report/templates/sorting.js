const order = new Intl.Collator("en", { numeric: true });
for (const heading of document.querySelectorAll("th")) {
  heading.firstElementChild.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    const body = heading.closest("table").tBodies[0];
    const keyed = [...body.rows].map((row) => {
      const text = row.cells[heading.cellIndex].textContent;
      return { row, text, value: parseFloat(text.replaceAll(",", "")) };
    });
    const compare = (a, b) => (isNaN(a.value - b.value) ? order.compare(a.text, b.text) : a.value - b.value);
    keyed.sort((a, b) => !a.text - !b.text || sign * compare(a, b));
    body.replaceChildren(...keyed.map(({ row }) => row));
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
  });
}
