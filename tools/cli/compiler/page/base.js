// What the views share. The build joins the scripts in order of name, so this one comes first.
// Nothing is ever parsed as markup: all data becomes text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);

function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key === "style") Object.assign(node.style, value);
    else if (key.startsWith("on")) node[key] = value;
    else if (value) node.setAttribute(key, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}
// h("div.card", {title}, ...children). The attributes may be left out.
const maker = (create) => (selector, ...children) => {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  return fill(create(tag), { class: classes.join(" ").trim(), ...attributes }, children);
};
const h = maker((tag) => document.createElement(tag));
const s = maker((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

// All that is selected is in the address, so links and the back button work.
const selected = (key) => new URLSearchParams(location.hash.slice(1)).get(key);
function href(changes) {
  const state = new URLSearchParams(location.hash.slice(1));
  for (const [key, value] of Object.entries(changes)) state.set(key, value);
  return `#${state}`;
}
const choice = (key, options, usual = options[0]) =>
  options.includes(selected(key)) ? selected(key) : usual;
const tabs = (key, options, current) =>
  h("nav.tabs", options.map((o) => h(o === current ? "a.on" : "a", { href: href({ [key]: o }) }, o)));
const kernelHref = (kernel) => href({ view: "kernels", kernel, line: 1 });

const sum = (items, of = (x) => x) => items.reduce((total, x) => total + of(x), 0);
const most = (items, of = (x) => x) => items.reduce((top, x) => Math.max(top, of(x)), 0);
const distinct = (items) => [...new Set(items)];
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    (groups.get(key) ?? groups.set(key, []).get(key)).push(item);
  }
  return [...groups.values()];
}

const grouped = new Intl.NumberFormat("en-US");
const count = (n) => grouped.format(n);
const plural = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;
const digits = (x) => (x >= 100 ? count(Math.round(x)) : String(Number(x.toPrecision(3))));
const percent = (share) => `${(100 * share).toFixed(1)}%`;
function bytes(n) {
  const power = n < 1 ? 0 : Math.min(5, Math.floor(Math.log2(n) / 10));
  return `${digits(n / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}
const time = (t) =>
  t >= 1 ? `${digits(t)} s` : t >= 1e-3 ? `${digits(1e3 * t)} ms` : `${digits(1e6 * t)} µs`;

// "blk.3.attn_q.weight" is "attn_q" in every layer.
const stem = (name) => name.replace(/^[^ +]*?\.\d+\./, "").replace(/\.weight$/, "");
function layerList(layers) {
  const sorted = distinct(layers).sort((a, b) => a - b);
  const runs = groupBy([...sorted.entries()], ([i, layer]) => layer - i);
  const text = runs.map((run) => distinct([run[0][1], run.at(-1)[1]]).join("–"));
  return `${sorted.length > 1 ? "layers" : "layer"} ${text.join(", ")}`;
}

// Sorts ops or launches into what comes before the layers, each kind of layer, and what follows.
// A part's `items` are its first copy.
function fold(items, signature) {
  const last = items.findLastIndex((item) => item.layer >= 0);
  const outside = (item) => (item.index > last && last >= 0 ? "output" : "input");
  const pieces = groupBy(items, (item) => (item.layer >= 0 ? item.layer : outside(item)));
  const kind = (piece) => (piece[0].layer >= 0 ? signature(piece) : outside(piece[0]));
  return groupBy(pieces, kind).map((copies) => {
    const [first] = copies[0];
    const title = first.layer >= 0 ? layerList(copies.map((c) => c[0].layer)) : outside(first);
    return { title: last < 0 ? "graph" : title, items: copies[0], copies };
  });
}
const foldLaunches = (launches) => fold(launches, (piece) => piece.map((l) => l.kernel.name).join());

// The class that gives an op or a kernel its colour.
const TINTS = [
  ["matmul", /matmul|embed/],
  ["attention", /attention|scores|mask|softmax|mix|index|relevance|top_pos|keep|delta|convolve/],
  ["experts", /route|combine|slot/],
  ["cache", /append/],
  ["norm", /norm|center/],
];
const tint = (name) => TINTS.find(([, pattern]) => pattern.test(name))?.[0] ?? "plain";

const bar = (share, tone = "") =>
  h("span.bar", h(`i.${tone}`, { style: { width: percent(Math.min(1, share)) } }));
const card = (title, note, ...content) =>
  h("section.card", h("h2", title, h("small", note)), content);
const legend = (entries) =>
  h("div.legend", entries.map(([tone, name]) => h("span", h(`i.${tone}`), name)));
// A heading that starts with ">" is that of a column of numbers.
function table(headings, rows) {
  const align = (i) => (headings[i].startsWith(">") ? ".number" : "");
  return h("table",
    h("tr", headings.map((heading, i) => h(`th${align(i)}`, heading.replace(">", "")))),
    rows.map((row) => h("tr", row.map((cell, i) => h(`td${align(i)}`, cell)))));
}

// Gives names to the columns of the lists that page.cc writes.
function unpack(program) {
  const named = (rows, keys) => rows.map((row, index) =>
    Object.fromEntries([["index", index], ...keys.split(" ").map((key, i) => [key, row[i]])]));
  const p = {
    ...program,
    graph: named(program.graph, "op label layer shape inputs tensors"),
    steps: named(program.steps, "pass level seconds ops text"),
    weights: named(program.weights, "name format rows bytes device panel"),
    caches: named(program.caches, "name pool bytes window"),
  };
  for (const phase of Object.values(p.phases)) {
    phase.buffers = named(phase.buffers, "arena offset bytes first last workspace writer");
    phase.launches = named(phase.launches, "kernel label layer reads weights caches moved wanted waves guess");
    for (const launch of phase.launches) launch.kernel = p.kernels[launch.kernel];
  }
  return p;
}
