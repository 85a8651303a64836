// The header, the strip and the table, and drawing it all again after each choice.
"use strict";

function drawHeader() {
  const {name, family, parameters, context, precise, fused, synthetic, matrices, activations, kv_cache} = report.model;
  const size = parameters >= 1e9 ? `${rounded(parameters / 1e9)} B` : `${rounded(parameters / 1e6)} M`;
  document.title = `${name} – ingot inspect`;
  show("name", name);
  show("facts", [family, counted(report.layers.length, "layer"), `${size} parameters`, `context ${whole(context)}`,
    matrices, ...(activations === "fp8" ? ["FP8 activations"] : []), ...(kv_cache === "fp8" ? ["FP8 cache"] : []),
    precise && "precise", !fused && "not fused", synthetic && "synthetic weights"].filter(Boolean).join(" · "));
  show("footer", `Written by ingot ${report.ingot}. Registers, static shared memory and spills are the assembler's ` +
    "figures; bytes, arithmetic and times are computed from shapes.");
}

function drawChoices() {
  const choice = (kind, items, chosen, choose) => items.length > 0 && html("div", {class: "choice"},
    items.map((item) => html("button", {
      id: `${kind}-${item.name}`, "aria-pressed": item === chosen, onclick: () => update(() => choose(item)),
    }, item.name)));
  const assembled = view.device.targets.filter((target) => target.has_cubin);
  show("choices",
    choice("target", assembled, view.target, (target) => (view.target = target)),
    choice("device", report.devices, view.device, (device) => chooseStep(device, view.step.name)),
    choice("step", scheduleOf(view.device).steps, view.step, (step) => chooseStep(view.device, step.name)));
}

function drawTotals() {
  const {kernels, tokens, sequences, depth} = view.step, card = view.target?.card;
  const tile = (figure, ...meaning) => html("div", {}, html("b", {}, figure), html("small", {}, meaning));
  show("totals",
    tile(counted(view.launches.length, "launch", "launches"),
      `of ${unique(kernels.map(({name}) => name)).length} kernels, `,
      `for ${counted(tokens, "token")}${sequences > 1 ? " of as many sequences" : ""} after ${whole(depth)}`),
    tile(scaled(sum(kernels, ({bytes}) => bytes) / tokens, "B"), "moved for a token ", computedTag()),
    tile(scaled(sum(kernels, ({flops}) => flops) / tokens, "flop"), "of arithmetic for a token ", computedTag()),
    card && tile(`≥ ${scaled(sum(kernels, leastSeconds), "s")}`, `a step at the ${card.name}'s peaks `, computedTag()));
}

function drawStrip() {
  const types = unique(report.layers.map(({type}) => type)), BAR_PIXELS = 60;
  const cells = report.layers.map(({type}, layer) => ({layer, type, colour: colourAt(types.indexOf(type))}));
  cells.push({layer: null, type: "outside the layers", colour: "grey outer"});
  for (const cell of cells) cell.bytes = sum(layerLaunches(cell.layer), bytesOf);
  const largest = most(cells, ({bytes}) => bytes);
  show("strip", cells.map(({layer, type, colour, bytes}) => html("button", {
    id: `layer-${layer ?? "outside"}`, class: colour, title: `${type}: ${scaled(bytes, "B")}`,
    "aria-pressed": layer === view.layer, onclick: () => update(() => chooseLayerOfAnyRank(layer)),
  }, html("i", {style: {height: `${BAR_PIXELS * bytes / largest}px`}}), layer ?? "rest")));
  show("strip-legend", types.map((type, index) => html("span", {}, swatch(colourAt(index)),
    `${type} × ${report.layers.filter((layer) => layer.type === type).length}`)),
  html("span", {}, swatch("grey"), "the rest: embedding, head and sampling"));
}

function drawTable() {
  const {kernels, tokens} = view.step, card = view.target?.card;
  const weightOf = card ? leastSeconds : ({bytes}) => bytes, heaviest = most(kernels, weightOf);
  const heads = ["kernel", "rows", "launches", "bytes a token", "flops a token",
    card ? "least time" : "flops a byte", ""];
  const filling = (held) => held &&
    html("small", {class: "filling"}, `${percent(held.warp_share)} occupancy, ${held.waves.toFixed(2)} waves`);
  const open = (group) => {
    update(() => chooseLaunchThat((launch) => launch.group === group));
    document.getElementById("kernel").scrollIntoView({block: "nearest"});
  };
  const row = (group, index) => html("tr",
    {class: `${kernelColour(group.name)} ${group === view.launch?.group ? "chosen" : ""}`,
      ...pressable(`row-${index}`, () => open(group))},
    html("td", {}, swatch(""), html("span", {class: "mono"}, group.name), filling(occupancyOf(group))),
    [group.rows, group.launches, scaled(group.bytes / tokens, "B"), scaled(group.flops / tokens, "flop"),
      card ? scaled(leastSeconds(group), "s") : rounded(intensityOf(group))].map((text) => html("td", {}, text)),
    html("td", {class: "share"}, html("i", {style: {width: `${100 * weightOf(group) / heaviest}%`}})));
  show("kernels", html("tr", {}, heads.map((head) => html("th", {}, head))), kernels.map(row));
}

const PARTS = [drawChoices, drawRanks, drawTotals, drawStrip, drawLayer, drawKernel, drawTable, drawRoofline,
  drawMemory, drawScratch, drawCloseup];

function update(change) {
  const focused = document.activeElement?.id;
  change();
  for (const draw of PARTS) draw();
  if (focused) document.getElementById(focused)?.focus({preventScroll: true});
}

drawHeader();
update(() => chooseRank(0));
