// Finding rows by a cluster's name, however it is spelt.

const ABBREVIATIONS = new Map(Object.entries(data.abbreviations));
const NAME_COLUMNS = ["name", "known_name", "aliases", "target"];

// As name_key in catalogues/lists.py: case, spacing, leading zeros and the usual abbreviations are ignored.
function nameKey(name) {
  const words = name.trim().toLowerCase().replace(/(?<=\D)[^\p{L}\p{N}]+(?=\D)/gu, "").match(/\p{L}+|\d+/gu) ?? [];
  return words.map((word) => ABBREVIATIONS.get(word) ?? word.replace(/^0+(?=\d)/, "")).join(" ");
}

const nameIndex = remembered((column) => {
  const rows = new Map();
  column.values.forEach((cell, row) => {
    for (const key of cell ? cell.split(";").map(nameKey) : []) (rows.get(key) ?? rows.set(key, []).get(key)).push(row);
  });
  rows.delete("");
  return rows;
});

function rowsNamed(of, name, columnNames = NAME_COLUMNS) {
  const key = nameKey(name), columns = columnNames.map((each) => of.column(each)).filter(Boolean);
  return new Set(columns.flatMap((column) => nameIndex(column).get(key) ?? []));
}
