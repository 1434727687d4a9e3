// The keys and the buttons.

const MOVES = { j: 1, ArrowDown: 1, k: -1, ArrowUp: -1, PageDown: 10, PageUp: -10 };
const ACTIONS = {
  a: () => judge("accept"), r: () => judge("reject"), u: () => judge("unsure"), c: () => judge(""), z: undo,
  n: () => $("note").focus(), f: () => $("second").click(), "/": () => $("filter").focus(),
};

// A key that is held down may move through the list, but never judges what was not looked at.
document.onkeydown = (event) => {
  if (event.isComposing) return;
  if (event.target.matches("input")) {
    if (!["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    return event.target.blur();
  }
  if (event.repeat && event.target.matches("button") && ["Enter", " "].includes(event.key)) return event.preventDefault();
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const isChord = event.altKey || ((event.ctrlKey || event.metaKey) && (key !== "z" || event.shiftKey));
  if (isChord || !(tab in listings) || !(key in MOVES || key in ACTIONS)) return;
  event.preventDefault();
  if (key in MOVES) step(MOVES[key]);
  else if (!event.repeat) ACTIONS[key]();
};

// A double click counts once, and a click leaves no focus for the space bar to act on.
function onSingleClick(button, action) {
  button.onclick = ({ detail }) => {
    if (detail) button.blur();
    if (detail < 2) action();
  };
}

for (const button of $("tabs").children) button.onclick = () => show(button.value);
for (const button of $("verdicts").children) onSingleClick(button, () => judge(button.value));
onSingleClick($("undo"), undo);
onSingleClick($("take-filed"), takeFiled);
onSingleClick($("export"), () => { exportVerdicts(); drawStatus(); });
$("previous").onclick = () => step(-1);
$("next").onclick = () => step(1);
$("second").onclick = () => { showsSecond = !showsSecond; drawFigure(); };
$("dismiss").onclick = () => say();
$("note").oninput = ({ target }) => takeNote(target.value);
$("note").onblur = () => { noteStep = null; };
$("filter").oninput = ({ target }) => { listing.filter = target.value; arrange(); };
$("scroll").onscroll = drawRows;
$("import").onclick = () => $("file").click();
$("file").onchange = async ({ target }) => {
  await importVerdicts(target.files[0]);
  target.value = "";
  arrange();
};
new ResizeObserver(() => { scrollToChosen(); drawRows(); drawMap(); }).observe($("scroll"));
window.onbeforeunload = (event) => { if (tally().unexported) event.preventDefault(); };

// Another window's export or import changes many keys at once.
let reloading = 0;
window.onstorage = ({ key }) => {
  if (key && !key.startsWith(PREFIX)) return;
  clearTimeout(reloading);
  reloading = setTimeout(() => { loadVerdicts(); drawMap(); drawChosen(); }, 100);
};

const described = new Map(Object.values(listings).flatMap(({ shown }) => shown).reverse().map((each) => [each.name, each.about]));
$("columns").append(...[...described].sort().map(([name, about]) => (
  element("tr", {}, element("th", {}, name), element("td", {}, about)))));

loadVerdicts();
restoreView();
// Ready before the first key is typed into the filter.
setTimeout(() => rowsNamed(clusters, ""), 200);
