// The cells of a file, as a spreadsheet may have saved it: text in any dialect, or an .xlsx or .ods workbook.

async function readSheets(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  if (bytes[0] === 0x50 && bytes[1] === 0x4b) return workbookSheets(zipEntries(bytes));
  const text = decoded(bytes);
  return [",", ";", "\t", "|"].map((separator) => delimitedRows(text, separator));
}

function decoded(bytes) {
  const encoding = { 0xff: "utf-16le", 0xfe: "utf-16be" }[bytes[0]] ?? "utf-8";
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    return new TextDecoder("windows-1252").decode(bytes);
  }
}

function delimitedRows(text, separator) {
  const cell = new RegExp(`(?: *"([^"]*(?:""[^"]*)*)" *|([^${separator}\\r\\n]*))([${separator}]|\\r\\n?|\\n|$)`, "g");
  const rows = [[]];
  for (const [, quoted, plain, end] of text.matchAll(cell)) {
    rows.at(-1).push(plain ?? quoted.replaceAll('""', '"'));
    if (end !== separator) rows.push([]);
  }
  return rows;
}

// By name, a function that unpacks each file of a zip archive as XML.
function zipEntries(bytes) {
  const view = new DataView(bytes.buffer), entries = new Map();
  const short = (at) => view.getUint16(at, true), long = (at) => view.getUint32(at, true);
  let end = bytes.length - 22;
  while (long(end) !== 0x06054b50) end--;
  for (let at = long(end + 16); long(at) === 0x02014b50; at += 46 + short(at + 28) + short(at + 30) + short(at + 32)) {
    const header = long(at + 42), start = header + 30 + short(header + 26) + short(header + 28);
    const packed = new Blob([bytes.subarray(start, start + long(at + 20))]), isDeflated = short(at + 10) === 8;
    entries.set(decoded(bytes.subarray(at + 46, at + 46 + short(at + 28))), async () => {
      const stream = isDeflated ? packed.stream().pipeThrough(new DecompressionStream("deflate-raw")) : packed.stream();
      return new DOMParser().parseFromString(await new Response(stream).text(), "text/xml");
    });
  }
  return entries;
}

const within = (node, tag) => [...node.getElementsByTagNameNS("*", tag)];

async function workbookSheets(entries) {
  if (entries.has("content.xml")) return within(await entries.get("content.xml")(), "table").map(odsRows);
  const shared = await entries.get("xl/sharedStrings.xml")?.();
  const strings = shared ? within(shared, "si").map((each) => each.textContent) : [];
  const sheets = [...entries].filter(([name]) => /^xl\/worksheets\/[^/]+\.xml$/.test(name));
  return Promise.all(sheets.map(async ([, unpack]) => xlsxRows(await unpack(), strings)));
}

function xlsxRows(sheet, strings) {
  return within(sheet, "row").map((row) => {
    const cells = [];
    for (const cell of within(row, "c")) {
      const letters = cell.getAttribute("r")?.match(/[A-Z]/g), value = (within(cell, "v")[0] ?? cell).textContent;
      const place = letters ? letters.reduce((sum, each) => 26 * sum + each.charCodeAt() - 64, 0) - 1 : cells.length;
      cells[place] = cell.getAttribute("t") === "s" ? strings[value] : value;
    }
    return cells;
  });
}

function odsRows(sheet) {
  return within(sheet, "table-row").map((row) => [...row.children].flatMap((cell) => {
    const value = cell.getAttribute("office:value") ?? within(cell, "p").map((line) => line.textContent).join(" ");
    return Array(Math.min(cell.getAttribute("table:number-columns-repeated") ?? 1, 100)).fill(value);
  }));
}
