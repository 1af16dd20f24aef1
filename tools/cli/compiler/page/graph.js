// The model as a picture: one drawing for each kind of layer.

const GLYPH = 6.7;  // The width of a character in a drawing.
const TEXT_LINE = 14;

// Places boxes {width, height, inputs} in ranks from top to bottom. An edge that passes a rank gets
// a thin box there, so that it keeps clear of the others. Returns all the boxes.
function layOut(given) {
  const [GAP_X, GAP_Y] = [12, 17];
  for (const box of given) Object.assign(box, { rank: most(box.inputs, (b) => b.rank + 1), users: [] });
  for (const box of given) for (const input of box.inputs) input.users.push(box);
  for (const box of given.toReversed()) {
    if (box.users.length > box.inputs.length) {
      box.rank = Math.min(...box.users.map((b) => b.rank)) - 1;
    }
  }
  const boxes = [];
  for (const box of given) {
    const trunk = [box];  // All its users share one line, and branch off it.
    for (let rank = box.rank + 1; rank < most(box.users, (b) => b.rank); ++rank) {
      trunk.push({ rank, width: 0, height: 0, inputs: [trunk.at(-1)], source: box });
    }
    for (const user of box.users) user.inputs[user.inputs.indexOf(box)] = trunk[user.rank - box.rank - 1];
    boxes.push(...trunk);
  }
  for (const box of boxes) box.users = [];
  for (const box of boxes) for (const input of box.inputs) input.users.push(box);

  const ranks = groupBy(boxes, (box) => box.rank).sort((a, b) => a[0].rank - b[0].rank);
  // Comes as near as it can to each box's wish without overlap, by pooling those that collide.
  const place = (rank, neighbours, reorder) => {
    for (const box of rank) {
      const weight = (b) => (b.source && box.source ? 8 : 1);  // Long edges stay straight.
      const others = neighbours(box);
      box.wish = others.length ? sum(others, (b) => b.x * weight(b)) / sum(others, weight) : box.x ?? 0;
    }
    if (reorder) rank.sort((a, b) => a.wish - b.wish);
    const pools = [];
    let edge = 0;
    for (const box of rank) {
      box.slot = edge + box.width / 2;
      edge += box.width + GAP_X;
      let pool = { shift: box.wish - box.slot, boxes: [box] };
      while (pools.length && pools.at(-1).shift > pool.shift) {
        const joined = [...pools.pop().boxes, ...pool.boxes];
        pool = { shift: sum(joined, (b) => b.wish - b.slot) / joined.length, boxes: joined };
      }
      pools.push(pool);
    }
    for (const pool of pools) for (const box of pool.boxes) box.x = box.slot + pool.shift;
  };
  for (let round = 0; round < 6; ++round) {
    for (const rank of ranks) place(rank, (box) => box.inputs, true);
    for (const rank of ranks.toReversed()) place(rank, (box) => box.users, true);
  }
  for (let round = 0; round < 24; ++round) {
    for (const rank of round % 2 ? ranks.toReversed() : ranks) {
      place(rank, (box) => [...box.inputs, ...box.users], false);
    }
  }
  // A long edge runs straight for as far as its neighbours leave it room.
  const room = (box, side) => {
    const rank = ranks.find(([first]) => first.rank === box.rank);
    const next = rank[rank.indexOf(box) + side];
    return next ? next.x - side * (next.width / 2 + GAP_X / 2) : side * Infinity;
  };
  for (const trunk of groupBy(boxes.filter((box) => box.source), (box) => box.source)) {
    while (trunk.length) {
      let [low, high] = [-Infinity, Infinity];
      const run = [];
      do {
        run.push(trunk.shift());
        [low, high] = [Math.max(low, room(run.at(-1), -1)), Math.min(high, room(run.at(-1), 1))];
      } while (trunk.length && room(trunk[0], -1) <= high && room(trunk[0], 1) >= low);
      const x = Math.max(low, Math.min(high, sum(run, (box) => box.x) / run.length));
      for (const box of run) box.x = x;
    }
  }
  const left = Math.min(...boxes.map((box) => box.x - box.width / 2)) - 2;
  let top = 1;
  for (const rank of ranks) {
    const bottom = top + most(rank, (box) => box.height);
    for (const box of rank) Object.assign(box, { x: box.x - left, top, bottom });
    top = bottom + GAP_Y;
  }
  return boxes;
}

