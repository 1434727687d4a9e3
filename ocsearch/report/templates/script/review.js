// Moving between tabs and rows, judging, and coming back to the same place.

const VIEW_KEY = `ocsearch-view-${location.pathname}`;
// The step in `steps` that the note now being typed belongs to.
let noteStep = null;

function drawStatus() {
  const { unexported, disputed } = tally(), judged = clusters.values("verdict").filter(Boolean).length;
  const strays = filed.strays.length + unexportedStrays().length;
  $("count").textContent = `${listing.order.length.toLocaleString("en")} shown`;
  $("judged").textContent = `${judged.toLocaleString("en")} of ${clusters.length.toLocaleString("en")} judged`;
  $("unexported").textContent = unexported ? `${unexported.toLocaleString("en")} not exported` : "";
  $("undo").disabled = !steps.length;
  $("unstored").hidden = canStore;
  $("disputed").hidden = !disputed.length;
  $("disputed-count").textContent = count(disputed.length, "cluster");
  $("strays").hidden = !strays;
  $("strays-count").textContent = count(strays, "earlier verdict");
}

function drawChosen() {
  scrollToChosen();
  drawRows();
  followChosen();
  drawDetail();
  saveView();
  drawStatus();
}

function choose(row) {
  listing.chosen = listing.wanted = row;
  drawChosen();
}

function step(by) {
  choose(listing.order[listing.order.indexOf(listing.chosen) + by] ?? listing.chosen);
}

function show(name) {
  [tab, listing] = [name, listings[name] ?? listing];
  for (const button of $("tabs").children) button.ariaPressed = button.value === tab;
  for (const pane of document.querySelectorAll("main")) pane.hidden = pane.id !== (tab in listings ? "listing" : tab);
  $("filter").value = listing.filter;
  arrange();
}

function goTo(of, row) {
  if (!applyFilter(of).passed.includes(row)) of.filter = "";
  of.wanted = row;
  show(of.name);
}

// A judged row stays listed until the filter changes, so that a slip can be seen.
function judge(verdict) {
  if (tab !== "clusters" || clusters.chosen < 0) return;
  const key = keysOf(clusters)[clusters.chosen];
  change([[key, { ...entryAt(key), verdict }]]);
  say();
  drawMap();
  step(verdict ? 1 : 0);
}

function takeNote(note) {
  const key = keysOf(clusters)[clusters.chosen], entry = { ...entryAt(key), note };
  if (noteStep && noteStep === steps.at(-1) && noteStep.row === clusters.chosen) keep(key, entry);
  else change([[key, entry]]);
  noteStep = steps.at(-1);
  say();
  choose(clusters.chosen);
}

function undo() {
  if (!steps.length) return;
  const row = undoChange();
  say();
  drawMap();
  if (tab === "clusters" && clusters.order.includes(row)) choose(row);
  else if (row >= 0) goTo(clusters, row);
  else arrange();
}

function takeFiled() {
  change(tally().disputed.map((key) => [key, filed.owned.get(key), content(filed.owned.get(key))]));
  say();
  arrange();
}

// A window keeps its own place; a new one starts where the last was. Rows are known by place, since ids can move.
function saveView() {
  const views = Object.values(listings).map((each) => (
    [each.name, { filter: each.filter, sorting: each.sorting, key: keysOf(each)[each.chosen], row: each.chosen }]));
  const json = JSON.stringify({ tab, ...Object.fromEntries(views) });
  withStorage((storage) => [sessionStorage, storage].forEach((each) => each.setItem(VIEW_KEY, json)));
}

function restoreView() {
  listings.rejected.sorting = { name: "significance", sign: -1 };
  const view = parsed(withStorage((storage) => sessionStorage.getItem(VIEW_KEY) ?? storage.getItem(VIEW_KEY))) ?? {};
  for (const each of Object.values(listings).filter(({ name }) => view[name]?.key)) {
    const { filter, sorting, key, row } = view[each.name], keys = keysOf(each);
    const wanted = keys[row] === key ? row : keys.indexOf(each === clusters ? owner(placeOf(key))?.key : key);
    if (wanted >= 0) Object.assign(each, { filter, sorting, wanted, chosen: wanted });
  }
  show(listings[view.tab]?.wanted >= 0 ? view.tab : clusters.length ? "clusters" : "run");
}
