// The roofline, and the pictures of memory.
"use strict";

const intensityOf = (group) => group.flops / group.bytes;

// From whole powers of ten around `values` to pixels.
function logScale(values, from, to) {
  const low = Math.floor(Math.log10(Math.min(...values))), high = Math.max(Math.ceil(Math.log10(Math.max(...values))), low + 1);
  const scale = (value) => from + (Math.log10(value) - low) / (high - low) * (to - from);
  return Object.assign(scale, {ticks: Array.from({length: high - low + 1}, (_, i) => 10 ** (low + i))});
}

function axes(x, y, [left, right, top, bottom], unit, title) {
  return [
    x.ticks.map((tick) => [
      svg("line", {class: "grid", x1: x(tick), x2: x(tick), y1: top, y2: bottom}),
      label(x(tick), bottom + 16, "middle", rounded(tick))]),
    y.ticks.map((tick) => [
      svg("line", {class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick)}),
      label(left - 8, y(tick) + 4, "end", scaled(tick, unit))]),
    label((left + right) / 2, bottom + 34, "middle", "flops for each byte moved"),
    label(left, top - 12, "start", title),
  ];
}

function roofs(card, x, y) {
  const start = x.ticks[0], end = x.ticks.at(-1), at = (intensity, rate) => `${x(intensity)} ${y(rate)}`;
  const level = (rate) => `${at(Math.max(rate / card.bytes_per_s, start), rate)} ${at(end, rate)}`;
  const [matrix, float32] = [card.matrix_flops_per_s, card.float32_flops_per_s];
  const lowest = Math.max(start, y.ticks[0] / card.bytes_per_s);
  return [
    svg("polyline", {class: "roof lower", points: level(float32)}),
    svg("polyline", {class: "roof", points: `${at(lowest, lowest * card.bytes_per_s)} ${level(matrix)}`}),
    label(x(end) - 4, y(matrix) - 18, "end", `matrices ${scaled(matrix, "flop/s")}`),
    label(x(end) - 4, y(float32) + 15, "end", `float32 ${scaled(float32, "flop/s")}`),
    label(x(lowest) + 24, y(lowest * card.bytes_per_s) - 2, "start", `memory ${scaled(card.bytes_per_s, "B/s")}`),
  ];
}

// Without a card there is no roof, and the height is the bytes that a kernel moves.
function drawRoofline() {
  const WIDTH = 680, HEIGHT = 400, frame = [92, WIDTH - 20, 30, HEIGHT - 42], [left, right, top, bottom] = frame;
  const card = view.target?.card, groups = view.step.kernels.filter((group) => group.flops);
  const heightOf = card ? (group) => group.flops / leastSeconds(group) : (group) => group.bytes;
  const weightOf = card ? leastSeconds : (group) => group.bytes, heaviest = most(groups, weightOf);
  const ridge = card ? [2 * card.matrix_flops_per_s / card.bytes_per_s] : [];
  const x = logScale([...groups.map(intensityOf), ...ridge], left, right);
  const y = logScale([...groups.map(heightOf), ...(card ? [2 * card.matrix_flops_per_s] : [])], bottom, top);
  const isChosen = (group) => group === view.launch?.group;
  const point = (group, index) => {
    const cx = x(intensityOf(group)), cy = y(heightOf(group)), r = 4 + 9 * Math.sqrt(weightOf(group) / heaviest);
    const side = cx > WIDTH * 0.7 ? -1 : 1;
    return svg("g", {class: `point ${kernelColour(group.name)} ${isChosen(group) ? "chosen" : ""}`,
      ...pressable(`point-${index}`, () => update(() => chooseLaunchThat((launch) => launch.group === group)))},
    svg("title", {}, `${group.name}: ${rounded(intensityOf(group))} flops a byte (computed)`), svg("circle", {cx, cy, r}),
    isChosen(group) && label(cx + side * (r + 6), cy + (side > 0 ? 12 : r + 14), side > 0 ? "start" : "end", group.name, ""));
  };
  groups.sort((a, b) => isChosen(a) - isChosen(b) || weightOf(b) - weightOf(a)); // small ones on top of large ones
  show("roofline-title", card ? `Roofline of the ${card.name} ` : "Arithmetic intensity ", computedTag());
  show("roofline", drawing(WIDTH, HEIGHT,
    axes(x, y, frame, card ? "flop/s" : "B", card ? "the most that a kernel could reach" : "bytes in the step"),
    card && roofs(card, x, y), groups.map(point)));
  show("roofline-note", card
    ? `Nothing here is measured. The roofs are data-sheet peaks of the card that ${view.target.name} stands for. Each ` +
      "kernel is drawn on its roof, and larger for a longer least time. "
    : "Nothing here is measured, and this device has no data sheet to draw a roof from. ",
  html("code", {}, "FILE bench --profile"), " measures each kernel.");
}

