// Each kernel, in any two of its forms side by side.

function instructionMix(lines) {
  const opcodes = lines.map((line) =>
    (/\b(Op[A-Z]\w+)/.exec(line) ?? /^(?: *[\da-f]+)?\t(?:@\S+ |\{vex\}\s)?([a-z][\w.:]*)/.exec(line))?.[1]);
  const mix = groupBy(opcodes.filter(Boolean), (op) => op).sort((a, b) => b.length - a.length);
  return h("div.mix", plural(sum(mix, (ops) => ops.length), "instruction"),
    mix.slice(0, 8).map((ops) => h("span.chip", ops[0], h("small", count(ops.length)))));
}

function codePane(kernel, key, usual) {
  const forms = kernel.code.map(([form]) => form);
  const form = choice(key, forms, usual);
  const lines = linesOf(kernel.code[forms.indexOf(form)][1]);
  const starts = lines.map((line, i) => [/^(?:define .*?@|(?:\/\/|;) kernel |(?=[a-z]\S*:$))"?([\w.-]+)/.exec(line)?.[1], i + 1])
    .filter(([name]) => name);
  const here = starts.findLast(([, line]) => line <= Number(selected("line")));
  const jump = ({ target }) => { location.hash = href({ line: target.value }); };
  return h("section.pane",
    h("div.title", tabs(key, forms, form), h("small", plural(lines.length, "line")),
      key === "right" && starts.length > 1 && h("select", { onchange: jump, "aria-label": "Function" },
        starts.map((start) => h("option", { value: start[1], selected: start === here }, start[0])))),
    listing(numbered(lines), form === "kernel" ? "wrapped" : ""),
    ["asm", "ptx", "spirv"].includes(form) && instructionMix(lines));
}

function kernelFacts(p, kernel, uses) {
  const launches = uses.map(([, launch]) => launch);
  const layers = launches.map((launch) => launch.layer).filter((layer) => layer >= 0);
  const tensors = (key) => distinct(launches.flatMap((l) => l[key])).map((i) => p[key][i]);
  const chips = (items, note) => groupBy(items, (t) => stem(t.name)).map(([t]) =>
    h("span.chip", { title: t.name }, stem(t.name), h("small", note(t))));
  const stage = ([name, units, rows, scratch, threads]) => h("span.chip", name.split(".").at(-1), h("small",
    [`${plural(units, "task")} per ${plural(rows, "row")}`, threads && `${threads} threads`,
     scratch && `${bytes(scratch)} ${threads ? "shared" : "scratch"}`].filter(Boolean).join(", ")));
  const facts = {
    runs: uses.length
      ? [groupBy(uses, ([phase]) => phase).map((u) => `${count(u.length)}× in ${u[0][0]}`).join(", "),
         launches.some((l) => l.waves) && " · once for each wave of experts",
         launches.some((l) => l.guess) && ` · ${count(launches.filter((l) => l.guess).length)}× only for look-ahead`,
         layers.length > 0 && ` · ${layerList(layers)}`]
      : `once for each weight, as it loads · ${kernel.label}`,
    tensors: [...chips(tensors("weights"), (w) => `${w.format}, ${bytes(w.bytes)}`),
              ...chips(tensors("caches"), () => "cache")],
    stages: kernel.stages.map(stage),
  };
  return h("section.card",
    h("h2", h("code", kernel.name),
      h("small", [p.devices[kernel.device], kernel.arithmetic].filter(Boolean).join(" · "))),
    h("dl", Object.entries(facts).map(([name, value]) =>
      value.length > 0 && [h("dt", name), h("dd", value)])));
}

function kernelsView(p) {
  const uses = new Map(p.kernels.map((kernel) => [kernel, []]));
  for (const [name, phase] of Object.entries(p.phases)) {
    for (const launch of phase.launches) uses.get(launch.kernel).push([name, launch]);
  }
  const weight = (kernel) => sum(uses.get(kernel), ([, launch]) =>
    launch.layer < 0 ? 0 : sum(launch.weights, (w) => p.weights[w].bytes));
  const current = p.kernels.find((kernel) => kernel.name === selected("kernel")) ??
    p.kernels.reduce((a, b) => ((b.device - a.device || weight(b) - weight(a)) > 0 ? b : a));
  const phasesOf = (kernel) => distinct(uses.get(kernel).map(([phase]) => phase)).join(", ") || "loading";
  const entry = (kernel) => h(`a.entry${kernel === current ? ".on" : ""}`,
    { href: kernelHref(kernel.name), title: `${kernel.name}\n${kernel.label}` },
    h("b", h(`i.dot.${tint(kernel.name)}`), kernel.name),
    h("span", uses.get(kernel).length > 0 && `${uses.get(kernel).length}×`),
    h("small.wide", kernel.label.replace(/(\.[\d,-]{8})[\d,-]+\./g, "$1…")));
  const list = h("aside",
    h("input", { type: "search", placeholder: "Filter by name or tensor", oninput: ({ target }) => {
      for (const a of list.querySelectorAll("a")) a.hidden = !a.title.includes(target.value);
    } }),
    groupBy(p.kernels, phasesOf).map((kernels) =>
      [h("h3", phasesOf(kernels[0]), h("span", kernels.length)), kernels.map(entry)]));
  const forms = current.code.map(([form]) => form);
  return h("div.split", list, h("div.stack", kernelFacts(p, current, uses.get(current)),
    h("div.sides", forms.length > 1 && codePane(current, "left", forms[0]),
      forms.length > 0 && codePane(current, "right", forms.at(-1)))));
}
