// Each kernel's measured speed under the roofs of its device.

function drawRoofline(kernels, seconds, ceilings) {
  const [LEFT, TOP, WIDTH, HEIGHT] = [52, 8, 470, 330];
  const points = kernels.map((k, i) => ({ ...k, rank: i + 1, x: k.operations / k.bytes, y: k.operations / k.seconds }))
    .filter(({ x, y }) => x > 0 && Number.isFinite(x + y));
  const roofs = ceilings.filter((c) => c.bytes_s && points.some((k) => k.device === c.device)).map((c) => ({
    ...c, peaks: Object.entries(c.operations_s).filter(([, peak]) => peak > 0),
  }));
  const peaks = roofs.flatMap((roof) => roof.peaks.map(([, peak]) => ({ x: peak / roof.bytes_s, y: peak })));
  if (!points.length) return null;
  // A logarithmic axis with a margin around its values.
  const axis = (key, from, length) => {
    const logs = [...points, ...peaks].map((point) => Math.log10(point[key]));
    const [low, high] = [Math.min(...logs) - 0.6, Math.max(...logs) + (key === "x" ? 0.7 : 0.3)];
    const ticks = [];
    for (let power = Math.ceil(low); power <= high; ++power) ticks.push(10 ** power);
    const at = (value) => from + (length * (Math.log10(value) - low)) / (high - low);
    return Object.assign(at, { ticks, low: 10 ** low, high: 10 ** high });
  };
  const [x, y] = [axis("x", LEFT, WIDTH), axis("y", TOP + HEIGHT, -HEIGHT)];
  const drawRoof = ({ device, bytes_s: rate, peaks: tops }) => {
    const from = Math.max(x.low, y.low / rate);
    const to = Math.min(x.high, (most(tops, ([, peak]) => peak) || y.high) / rate);
    const [x0, y0, x1, y1] = [x(from), y(from * rate), x(to), y(to * rate)];
    return [s("path.roof", { d: `M${x0} ${y0}L${x1} ${y1}` }),
      s("text.faint", { x: 10, y: -6, transform: `translate(${x0} ${y0}) rotate(${(Math.atan2(y1 - y0, x1 - x0) * 180) / Math.PI})` },
        `${device} ${digits(rate / 1e9)} GB/s`),
      tops.map(([arithmetic, peak]) => [s("path.roof", { d: `M${x(peak / rate)} ${y(peak)}H${LEFT + WIDTH}` }),
        s("text.faint.end", { x: LEFT + WIDTH - 4, y: y(peak) - 5 }, `${arithmetic} ${digits(peak / 1e9)} GOPS`)])];
  };
  return s("svg.plot", { viewBox: `0 0 ${LEFT + WIDTH + 8} ${TOP + HEIGHT + 36}` },
    x.ticks.map((t) => [s("path.grid", { d: `M${x(t)} ${TOP}v${HEIGHT}` }),
      s("text.faint.middle", { x: x(t), y: TOP + HEIGHT + 14 }, digits(t))]),
    y.ticks.map((t) => [s("path.grid", { d: `M${LEFT} ${y(t)}h${WIDTH}` }),
      s("text.faint.end", { x: LEFT - 5, y: y(t) + 4 }, digits(t / 1e9))]),
    s("path.edge", { d: `M${LEFT} ${TOP}v${HEIGHT}h${WIDTH}` }),
    s("text.middle", { x: LEFT + WIDTH / 2, y: TOP + HEIGHT + 32 }, "operations per byte"),
    s("text.middle", { transform: `translate(10 ${TOP + HEIGHT / 2}) rotate(-90)` }, "GOPS"),
    roofs.map(drawRoof),
    points.map((k) => s(`a.node.point.${tint(k.name)}`, { href: kernelHref(k.name) },
      s("title", `${k.name}\n${digits(k.y / 1e9)} GOPS at ${digits(k.x)} operations per byte`),
      s("circle", { cx: x(k.x), cy: y(k.y), r: 6 + 12 * Math.sqrt(k.seconds / seconds) }),
      s("text.middle", { x: x(k.x), y: y(k.y) + 4 }, k.rank))));
}

function profileView() {
  if (!data.profile) return h("p.empty", "Add --profile to run the model here and see each kernel's roofline.");
  const { profile, ceilings, cpu, threads } = data.profile;
  return h("div.scroll", profile.map(({ phase, seconds, kernels, outside }) => {
    const rate = data.profile[`${phase}_tok_s`];
    const share = (part, tone) => [time(part), percent(part / seconds), bar(part / kernels[0].seconds, tone)];
    const rows = [
      ...kernels.map((k, i) => [i + 1, h("a", { href: kernelHref(k.name), title: k.name }, h("code", k.name)),
        ...share(k.seconds, tint(k.name)), digits(k.bytes / k.seconds / 1e9), digits(k.operations / k.seconds / 1e9),
        k.bound && `${Math.round(100 * k.share)}% ${k.bound}`]),
      ...Object.entries(outside).map(([name, part]) => ["", h("span.faint", name), ...share(part, "plain"), "", "", ""])];
    return card(phase, `${time(seconds)}${rate ? ` · ${digits(rate)} tokens/s` : ""} · ${cpu}, ${plural(threads, "thread")}`,
      h("div.roofline", drawRoofline(kernels, seconds, ceilings),
        table([">", "kernel", ">time", ">share", "", ">GB/s", ">GOPS", ">of ceiling"], rows)));
  }));
}
