"use strict";
// Text from the data only ever goes into textContent, so names from users' files stay text.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const ROW_PX = 24, VERDICTS = ["accept", "reject", "unsure"];
const COLOURS = { "": "#0072b2", accept: "#009e73", reject: "#d55e00", unsure: "#b07d00", rejected: "#8a929b" };
const verdicts = data.keys.map(() => "");
data.clusters.splice(1, 0, { name: "verdict", about: "Yours", digits: null, shown: true, values: verdicts });

// `order` holds the rows that pass the filter, as sorted; `chosen` is a row of the table, or -1.
let view, order = [], chosen = -1, sorting = null, frame = data.window;
const values = (name, table = view) => data[table].find((column) => column.name === name)?.values ?? [];
const shown = () => data[view].filter((column) => column.shown);
const say = (text) => { $("message").textContent = text; };

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function text(column, row) {
  const value = column.values[row];
  return value === null ? "" : column.digits === null ? value : value.toFixed(column.digits);
}

// Verdicts

const storageKey = (row) => `ocsearch-verdict-v${data.version}-${data.keys[row]}`;

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    say("This browser cannot store the verdicts: export them before you leave the page.");
  }
}

function loadVerdicts() {
  withStorage((storage) => verdicts.forEach((_, row) => {
    const stored = storage.getItem(storageKey(row));
    verdicts[row] = VERDICTS.includes(stored) ? stored : "";
  }));
}

function keep(row, verdict) {
  verdicts[row] = verdict;
  withStorage((storage) => verdict ? storage.setItem(storageKey(row), verdict) : storage.removeItem(storageKey(row)));
}

// The row stays listed until the filter changes, so that a slip can be undone.
function judge(verdict) {
  if (view !== "clusters" || chosen < 0) return;
  keep(chosen, verdict);
  step(verdict ? 1 : 0);
}

