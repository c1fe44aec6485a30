"use strict";

function setUpTable(table) {
  const body = table.tBodies[0];
  const headings = [...table.tHead.rows[0].cells];
  const rows = [...body.rows].map((element) => {
    const cells = [...element.cells].map((cell) => cell.textContent.trim());
    const text = cells.join("\t").toLowerCase();
    // A position is found with or without its commas.
    return { element, cells, text: `${text}\t${text.replaceAll(",", "")}` };
  });
  const natural = new Intl.Collator("en", { numeric: true }).compare;

  function sort(heading, column) {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const number = (text) => Number(text.replaceAll(",", ""));
    const compare = heading.classList.contains("number") ? (a, b) => number(a) - number(b) : natural;
    const sorted = [...rows].sort((one, two) => {
      const [a, b] = [one.cells[column], two.cells[column]];
      return (a === "") - (b === "") || sign * compare(a, b);
    });
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    body.replaceChildren();
    body.append(...sorted.map((row) => row.element));
  }

  function search(query) {
    const words = query.toLowerCase().split(/\s+/);
    rows.forEach((row) => (row.element.hidden = !words.every((word) => row.text.includes(word))));
    const shown = rows.filter((row) => !row.element.hidden).length;
    document.getElementById("shown").value = `${shown.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
  }

  const box = document.getElementById("search");
  headings.forEach((heading, column) => heading.addEventListener("click", () => sort(heading, column)));
  box.addEventListener("input", () => search(box.value));
  search(box.value);
}

// Without a script, all the close-ups show, one below the other.
function setUpLoci(loci) {
  const tabs = [...document.querySelectorAll(".tabs a")];

  function show(hash) {
    const wanted = loci.find((locus) => `#${locus.id}` === hash);
    if (wanted) {
      loci.forEach((locus) => (locus.hidden = locus !== wanted));
      tabs.forEach((tab) => tab.setAttribute("aria-current", tab.hash === hash));
    }
    return wanted;
  }

  for (const tab of tabs) {
    tab.addEventListener("click", (event) => {
      event.preventDefault();
      show(tab.hash);
    });
  }
  document.getElementById("table").addEventListener("click", (event) => show(event.target.hash));
  addEventListener("hashchange", () => show(location.hash)?.scrollIntoView());
  show(location.hash) || show(`#${loci[0]?.id}`);
}

if (document.getElementById("table")) {
  setUpTable(document.getElementById("table"));
  setUpLoci([...document.querySelectorAll(".locus")]);
}
