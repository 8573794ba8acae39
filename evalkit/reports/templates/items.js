// Users' and models' text only ever becomes text nodes.
const { questions, results } = JSON.parse(document.getElementById("data").textContent);
const form = document.getElementById("filters");
const list = document.getElementById("items");
const more = document.getElementById("more");
const PAGE = 50;
const FLAGS = ["lost", "gained", "wrong", "cut"];
let matches = [];

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function asText(cell) {
  if (cell === null || cell === undefined) return "";
  if (typeof cell === "number" && !Number.isInteger(cell)) return String(Number(cell.toPrecision(4)));
  if (!Array.isArray(cell)) return typeof cell === "object" ? JSON.stringify(cell) : String(cell);
  if (!cell.some((own) => own !== null && own !== "")) return "";
  return cell.map((own, at) => (cell.length > 1 ? `${at + 1}. ` : "") + asText(own)).join("\n\n");
}

const percent = (share) => (share === null || share === undefined ? "" : `${(share / 10).toFixed(1)}%`);

function optionsTable(result, row) {
  const [now, before] = result.shares.options.map((column) => column[row]);
  const gold = result.answer?.[row];
  const choices = questions[result.questions].choices?.[row] ?? now.map((_, at) => `Option ${at + 1}`);
  const earlier = before ?? choices.map((_, at) => (at === gold ? result.shares.gold_before?.[row] : null));
  const columns = earlier.some(percent) ? { Before: earlier, Now: now } : { Probability: now };
  const share = (shares, at) =>
    element("td", shares !== earlier || before ? (shares[at] === Math.max(...shares) ? "picked" : "") : "", percent(shares[at]));
  const lines = choices.map((choice, at) =>
    element(
      "tr",
      "",
      element("td", "text", choice, at === gold ? element("span", "tag passed", "gold") : ""),
      ...Object.values(columns).map((shares) => share(shares, at)),
    ),
  );
  const head = element("tr", "", ...["Option", ...Object.keys(columns)].map((name) => element("th", "", name)));
  return element("table", "options", head, ...lines);
}

function panels(result, row) {
  return Object.entries(result.texts).flatMap(([caption, columns]) => {
    const [now, before] = columns.map((column) => asText(column[row]));
    const hasChanged = before !== undefined && before !== now;
    if (!now && !before) return [];
    const panel = (title, text) => element("div", "", element("small", "", title), element("div", "text", text || "(nothing)"));
    const sides = hasChanged ? [panel(`${caption}, before`, before), panel(`${caption}, now`, now)] : [panel(caption, now)];
    return [element("div", "panels", ...sides)];
  });
}

function card([result, row]) {
  const asked = questions[result.questions];
  const [now, before] = result.values.map((column) => column[row]);
  const tags = FLAGS.filter((flag) => result.flags[flag].has(row)).map((flag) => element("span", `tag ${flag}`, flag));
  const labels = [result.title, asked.id[row], asked.category[row], `${result.metric} ${before ? `${before} → ` : ""}${now}`];
  return element(
    "article",
    "",
    element("header", "", ...tags, element("small", "", labels.filter(Boolean).join(" · "))),
    element("div", "text question", asked.question[row]),
    result.shares?.options[0][row] ? optionsTable(result, row) : "",
    ...panels(result, row),
  );
}

function holds(result, row, words) {
  const asked = questions[result.questions];
  asked.searched ??= asked.id.map((id, at) => [id, asked.question[at], asked.choices?.[at]].join("\n").toLowerCase());
  const answers = Object.values(result.texts).flatMap((columns) => columns.map((column) => asText(column[row])));
  return asked.searched[row].includes(words) || answers.join("\n").toLowerCase().includes(words);
}

function showMore() {
  list.append(...matches.slice(list.children.length, list.children.length + PAGE).map(card));
  more.hidden = list.children.length >= matches.length;
}

function fill(select, entries) {
  const chosen = select.value;
  select.replaceChildren(...entries.map(([value, label]) => new Option(label, value)));
  select.value = entries.some(([value]) => value === chosen) ? chosen : "";
}

function update() {
  const chosen = results.filter((result) => !form.benchmark.value || result.title === form.benchmark.value);
  const categories = new Set(chosen.flatMap((result) => [...new Set(questions[result.questions].category)]));
  fill(form.category, [["", "All"], ...[...categories].filter(Boolean).sort().map((name) => [name, name])]);
  const [flag, category, words] = [form.flag.value, form.category.value, form.search.value.trim().toLowerCase()];
  matches = [];
  for (const result of chosen) {
    const asked = questions[result.questions];
    for (const row of flag ? result.flags[flag] : asked.id.keys()) {
      if ((!category || asked.category[row] === category) && (!words || holds(result, row, words))) {
        matches.push([result, row]);
      }
    }
  }
  document.getElementById("count").textContent = `${matches.length.toLocaleString("en")} found`;
  list.replaceChildren();
  showMore();
}

for (const result of results) {
  for (const flag of FLAGS) result.flags[flag] = new Set(result.flags[flag]);
}
// It opens on what failed.
results.sort((one, other) => other.failed - one.failed);
fill(form.benchmark, [["", "All"], ...results.map((result) => [result.title, result.title])]);
const failed = results.filter((result) => result.failed);
form.flag.value = ["lost", "wrong"].find((flag) => failed.some((result) => result.flags[flag].size)) ?? "";
form.addEventListener("input", update);
form.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", showMore);
update();
