// The frame around the views. Its name sorts last, so all else is defined by now.

const VIEWS = {
  graph: graphView, passes: passesView, kernels: kernelsView,
  placement: placementView, memory: memoryView, profile: profileView,
};
const programs = data.programs.map(unpack);
const sections = Object.keys(VIEWS).map((id) => h("div.view", { id }));
document.querySelector("main").replaceChildren(...sections);

function drawHeader(p, view) {
  const { model, family, layers, precision, container } = data.summary;
  const targets = programs.map((program) => program.target);
  const name = model.replace(/.*\/models--(.+?)--(.+?)\/snapshots\/\w+/, "$1/$2");  // From the hub.
  document.title = `${name.split("/").filter(Boolean).at(-1)} · lathe`;
  const facts = [family, layers && plural(layers, "layer"), precision,
    `${bytes(sum(p.weights, (w) => w.bytes))} of weights`, plural(p.kernels.length, "kernel"), container];
  document.querySelector("header").replaceChildren(
    h("div", h("span.logo", "lathe"), h("h1", { title: model }, name), tabs("target", targets, p.target)),
    h("div", tabs("view", Object.keys(VIEWS), view), h("small", facts.filter(Boolean).join(" · "))),
    ...p.notices.map((notice) => h("p.notice", notice)));
}

function draw(everything) {
  const p = programs.find((program) => program.target === selected("target")) ?? programs[0];
  const view = choice("view", Object.keys(VIEWS));
  drawHeader(p, view);
  for (const section of sections) {
    section.hidden = section.id !== view;
    if (section.hidden && !everything) continue;
    const [top, filter] = [section.querySelector("aside")?.scrollTop, section.querySelector("input")?.value];
    section.replaceChildren(VIEWS[section.id](p));
    if (filter) Object.assign(section.querySelector("input"), { value: filter }).dispatchEvent(new Event("input"));
    if (section.hidden) continue;
    section.querySelector(".sides .pane:last-child .listing")?.scrollTo(0, LINE * (selected("line") - 1));
    section.querySelector("aside")?.scrollTo(0, top ?? 0);
    section.querySelector("aside .on")?.scrollIntoView({ block: "nearest" });
  }
}
addEventListener("hashchange", () => draw(false));
draw(true);
