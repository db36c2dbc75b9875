// Filters and sorts the page's tables, shows a set-up in a dialog, and prepares the page for paper.
// The page reads without this script. Users' text is only ever moved or copied as text, and never parsed as markup.
(() => {
  "use strict";
  const FIRST_ROWS = 50;
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const numbersIn = (text) => text.split(" ").map(Number);
  const makeButton = (text, onClick) => {
    const button = Object.assign(document.createElement("button"), { type: "button", textContent: text });
    button.addEventListener("click", onClick);
    return button;
  };

  // Laying out a thousand rows takes half a second, so on a screen the later rows wait until they are scrolled to.
  function showFirstRows(table, most = FIRST_ROWS) {
    for (const row of table.tBodies[0].rows) row.classList.toggle("waiting", !row.hidden && most-- <= 0);
  }

  function enableScrolling(table) {
    const box = table.parentNode;
    showFirstRows(table);
    box.addEventListener("scroll", () => {
      if (box.scrollTop + 2 * box.clientHeight < box.scrollHeight) return;
      showFirstRows(table, 2 * all("tr:not(.waiting, [hidden])", table).length);
    });
  }

  function enableFilter(form) {
    const search = form.querySelector("[type=search]"), panel = form.querySelector("details");
    const setups = all(".setup").map((each) => each.dataset.words.toLowerCase());
    const items = all("[data-setups]").map((element) => ({ element, own: numbersIn(element.dataset.setups) }));
    const tables = all(".table:has([data-setups])").map((each) => {
      const count = each.querySelector(".count");
      return { table: each.querySelector("table"), rows: all("tbody tr", each), count, unfiltered: count.textContent };
    });
    let state = "";

    function apply() {
      const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
      const terms = words.length ? [`"${search.value.trim()}"`] : [];
      let shown = [...setups.keys()].filter((number) => words.every((word) => setups[number].includes(word)));
      for (const axis of all("fieldset:has(:checked)", form)) {
        const boxes = all(":checked", axis), wanted = new Set(boxes.flatMap((box) => numbersIn(box.value)));
        shown = shown.filter((number) => wanted.has(number));
        terms.push(`${axis.firstElementChild.textContent} ${boxes.map((box) => box.parentNode.textContent).join(" or ")}`);
      }
      const isOn = terms.length > 0, kept = new Set(shown);
      for (const { element, own } of items) {
        const isHidden = !own.some((number) => kept.has(number));
        if (element.hidden !== isHidden) element.hidden = isHidden;
      }
      for (const { table, rows, count, unfiltered } of tables) {
        showFirstRows(table);
        const left = rows.filter((row) => !row.hidden).length;
        count.textContent = left < rows.length ? `The filter leaves ${left} of ${rows.length} rows.` : unfiltered;
      }
      state = isOn ? `Filtered to ${shown.length} of ${setups.length} set-ups` : "";
      document.getElementById("filter-state").textContent =
        state && `${state}: ${terms.join("; ")}. The decision and the totals are not filtered.`;
      form.querySelector("[type=reset]").hidden = !isOn;
      document.dispatchEvent(new CustomEvent("setups-filtered", { detail: { shown: isOn ? shown : null } }));
    }

    form.hidden = false;
    // print.css puts this in the margin of every sheet.
    addEventListener("beforeprint", () => document.documentElement.style.setProperty("--filter-note", `"${state}"`));
    form.addEventListener("input", apply);
    form.addEventListener("submit", (event) => event.preventDefault());
    form.addEventListener("reset", () => {
      search.value = "";
      for (const box of all(":checked", form)) box.checked = false;
      panel.firstElementChild.focus(); // The button that had the focus is about to be hidden.
      apply();
    });
    panel.addEventListener("keydown", (event) => {
      if (event.key !== "Escape") return;
      panel.open = false;
      panel.firstElementChild.focus();
    });
    for (const type of ["click", "focusin"]) {
      document.addEventListener(type, (event) => form.contains(event.target) || (panel.open = false));
    }
  }

  // A heading sorts up, then down, then restores the order. Invalid rows and cells without a figure stay last.
  function enableSorting(table) {
    const body = table.tBodies[0], original = [...body.rows], headings = all("thead th", table);
    const collator = new Intl.Collator("en", { numeric: true });

    function sortBy(heading) {
      const order = { ascending: "descending", descending: null, none: "ascending" }[heading.ariaSort ?? "none"];
      for (const each of headings) each.ariaSort = each === heading ? order : null;
      const sign = order === "ascending" ? 1 : -1;
      const keyed = original.map((row) => {
        const text = row.cells[heading.cellIndex].textContent.trim();
        const number = parseFloat(text.replace(/^(\*|at least|at most|roughly|below|a median latency of) /, "").replaceAll(",", ""));
        const rank = (row.matches(".invalid") ? 3 : 0) + (text === "-" ? 2 : Number.isNaN(number) ? 1 : 0);
        return { row, text, number, rank };
      });
      if (order) keyed.sort((a, b) => a.rank - b.rank || sign * (a.number - b.number || collator.compare(a.text, b.text)));
      body.replaceChildren(...keyed.map((each) => each.row));
      showFirstRows(table);
      table.parentNode.scrollTop = 0;
    }

    if (original.length < 2 || !headings[0]?.textContent) return;
    for (const heading of headings) heading.replaceChildren(makeButton(heading.textContent, () => sortBy(heading)));
  }

  function addCopyButton(code) {
    const text = code.querySelector("pre");
    const button = makeButton("Copy", async () => {
      try {
        await navigator.clipboard.writeText(text.textContent);
        button.textContent = "Copied";
      } catch {
        getSelection().selectAllChildren(text); // Browsers give the clipboard only to some pages.
        button.textContent = "Selected";
      }
    });
    button.addEventListener("blur", () => (button.textContent = "Copy"));
    text.before(button);
  }

  function enableDialog(dialog) {
    document.addEventListener("click", (event) => {
      if (event.target === dialog) return dialog.close();
      const link = event.target.closest("a[href^='#setup-']");
      if (!link) return;
      event.preventDefault();
      const [title, content] = document.querySelector(link.hash).parentNode.cloneNode(true).children;
      content.removeAttribute("id");
      all(".code", content).forEach(addCopyButton);
      dialog.querySelector("h2").replaceChildren(...title.childNodes);
      dialog.lastElementChild.replaceChildren(content);
      dialog.showModal();
    });
  }

  // Returns a copy of the table for each band of columns. Every copy keeps the cells that name the rows.
  function cutIntoBands(table) {
    let start = all("th", table.tBodies[0].rows[0]).length;
    const names = start;
    return numbersIn(table.dataset.bands).map((size) => {
      const band = table.cloneNode(true);
      for (const row of band.rows) {
        row.replaceChildren(...[...row.cells].filter((_, at) => at < names || (at >= start && at < start + size)));
      }
      start += size;
      band.classList.add("band");
      return band;
    });
  }

  function enablePrinting() {
    const undo = [];
    const restore = () => undo.splice(0).forEach((step) => step());
    const prepare = () => {
      restore();
      for (const folded of all("main details:not([open])")) {
        folded.open = true;
        undo.push(() => (folded.open = false));
      }
      for (const table of all("table[data-bands*=' ']")) {
        const bands = Object.assign(document.createElement("div"), { className: "on-paper" });
        bands.append(...cutIntoBands(table));
        table.after(bands);
        table.classList.add("on-screen");
        undo.push(() => bands.remove(), () => table.classList.remove("on-screen"));
      }
    };
    addEventListener("beforeprint", prepare, { capture: true }); // before charts.js draws the folded charts
    addEventListener("afterprint", restore);
  }

  all("table[data-bands]").forEach(enableScrolling);
  all("#filter").forEach(enableFilter);
  all("table[data-bands]:not(.prose)").forEach(enableSorting);
  all("#again .code").forEach(addCopyButton);
  all("dialog").forEach(enableDialog);
  enablePrinting();
})();