function exportVerdicts() {
  const features = data.clusters.map((column) => column.name).filter((name) => name.startsWith("feature_"));
  const names = ["cluster_id", "verdict", "ra", "dec", ...features], columns = names.map((name) => values(name, "clusters"));
  const lines = verdicts.flatMap((verdict, row) => verdict ? [[data.version, ...columns.map((each) => each[row])]] : []);
  if (!lines.length) return say("There is no verdict to export yet: press a, r or u.");
  const csv = [["format_version", ...names], ...lines].map((cells) => cells.join(",") + "\n");
  const href = URL.createObjectURL(new Blob(csv, { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "verdicts.csv" }).click();
}

function importVerdicts(csv) {
  const [header, ...lines] = csv.trim().split(/\r?\n/).map((line) => line.replaceAll('"', "").split(","));
  const places = ["format_version", "cluster_id", "verdict", "ra", "dec"].map((name) => header.indexOf(name));
  const entries = lines.map((cells) => places.map((place) => cells[place]));
  if (places.includes(-1) || entries.some(([version]) => Number(version) !== data.version)) {
    return say(`Nothing imported: this is not a file of verdicts of format version ${data.version}.`);
  }
  const rows = new Map(values("cluster_id", "clusters").map((id, row) => [id, row]));
  const ras = values("ra", "clusters"), decs = values("dec", "clusters");
  // Another run reuses the ids, so the position must agree too.
  const matched = entries.flatMap(([, id, verdict, ra, dec]) => {
    const row = rows.get(id), isSame = Math.abs(ras[row] - ra) < 1e-5 && Math.abs(decs[row] - dec) < 1e-5;
    return isSame && VERDICTS.includes(verdict) ? [[row, verdict]] : [];
  });
  const changed = matched.filter(([row, verdict]) => verdicts[row] && verdicts[row] !== verdict).length;
  if (changed && !confirm(`The file changes ${changed} of your verdicts. Import it?`)) return say("Nothing imported.");
  say(`Imported ${matched.length} of ${entries.length} verdicts.` +
    (matched.length < entries.length ? " The rest match no cluster of this run in id and position, or hold no verdict." : ""));
  matched.forEach(([row, verdict]) => keep(row, verdict));
  arrange();
}

// Table

function condition(term) {
  const [, name, sign, wanted] = term.match(/^(\w+)(<=|>=|!=|<|>|=)(.*)$/) ?? [];
  const column = data[view].find((each) => each.name === name);
  if (!column) {
    if (name && view === "clusters") say(`There is no column ${name}; the filter looks for the text ${term}.`);
    const texts = shown().filter((each) => each.digits === null);
    return (row) => texts.some((each) => each.values[row].toLowerCase().includes(term));
  }
  const isText = column.shown && column.digits === null, other = isText ? wanted.replace(/^none$/, "") : Number(wanted);
  const test = { "<": (a) => a < other, ">": (a) => a > other, "<=": (a) => a <= other, ">=": (a) => a >= other,
    "=": (a) => a === other, "!=": (a) => a !== other }[sign];
  return (row) => column.values[row] !== null && test(isText ? column.values[row].toLowerCase() : column.values[row]);
}

function arrange() {
  const terms = $("filter").value.toLowerCase().replace(/\s*([<>!]?=|[<>])\s*/g, "$1").split(/\s+/).filter(Boolean);
  const conditions = terms.map(condition);
  order = [...values("cluster_id").keys()].filter((row) => conditions.every((holds) => holds(row)));
  if (sorting) {
    const keys = sorting.column.values, isEmpty = (row) => keys[row] === null || keys[row] === "";
    const compare = sorting.column.digits === null ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => a - b;
    order.sort((a, b) => isEmpty(a) || isEmpty(b) ? isEmpty(a) - isEmpty(b) : sorting.sign * compare(keys[a], keys[b]));
  }
  $("rows").style.height = `${order.length * ROW_PX}px`;
  $("head").replaceChildren(...shown().map(heading));
  choose(order.includes(chosen) ? chosen : order[0] ?? -1);
}

function heading(column) {
  const sign = sorting?.column === column ? sorting.sign : 0;
  const button = element("button", column.name + ["↓", "", "↑"][sign + 1], column.digits === null ? "" : "number");
  button.title = column.about;
  button.onclick = () => {
    sorting = { column, sign: -sign || 1 };
    chosen = -1;
    arrange();
  };
  return button;
}

function show(table) {
  [view, chosen, sorting] = [table, -1, null];
  if (table === "rejected") sorting = { column: data.rejected.find((column) => column.name === "significance"), sign: -1 };
  for (const id of ["clusters", "rejected"]) $(id).ariaPressed = id === view;
  const widths = shown().map((column) => column.values.reduce(
    (most, _, row) => Math.max(most, Math.min(text(column, row).length, column.name === "field" ? 16 : 30)), Math.ceil(1.1 * column.name.length) + 1));
  $("scroll").style.setProperty("--columns", widths.map((width) => `calc(${width}ch + 14px)`).join(" "));
  arrange();
}

// Only the rows in sight exist.
function drawRows() {
  const first = Math.floor($("scroll").scrollTop / ROW_PX), columns = shown();
  $("rows").replaceChildren(...order.slice(first, first + $("scroll").clientHeight / ROW_PX + 2).map((row, index) => {
    const line = element("div", "", row === chosen ? "row chosen" : "row");
    line.style.top = `${(first + index) * ROW_PX}px`;
    line.append(...columns.map((column) => element("span", text(column, row),
      column.name === "verdict" ? verdicts[row] : column.digits === null ? "" : "number")));
    line.onclick = () => choose(row);
    return line;
  }));
}

function step(by) {
  choose(order[order.indexOf(chosen) + by] ?? chosen);
}

function choose(row) {
  chosen = row;
  const scroll = $("scroll"), top = order.indexOf(row) * ROW_PX, judged = verdicts.filter(Boolean).length;
  scroll.scrollTop = Math.min(Math.max(scroll.scrollTop, top + 2 * ROW_PX - scroll.clientHeight), top);
  $("count").textContent = `${order.length.toLocaleString("en")} shown` +
    (view === "clusters" ? `, ${judged.toLocaleString("en")} of ${verdicts.length.toLocaleString("en")} judged` : "");
  drawRows();
  drawMap();
  drawDetail();
}

// The chosen candidate

function showPicture(path) {
  $("figure").hidden = !path;
  if (path) $("open").href = $("figure").src = $("figure").alt = path;
}

function drawDetail() {
  const of = (name) => values(name)[chosen] ?? "", isCluster = view === "clusters" && chosen >= 0;
  const name = of("known_name") + (of("match_status") === "possible" ? "?" : "");
  $("name").textContent = chosen < 0 ? (verdicts.length ? "Nothing chosen" : "No cluster") : [of("cluster_id"), name || of("target")].join(" ").trim();
  $("doubts").textContent = of("reason") ? `Rejected: ${of("reason")}` : of("flags") && `Flags: ${of("flags").replaceAll(",", ", ")}`;
  $("verdicts").hidden = !isCluster;
  for (const button of $("verdicts").children) button.ariaPressed = Boolean(verdicts[chosen]) && button.dataset.verdict === verdicts[chosen];
  const filled = chosen < 0 ? [] : shown().filter((column) => text(column, chosen) && !["flags", "reason"].includes(column.name));
  $("values").replaceChildren(...filled.map((column) => {
    const pair = Object.assign(element("div", "", text(column, chosen).length > 18 ? "long" : ""), { title: column.about });
    pair.append(element("dt", column.name), element("dd", text(column, chosen)));
    return pair;
  }));
  // A rejected candidate has no figure, but a field without a cluster has one.
  const links = [...document.querySelectorAll(".picture")].map((link) => link.getAttribute("href"));
  const fallback = chosen < 0 ? !verdicts.length && links[0] : links.find((path) => path.endsWith(`/${of("cluster_id").split("c")[0]}.png`));
  showPicture(isCluster ? data.figures && `${data.figures}/${of("cluster_id")}.png` : fallback);
  if (isCluster && data.figures) {
    const link = Object.assign(element("a", "Figure as PDF"), { href: `${data.figures}/${of("cluster_id")}.pdf`, target: "_blank" });
    $("values").appendChild(element("div", "")).append(link);
  }
}

// Map: l grows to the left.

function projection() {
  const [first, last, low, high] = frame, { clientWidth: width, clientHeight: height } = $("map");
  const lons = values("l"), lats = values("b"), start = data.window[0];
  const x = (lon) => (last - lon) / (last - first) * width, y = (lat) => (high - lat) / (high - low) * height;
  const place = (row) => lons[row] === null ? [NaN, NaN] : [x(start + (lons[row] - start + 720) % 360), y(lats[row])];
  return { width, height, x, y, place };
}

function ticks(low, high, most) {
  const gap = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60].find((each) => (high - low) / each <= most) ?? 90;
  return Array.from({ length: most + 1 }, (_, index) => (Math.ceil(low / gap) + index) * gap).filter((tick) => tick < high);
}

