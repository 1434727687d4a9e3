// The verdicts and notes: those in the browser's storage, over those of the folder's verdicts.csv.

const WORDS = ["accept", "reject", "unsure"], NONE = { verdict: "", note: "" };
const PREFIX = `ocsearch-verdict-v${data.verdictsVersion}-`;
const content = ({ verdict, note }) => verdict + (note && ` ${JSON.stringify(note)}`);

const ownColumn = (name, about) => ({ name, about, digits: null, shown: true, values: Array(clusters.length).fill("") });
clusters.columns.splice(1, 0, ownColumn("verdict", "Yours: accept, reject or unsure"));
clusters.columns.push(ownColumn("note", "Your note"));

// A stored entry has a verdict and a note, the `page` that gave them, and their content when last `exported`.
// One that was cleared stays, or the folder's verdict would come back.
const filed = shareOut(data.filed), steps = [];
let stored = { owned: new Map(), strays: [] }, canStore = true;

function withStorage(action) {
  try {
    return action(localStorage);
  } catch {
    canStore = false;
  }
}

function parsed(json) {
  try {
    return JSON.parse(json);
  } catch {
    return null;
  }
}

function store(key, { verdict, note, exported, page }) {
  withStorage((storage) => storage.setItem(PREFIX + key, JSON.stringify({ verdict, note, exported, page })));
}

// Format 1 kept a bare word under a hash. It is left in place for the page that wrote it.
function storedInVersion1(storage) {
  return Object.entries(data.version1).flatMap(([hash, place]) => {
    const verdict = storage.getItem(`ocsearch-verdict-v1-${hash}`);
    if (!WORDS.includes(verdict) || storage.getItem(PREFIX + place.join())) return [];
    const entry = { ...placeOf(place.join()), verdict, note: "", exported: "", page: location.pathname };
    store(place.join(), entry);
    return [entry];
  });
}

function loadVerdicts() {
  withStorage((storage) => {
    const entries = Object.keys(storage).filter((key) => key.startsWith(PREFIX))
      .map((key) => ({ ...placeOf(key.slice(PREFIX.length)), ...parsed(storage.getItem(key)) }));
    stored = shareOut([...storedInVersion1(storage), ...entries.filter((entry) => "verdict" in entry)]);
  });
  for (const key of rowsAt.keys()) fillColumns(key);
}

const entryAt = (key) => stored.owned.get(key) ?? filed.owned.get(key) ?? NONE;

function fillColumns(key) {
  for (const name of ["verdict", "note"]) {
    for (const row of rowsAt.get(key)) clusters.values(name)[row] = entryAt(key)[name];
  }
}

const lastExported = (key) => stored.owned.get(key)?.exported ?? content(filed.owned.get(key) ?? NONE);

// What this page stored for an earlier measurement of the cluster changes too, in case that run is repeated.
function keep(key, { verdict, note }, exported = lastExported(key)) {
  const before = stored.owned.get(key), page = location.pathname;
  const earlier = before?.page === page && before.gap ? placeKey(before) : before?.earlier;
  stored.owned.set(key, { verdict, note, exported, page, gap: 0, earlier });
  for (const each of earlier ? [key, earlier] : [key]) store(each, stored.owned.get(key));
  fillColumns(key);
}

// One step that can be undone. Each change is the arguments of `keep`.
function change(changes) {
  steps.push({ row: clusters.chosen, before: changes.map(([key]) => [key, entryAt(key)]) });
  for (const each of changes) keep(...each);
}

// Returns the row that was chosen when the last change was made.
function undoChange() {
  const { row, before } = steps.pop();
  for (const [key, entry] of before) keep(key, entry);
  return row;
}

const differsFromFile = (key, entry) => filed.owned.has(key) && content(filed.owned.get(key)) !== content(entry);

function isUnexported(key, entry) {
  return content(entry) !== entry.exported && (!filed.owned.has(key) || differsFromFile(key, entry));
}

// Given on this page, to clusters that the run no longer has.
const unexportedStrays = () => stored.strays.filter(
  (entry) => entry.page === location.pathname && content(entry) && content(entry) !== entry.exported);

function tally() {
  let unexported = unexportedStrays().length;
  const disputed = [];
  for (const [key, entry] of stored.owned) {
    if (isUnexported(key, entry)) unexported++;
    else if (differsFromFile(key, entry)) disputed.push(key);
  }
  return { unexported, disputed };
}

function markExported() {
  for (const [key, entry] of stored.owned) {
    if (content(entry) !== entry.exported) keep(key, entry, content(entry));
  }
  for (const entry of unexportedStrays()) store(placeKey(entry), Object.assign(entry, { exported: content(entry) }));
}
