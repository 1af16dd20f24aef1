// The pipeline: each pass with its time, and what it changed.

function passesView(p) {
  if (!p.steps.length) return h("p.empty", "An artifact holds no IR. Inspect its model for the passes.");
  const nameOf = (step) => step.pass.split("{")[0];
  const passes = p.steps.filter((step) => step.text.length);
  const firstChange = passes.find((step) => step.ops !== passes[0].ops && step.index > 1) ?? passes[0];
  const current = passes.find((step) => nameOf(step) === selected("pass")) ?? firstChange;
  const previous = passes[current.index - 1];
  const slowest = most(passes, (step) => step.seconds);

  const entry = (step) => {
    const change = step.text.length && step.index ? step.ops - p.steps[step.index - 1].ops : 0;
    return h(`${step.text.length ? "a" : "div"}.entry${step === current ? ".on" : ""}`,
      { href: step.text.length && href({ pass: nameOf(step) }) },
      h("b", nameOf(step)), h("span", time(step.seconds)),
      h("small", step.ops > 0 && plural(step.ops, "op"),
        change !== 0 && ` (${change > 0 ? "+" : "−"}${count(Math.abs(change))})`),
      step.text.length > 0 && bar(step.seconds / slowest));
  };
  const list = h("aside", groupBy(p.steps, (step) => step.level).map((steps) =>
    [h("h3", steps[0].level, h("span", time(sum(steps, (step) => step.seconds)))), steps.map(entry)]));

  // The module's attributes share one long line. A decision gets its own, and the list of passes goes.
  const readable = (step) => linesOf(step.text).flatMap((line) => !line.startsWith("module") ? line
    : line.replace(/, graph\.passes = \[.*?\](?=})/, "")
        .replace(/(\["[^"]*", "[^"]*", "[^"]*", \w+\])(?:, )?/g, "\n    $1\n").split(/\n+/));
  const lines = readable(current);
  const modes = previous ? ["changes", "changes in context", "result"] : ["result"];
  const mode = choice("show", modes);
  const rows = mode === "result" ? numbered(lines) : difference(readable(previous), lines);
  const marked = (mark) => rows.filter((row) => row.mark === mark).length;
  return h("div.split", list, h("section.pane",
    h("div.title", h("b", current.pass),
      mode !== "result" && [h("span.plus", `+${marked("added")}`), h("span.minus", `−${marked("removed")}`)],
      h("small", "layers that are alike are shown once"), tabs("show", modes, mode)),
    listing(mode === "changes" ? withoutUnchanged(rows) : rows, "wrapped")));
}