function drawMap() {
  const { width, height, x, y, place } = projection(), canvas = $("map"), pen = canvas.getContext("2d");
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  const fill = (colour) => { pen.fillStyle = colour; return pen; };
  for (const lon of ticks(frame[0], frame[1], 8)) {
    fill("#e6e9ec").fillRect(x(lon), 0, 1, height);
    fill("#5b6570").fillText(`ℓ ${+((lon + 720) % 360).toFixed(2)}°`, x(lon) + 3, height - 4);
  }
  for (const lat of ticks(frame[2], frame[3], 6)) {
    fill("#e6e9ec").fillRect(0, y(lat), width, 1);
    if (y(lat) < height - 15) fill("#5b6570").fillText(`b ${+lat.toFixed(2)}°`, 3, y(lat) - 3);
  }
  const size = Math.min(Math.max(200 / Math.sqrt(order.length), 2), 7);
  for (const row of order) {
    const [left, top] = place(row);
    fill(COLOURS[view === "clusters" ? verdicts[row] : view]).fillRect(left - size / 2, top - size / 2, size, size);
  }
  pen.lineWidth = 2;
  pen.arc(...place(chosen), 9, 0, 2 * Math.PI);
  pen.stroke();
}

$("map").onclick = ({ offsetX, offsetY }) => {
  const { place } = projection();
  let nearest = chosen, least = 20;
  for (const row of order) {
    const [left, top] = place(row), apart = Math.hypot(left - offsetX, top - offsetY);
    if (apart < least) [nearest, least] = [row, apart];
  }
  choose(nearest);
};
$("map").addEventListener("wheel", (event) => {
  event.preventDefault();
  const [first, last, low, high] = frame, { width, height } = projection(), factor = event.deltaY < 0 ? 0.8 : 1.25;
  const about = [last - event.offsetX / width * (last - first), high - event.offsetY / height * (high - low)];
  frame = frame.map((edge, index) => about[index >> 1] + factor * (edge - about[index >> 1]));
  if (frame[1] - frame[0] > data.window[1] - data.window[0]) frame = data.window;
  drawMap();
}, { passive: false });
$("map").ondblclick = () => { frame = data.window; drawMap(); };

// Controls

const KEYS = {
  a: () => judge("accept"), r: () => judge("reject"), u: () => judge("unsure"), c: () => judge(""),
  j: () => step(1), ArrowDown: () => step(1), k: () => step(-1), ArrowUp: () => step(-1), "/": () => $("filter").focus(),
};
document.onkeydown = (event) => {
  if (event.target === $("filter")) return void (event.key === "Enter" && $("filter").blur());
  // A key that is held down may move through the list, but never judges what was not looked at.
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (!KEYS[key] || event.ctrlKey || event.metaKey || event.altKey || (event.repeat && "aru".includes(key))) return;
  event.preventDefault();
  KEYS[key]();
};
for (const id of ["clusters", "rejected"]) $(id).onclick = () => show(id);
for (const button of $("verdicts").children) button.onclick = () => judge(button.dataset.verdict);
for (const link of document.querySelectorAll(".picture")) {
  link.onclick = (event) => {
    event.preventDefault();
    choose(-1);
    $("name").textContent = link.closest("li")?.firstChild.textContent ?? link.textContent;
    showPicture(link.getAttribute("href"));
  };
}
$("previous").onclick = KEYS.k;
$("next").onclick = KEYS.j;
$("filter").oninput = () => { say(""); arrange(); };
$("scroll").onscroll = drawRows;
$("export").onclick = exportVerdicts;
$("import").onclick = () => $("file").click();
$("file").onchange = async ({ target }) => { importVerdicts(await target.files[0].text()); target.value = ""; };
window.onresize = () => { drawRows(); drawMap(); };
window.onstorage = () => { loadVerdicts(); choose(chosen); };

loadVerdicts();
show(verdicts.length || !values("cluster_id", "rejected").length ? "clusters" : "rejected");