// Memory

function drawMemory() {
  const {memory} = view.device;
  const parts = [
    ["matrices", memory.matrix_bytes], ["vectors", memory.constant_bytes], ["scratch", memory.scratch_bytes],
    ["state", memory.slot_bytes], [`cache (${scaled(memory.cache_bytes_per_token, "B")} a token)`, memory.cache_bytes],
  ].map(([name, bytes], index) => ({name, bytes, colour: colourAt(index)})).filter(({bytes}) => bytes);
  const total = sum(parts, ({bytes}) => bytes);
  show("memory-bar", parts.map(({name, bytes, colour}) => html("i", {class: colour, title: name, style: {flexGrow: bytes / total}})));
  show("memory-legend", parts.map(({name, bytes, colour}) => html("span", {}, swatch(colour), `${name} ${scaled(bytes, "B")}`)),
    html("b", {}, `in all ${scaled(total, "B")}`));
}

// Each buffer spans the launches from its writer to its last reader, and its bytes.
function drawScratch() {
  const WIDTH = 1500, HEIGHT = 270, LEFT = 66, TOP = 8, BOTTOM = HEIGHT - 24;
  const program = named(view.device.programs, view.step.body), {launches, buffers} = program;
  const x = (index) => LEFT + index / launches.length * (WIDTH - LEFT);
  const y = (offset) => BOTTOM - offset / (program.scratch_bytes || 1) * (BOTTOM - TOP);
  const ticks = [0, 0.5, 1].map((part) => part * program.scratch_bytes).map((offset) => [
    svg("line", {class: "grid", x1: LEFT, x2: WIDTH, y1: y(offset), y2: y(offset)}),
    label(LEFT - 8, y(offset) + 4, "end", scaled(offset, "B"))]);
  const every = Math.ceil(report.layers.length / 40);
  const layers = launches.map(({layer}, index) => [
    layer === view.layer && svg("rect", {class: "band", x: x(index), width: x(1) - LEFT, y: 0, height: HEIGHT}),
    layer !== null && layer % every === 0 && layer !== launches[index - 1]?.layer && label(x(index) + 2, HEIGHT - 8, "start", layer)]);
  const boxes = buffers.map(({name, offset, bytes, first, last}) => {
    const {kernel, layer} = launches[first], height = y(offset) - y(offset + bytes);
    return svg("rect", {
      class: `buffer ${kernelColour(kernel)} ${kernel === view.launch?.kernel.name ? "chosen" : ""}`,
      x: x(first), y: y(offset + bytes), width: Math.max(x(last + 1) - x(first) - 1, 0.5), height: Math.max(height - 1, 1),
      onclick: () => update(() => chooseLayer(layer)),
    }, svg("title", {}, `${name}: ${scaled(bytes, "B")} at ${whole(offset)}\nwritten by ${kernel}`));
  });
  show("scratch-note", `${program.name}, sized for ${counted(program.max_rows, "row")}: ${counted(buffers.length, "buffer")} of ` +
    `${scaled(sum(buffers, ({bytes}) => bytes), "B")} share ${scaled(program.scratch_bytes, "B")}. ` +
    "Launches run to the right, addresses upwards; a buffer has its writer's colour.");
  show("scratch", drawing(WIDTH, HEIGHT, layers, ticks, label(LEFT - 8, HEIGHT - 8, "end", "layer"), boxes));
}
