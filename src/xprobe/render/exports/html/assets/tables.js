// Builds tables that sort by any column.

const FIRST_ROWS = 10;

// A column has a `title` and a `value` of a row to sort by, which may be undefined. `show` turns
// that value and its row into the cell's content. A column with no value in any row is left out.
function textColumn(title, value, show = (text) => text) {
  return { title, value, show, class: "text" };
}

function nameColumn(value, show) {
  return { ...textColumn("name", value, show), class: "name" };
}

const BUILT_IN_KEYS = [
  "pid", "tid", "rank", "device", "stream", "depth", "range", "step", "module", "op", "forward_op",
];

// Returns what `--by` made a row for, or undefined if it split nothing.
function splitOf(row) {
  const keys = BUILT_IN_KEYS.filter((key) => key in row).map((key) => `${key}=${row[key]}`);
  return [...keys, row.rest ? "all other values" : row.values].filter(Boolean).join(", ") || undefined;
}

function labelOf(row) {
  return splitOf(row) ? `${row.short_name} (${splitOf(row)})` : row.short_name;
}

// Returns the column of names for a table of rows. Each name selects its row, if it has one.
function rowColumn(indexOf = (row) => row.index) {
  const show = (name, row) => {
    const index = indexOf(row);
    return index in rows ? chooser({ row: index }, { title: row.name }, name) : html("span", { title: row.name }, name);
  };
  return nameColumn((row) => row.short_name, show);
}

function splitColumn() {
  return { ...nameColumn(splitOf), title: "by", class: "split" };
}

function figureColumn(title, value, show = duration) {
  return { title, value, show, class: "figure" };
}

// Returns a column of shares from 0 to 1, each on a bar.
function shareColumn(title, value) {
  const show = (share) => html("span", { class: "meter", style: { "--share": percent(share) } }, percent(share));
  return figureColumn(title, value, show);
}

// Returns a column with a bar for each row's parts, on one scale.
function partsColumn(title, value, longest_ns) {
  const show = (_, row) => [partsBar(value(row), longest_ns(row)), html("small", {}, largestParts(value(row)))];
  return { title, value: (row) => value(row) && sum(Object.values(value(row))), show, class: "parts" };
}

class Table {
  constructor(columns, rows, sortedBy, most = FIRST_ROWS) {
    this.columns = columns.filter((column) => rows.some((row) => column.value(row) !== undefined));
    this.rows = rows;
    this.sorted = this.columns.find((column) => column.title === sortedBy);
    this.descending = true;
    this.most = most;
    this.headings = this.columns.map((column) => {
      const button = html("button", { on: { click: () => this.sortBy(column) } }, column.title);
      return html("th", { class: column.class, scope: "col" }, button);
    });
    this.body = html("tbody");
    this.footer = html("div");
    const table = html("table", {}, html("thead", {}, html("tr", {}, this.headings)), this.body);
    this.node = html("div", {}, html("div", { class: "scroll" }, table), this.footer);
    this.draw();
  }

  sortBy(column) {
    this.descending = column === this.sorted ? !this.descending : ["figure", "parts"].includes(column.class);
    this.sorted = column;
    this.draw();
  }

  setRows(rows) {
    this.rows = rows;
    this.draw();
  }

  compare(first, second) {
    const [a, b] = [this.sorted.value(first), this.sorted.value(second)];
    // Rows with no value go last, either way.
    if (a === b) return 0;
    if (a === undefined) return 1;
    if (b === undefined) return -1;
    const order = a > b ? 1 : -1;
    return this.descending ? -order : order;
  }

  draw() {
    const rows = this.sorted ? [...this.rows].sort((a, b) => this.compare(a, b)) : this.rows;
    const order = this.descending ? "descending" : "ascending";
    this.columns.forEach((column, at) => {
      this.headings[at].setAttribute("aria-sort", column === this.sorted ? order : "none");
    });
    const cell = (column, row) => {
      const value = column.value(row);
      return html("td", { class: column.class }, value !== undefined && column.show(value, row));
    };
    const line = (row) => html("tr", {}, this.columns.map((column) => cell(column, row)));
    refill(this.body, rows.slice(0, this.most).map(line));
    const click = () => {
      this.most *= 5;
      this.draw();
    };
    const more = `Show more (${number(this.most)} of ${number(rows.length)} shown)`;
    refill(
      this.footer,
      rows.length > this.most && html("button", { class: "more", on: { click } }, more),
      !rows.length && note("No row matches."),
    );
  }
}
