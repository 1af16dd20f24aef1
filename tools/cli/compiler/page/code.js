// Listings, and the difference between two.

const LINE = 18;  // Its height, unless it wraps.

function linesOf(runs) {
  const lines = [];
  let at = 0;
  for (const run of runs) {
    if (run >= 0) lines.push(data.lines[(at = run)]);
    for (let i = run; i < 0; ++i) lines.push(data.lines[++at]);
  }
  return lines;
}

const TOKENS = new RegExp(Object.entries({
  comment: /\/\/.*|(?:^|\s)[;#] .*|\bloc\(".*?"\)/,
  string: /"(?:[^"\\]|\\.)*"/,
  value: /%[\w.$#-]+/,
  symbol: /[@^][\w.$]+|^[\w.$]+:|[.$]L\w+/,
  type: /[!#][a-z][\w.]*|\b(?:tensor|vector|ptr|(?:[iuf]|bf)\d+|(?:float|half|u?int|u?long|bool)\d?)\b/,
  op: /\b[a-z]+\.[a-z_][\w.:]*|\bOp[A-Z]\w+|(?<=^\s+(?:[0-9a-f]+\t)?|%[\w.]+ = )[a-z]\w*\b(?![:\t]\w+\t)/,
  literal: /(?<![\w.])[$#]?-?(?:0[xf][\da-fA-F]+|\d[\d.]*(?:[eE][-+]?\d+)?)\b/,
}).map(([name, pattern]) => `(?<${name}>${pattern.source})`).join("|"), "g");

function highlight(line) {
  const parts = [];
  let at = 0;
  for (const match of line.matchAll(TOKENS)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    parts.push(line.slice(at, match.index), h(`span.${kind}`, match[0]));
    at = match.index + match[0].length;
  }
  return [parts, line.slice(at)];
}

// A row is {text, number, mark} or {node}. Pieces out of sight stay plain text, which is quick to
// lay out and can still be searched.
function listing(rows, tone = "") {
  const PIECE = 100;
  const draw = ({ node, text, number, mark = "" }) =>
    node ?? h(`div.line.${mark}`, { "data-number": number }, h("code", highlight(text)));
  const box = h(`div.listing.${tone}`, rows.slice(0, PIECE).map(draw));
  const watcher = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting) target.replaceWith(...target.rows.map(draw));
    }
  }, { root: box, rootMargin: "1000px" });
  for (let at = PIECE; at < rows.length; at += PIECE) {
    const piece = rows.slice(at, at + PIECE);
    const plain = h("pre", piece.map((row) => row.text).join("\n"));
    watcher.observe(box.appendChild(Object.assign(plain, { rows: piece })));
  }
  return box;
}
const numbered = (lines) => lines.map((text, i) => ({ text, number: i + 1 }));

// A longest common subsequence, after Hunt and Szymanski. A value's new name is no change.
function difference(before, after) {
  const key = (line) => line.replace(/%[\w.$#-]+|left out: \d+/g, "%");
  const places = new Map();
  for (const group of groupBy([...after.keys()], (j) => key(after[j]))) {
    places.set(key(after[group[0]]), group.reverse());
  }
  const ends = [];  // ends[n] is the chain of n + 1 matches that ends first in `after`.
  before.forEach((line, i) => {
    for (const j of places.get(key(line)) ?? []) {
      let [low, high] = [0, ends.length];
      while (low < high) {
        const middle = (low + high) >> 1;
        if (ends[middle].j < j) low = middle + 1;
        else high = middle;
      }
      if (ends[low]?.j !== j) ends[low] = { i, j, previous: ends[low - 1] };
    }
  });
  const matches = [{ i: before.length, j: after.length }];
  for (let match = ends.at(-1); match; match = match.previous) matches.push(match);
  const rows = [];
  let [i, j] = [0, 0];
  for (const match of matches.reverse()) {
    while (i < match.i) rows.push({ text: before[i++], mark: "removed" });
    while (j < match.j) rows.push({ text: after[j++], number: j, mark: "added" });
    if (j < after.length) rows.push({ text: after[j++], number: j });
    ++i;
  }
  return rows;
}

function withoutUnchanged(rows) {
  const CONTEXT = 2;
  const near = (i) => rows.slice(Math.max(0, i - CONTEXT), i + CONTEXT + 1).some((row) => row.mark);
  let run = 0;
  return groupBy([...rows.keys()], (i) => (near(i) ? -++run : run)).map((group) =>
    group.length === 1 ? rows[group[0]]
                       : { node: h("div.gap", plural(group.length, "unchanged line")) });
}