function drawPart(part, nodes) {
  const shapeOf = (node) => node.shape.replace(/^\?x|xf32$/g, "").replaceAll("x", "×").replace("?", "n");
  const boxes = new Map();
  const add = (node, rows, inputs, tone) => boxes.set(node.index, {
    node, rows, inputs, tone, height: 6 + TEXT_LINE * rows.length,
    width: 14 + GLYPH * most(rows, ([left, right]) => left.length + right.length + (right ? 2 : 0)),
  });
  for (const [at, node] of part.items.entries()) {
    for (const from of node.inputs.map((i) => nodes[i])) {
      if (boxes.has(from.index)) continue;
      const name = from.kernel ? stem(from.label).split("+")[0] : from.op;
      add(from, [[boxes.size ? name : "↓ input", ""]], [], "outer");
    }
    const tensors = node.tensors.map(([name, type], i) => {
      const formats = distinct(part.copies.map((copy) => copy[at].tensors[i][1].split(", ")[1]));
      return [stem(name), /^\d/.test(type) ? formats.join("|") : type.split(", ")[1] ?? type];
    });
    const shape = /^\?/.test(node.shape) ? shapeOf(node) : "";
    add(node, [[node.op, shape], ...tensors], distinct(node.inputs).map((i) => boxes.get(i)), tint(node.op));
  }
  const all = layOut([...boxes.values()]);

  const edges = all.flatMap((box) => box.inputs.map((from) => {
    const [start, middle] = [from.top + from.height, (from.bottom + box.top) / 2];
    const d = `M${from.x} ${start}V${from.bottom}C${from.x} ${middle} ${box.x} ${middle} ${box.x} ${box.top}`;
    return Object.assign(s("path.edge", { d }), { ends: [from.source ?? from, box.source ?? box] });
  }));
  const trace = (box) => () => {
    for (const edge of edges) edge.classList.toggle("lit", edge.ends.includes(box));
  };
  const drawn = [...boxes.values()].map((box) => {
    const { node, rows, width, height } = box;
    return s(`${node.kernel ? "a" : "g"}.node.${box.tone}`,
      { href: node.kernel && kernelHref(node.op), transform: `translate(${box.x - width / 2} ${box.top})`,
        onmouseenter: trace(box), onmouseleave: trace(null) },
      s("title", [node.label, ...node.tensors.map((tensor) => tensor.join(": "))].join("\n")),
      s("rect", { width, height, rx: box.tone === "outer" ? 10 : 4 }),
      rows.map(([left, right], i) => [
        s(i ? "text" : "text.name", { x: 7, y: TEXT_LINE * (i + 1) }, left),
        right && s("text.faint.end", { x: width - 7, y: TEXT_LINE * (i + 1) }, right)]));
  });
  const [width, height] = [most(all, (b) => b.x + b.width / 2) + 2, most(all, (b) => b.bottom) + 1];
  const repeated = part.copies.length > 1;
  return h(`section.card.part${repeated ? ".repeated" : ""}`,
    h("h2", repeated && h("span.times", `${part.copies.length}×`), part.title),
    s("svg", { width, height, viewBox: `0 0 ${width} ${height}` }, edges, drawn));
}

// A launch follows those that wrote its buffers, and the last one that met its caches.
function launchGraph(p, phase) {
  const lastUser = new Map();
  return phase.launches.map((launch) => {
    const earlier = launch.caches.filter((c) => lastUser.has(c)).map((c) => lastUser.get(c));
    for (const cache of launch.caches) lastUser.set(cache, launch.index);
    return {
      ...launch, op: launch.kernel.name, shape: "",
      inputs: [...launch.reads.map((buffer) => phase.buffers[buffer].writer), ...earlier],
      tensors: [...launch.weights.map((w) => p.weights[w]).map((w) => [w.name, `${bytes(w.bytes)}, ${w.format}`]),
                ...launch.caches.map((c) => [p.caches[c].name, "cache"])],
    };
  });
}

function graphView(p) {
  const levels = [...(p.graph.length ? ["imported"] : []), ...Object.keys(p.phases)];
  const level = choice("graph", levels);
  const nodes = level === "imported" ? p.graph : launchGraph(p, p.phases[level]);
  const signature = (piece) => JSON.stringify(piece.map((node) => [
    node.op, node.shape, node.tensors.map(([name, type]) => [stem(name), /^\d/.test(type) || type]),
    node.inputs.map((i) => (nodes[i].layer === node.layer ? node.index - i : 0))]));
  return h("div.scroll",
    h("div.title", tabs("graph", levels, level),
      h("small", level === "imported" ? `${plural(nodes.length, "op")} as the model states them`
                                      : `${plural(nodes.length, "launch", "launches")}; each leads to its code`),
      legend([...TINTS.map(([name]) => [name, name]), ["plain", "other"]])),
    h("div.parts", fold(nodes, signature).map((part) => drawPart(part, nodes))));
}
