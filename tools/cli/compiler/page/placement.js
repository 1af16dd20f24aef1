// Where each launch runs, and every decision with its reason.

function placementView(p) {
  const track = ([name, { launches }]) => {
    let run = 0;
    let layer = -1;  // What belongs to no layer stays with the one before it.
    const layers = groupBy(launches, (l) => (layer = Math.max(layer, l.layer)));
    const every = Math.ceil(layers.length / 40);
    const piece = (items) => h(`i.device${items[0].kernel.device}${items[0].moved ? ".moved" : ""}`, {
      style: { flexGrow: items.length },
      title: `${p.devices[items[0].kernel.device]}${items[0].moved ? `, after a copy of ${bytes(items[0].moved)} a row` : ""}\n` +
        items.map((l) => l.label).join("\n"),
    });
    const cell = (items) => h("div", { style: { flexGrow: items.length } },
      h("div", groupBy(items, (l) => (run += l.moved > 0 ||
        l.kernel.device !== launches[l.index - 1]?.kernel.device)).map(piece)),
      h("small", items[0].layer >= 0 && items[0].layer % every === 0 && String(items[0].layer)));
    const shares = groupBy(launches, (l) => l.kernel.device).map((on) =>
      `${plural(on.length, "launch", "launches")} on ${p.devices[on[0].kernel.device]}`);
    const moved = sum(launches, (l) => l.moved);
    return [h("h3", name, h("span", shares.join(", "), moved > 0 && `; ${bytes(moved)} a row between them`)),
            h("div.track", layers.map(cell))];
  };
  return h("div.scroll",
    card("Placement", "launches in order, by layer", Object.entries(p.phases).map(track),
      legend([...p.devices.map((name, i) => [`device${i}`, name]),
              ...(p.devices.length > 1 ? [["moved", "copy between devices"]] : [])])),
    card("Decisions", "", table(["what", "choice", "why"], p.decisions.map(([what, chosen, why, fallback]) =>
      [h("b", what), [fallback && h("span.chip.warning", "fallback"), chosen], h("span.faint", why)]))));
}
