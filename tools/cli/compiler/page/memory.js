// The memory plan: buffers by offset and lifetime, and what each device holds.

function drawArena(phase, arena, parts) {
  const [LEFT, TOP, WIDTH, HEIGHT] = [70, 22, 1200, arena === "rows" ? 340 : 100];
  const shown = parts.flatMap((part) => part.items).sort((a, b) => a.index - b.index);
  const step = WIDTH / shown.length;
  const columns = phase.launches.map(({ index }) => shown.findIndex((l) => l.index >= index));
  const column = (launch) => columns[launch] ?? -1;
  const x = (launch) => LEFT + step * (column(launch) < 0 ? shown.length : column(launch));
  const size = phase.arenas[arena];
  const y = (offset) => TOP + HEIGHT * (1 - offset / size);

  const block = (buffer) => {
    const { label, kernel } = phase.launches[buffer.writer];
    const [left, width] = [x(buffer.first), x(buffer.last + 1) - x(buffer.first)];
    const height = (HEIGHT * buffer.bytes) / size;
    const name = buffer.workspace ? "workspace" : stem(label).split(/[+ ]/)[0];
    const top = y(buffer.offset) - height;
    const lying = height >= 10.5 && width > GLYPH * name.length + 6;
    const standing = width >= 13 && height > GLYPH * name.length + 6;
    return width > 0 && s(`a.node.${buffer.workspace ? "outer" : tint(kernel.name)}`, { href: kernelHref(kernel.name) },
      s("title", `${label}\n${buffer.workspace ? "workspace of" : "written by"} ${kernel.name}\n` +
        `${count(buffer.bytes)} bytes a row at ${count(buffer.offset)}, launches ${buffer.first}–${buffer.last}`),
      s("rect", { x: left + 0.5, y: top, width: width - 1, height, rx: 1.5 }),
      (lying || standing) && s("text.middle",
        { transform: `translate(${left + width / 2} ${top + height / 2}) rotate(${lying ? 0 : -90})`, y: 4 }, name));
  };
  const heading = ({ title, items, copies }) => {
    const [left, room] = [x(items[0].index), (step * items.length - 6) / GLYPH];
    const first = `${items[0].layer}${copies.length > 1 ? ` (${copies.length}×)` : ""}`;
    const text = [title, `layer ${first}`, first].find((t, i) => t.length < room && (!i || items[0].layer >= 0));
    return [s("path.grid", { d: `M${left} 4V${TOP + HEIGHT}` }), s("text.faint", { x: left + 4, y: 14 }, text, s("title", title))];
  };
  return s("svg.plot", { viewBox: `0 0 ${LEFT + WIDTH + 2} ${TOP + HEIGHT + 8}` },
    [0, 0.25, 0.5, 0.75, 1].map((share) => [s("path.grid", { d: `M${LEFT} ${y(share * size)}h${WIDTH}` }),
      s("text.faint.end", { x: LEFT - 6, y: y(share * size) + 4 }, bytes(share * size))]),
    parts.map(heading), phase.buffers.filter((buffer) => buffer.arena === arena).map(block));
}

function memoryView(p) {
  const name = choice("phase", Object.keys(p.phases));
  const phase = p.phases[name];
  const parts = foldLaunches(phase.launches);
  const arena = (kind, unit) => phase.arenas[kind] > 0 && [
    h("h3", kind, h("span", `${bytes(phase.arenas[kind])} for each ${unit}, which hold ` +
      `${bytes(sum(phase.buffers, (b) => (b.arena === kind ? b.bytes : 0)))} of buffers in turn`)),
    drawArena(phase, kind, parts)];

  const KINDS = [["matmul", "weights"], ["cache", "caches"], ["norm", "scratch"]];
  const device = (sizes, i) => [
    h("h3", p.devices[i], h("span", bytes(sum(sizes)))),
    h("div.shares", sizes.map((size, k) => size > 0 && h(`i.${KINDS[k][0]}`, { style: { flexGrow: size / sum(sizes) } }))),
    legend(KINDS.map(([tone, kind], k) => [tone, `${kind} ${bytes(sizes[k])}`]))];

  const total = (tensors) => sum(tensors, (t) => t.bytes);
  const weights = groupBy(p.weights, (w) => [stem(w.name), w.format, w.device].join())
    .sort((a, b) => total(b) - total(a));
  const caches = groupBy(p.caches, (c) => [stem(c.name), c.pool, c.bytes, c.window].join());
  const STATE = 2;
  return h("div.scroll",
    card("Buffers", ["offset against launches; of layers that are alike, the first",
                     tabs("phase", Object.keys(p.phases), name)],
      arena("rows", "row"), arena("scores", "row and position")),
    h("div.columns",
      h("div",
        card("Devices", `${count(p.context)} tokens of context, ${plural(p.chunk, "row")} a step`, p.memory.map(device)),
        card("Caches", `in pages of ${p.page} positions`, table(["cache", ">count", "keeps", ">in all"], caches.map((group) => {
          const [{ name: first, pool, window }] = group;
          return [h("code", stem(first)), group.length,
            pool === STATE ? "a state" : window ? `the last ${count(window)}` : "every position",
            pool === STATE ? `${bytes(total(group))} a sequence` : `${bytes(total(group) / p.page)} a token`];
        })))),
      card("Weights", "as loaded", table(["tensor", "format", "device", ">count", ">bytes", ""], weights.map((group) => [
        h("code", stem(group[0].name)), h("code", group[0].format), p.devices[group[0].device], group.length,
        bytes(total(group)), bar(total(group) / total(weights[0]))])))));
}
