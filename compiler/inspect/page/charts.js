// The roofline, and the pictures of memory.
"use strict";

const intensityOf = (group) => group.flops / group.bytes;

// From whole powers of ten around `values` to pixels.
function logScale(values, from, to) {
  const low = Math.floor(Math.log10(Math.min(...values)));
  const high = Math.max(Math.ceil(Math.log10(Math.max(...values))), low + 1);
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
    label(x(lowest) + 10, y(lowest * card.bytes_per_s) + 12, "start", `memory ${scaled(card.bytes_per_s, "B/s")}`),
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
    const fits = cx + 20 + group.name.length * CHARACTER_WIDTH <= WIDTH;
    const attributes = {
      class: `point ${kernelColour(group.name)} ${isChosen(group) ? "chosen" : ""}`,
      ...pressable(`point-${index}`, () => update(() => chooseLaunchThat((launch) => launch.group === group))),
    };
    return svg("g", attributes,
      svg("title", {}, `${group.name}: ${rounded(intensityOf(group))} flops a byte (computed)`),
      svg("circle", {cx, cy, r}),
      isChosen(group) && label(cx + (fits ? 4 : r), cy + r + 16, fits ? "start" : "end", group.name, ""));
  };
  groups.sort((a, b) => isChosen(a) - isChosen(b) || weightOf(b) - weightOf(a)); // small ones on top of large ones
  show("roofline-title", card ? `Roofline of the ${card.name} ` : "Arithmetic intensity ", computedTag());
  show("roofline", drawing(WIDTH, HEIGHT,
    axes(x, y, frame, card ? "flop/s" : "B", card ? "the most that a kernel could reach" : "bytes in the step"),
    card && roofs(card, x, y), groups.map(point)));
  show("roofline-note", card
    ? `Nothing here is measured. The roofs are data-sheet peaks of the card that ${view.target.name} stands for. ` +
      "Each kernel is drawn on its roof, and larger for a longer least time. "
    : "Nothing here is measured, and this device has no data sheet to draw a roof from. ",
  html("code", {}, "FILE bench --profile"), " measures each kernel.");
}

// Memory

function drawMemory() {
  const {memory} = view.device.ranks?.[view.rank] ?? view.device;
  const parts = [
    ["matrices", memory.matrix_bytes], ["vectors", memory.constant_bytes], ["scratch", memory.scratch_bytes],
    ["state", memory.slot_bytes], [`cache (${scaled(memory.cache_bytes_per_token, "B")} a token)`, memory.cache_bytes],
  ].map(([name, bytes], index) => ({name, bytes, colour: colourAt(index)})).filter(({bytes}) => bytes);
  const total = sum(parts, ({bytes}) => bytes);
  show("memory-bar", parts.map(({name, bytes, colour}) =>
    html("i", {class: colour, title: name, style: {flexGrow: bytes / total}})));
  show("memory-legend",
    parts.map(({name, bytes, colour}) => html("span", {}, swatch(colour), `${name} ${scaled(bytes, "B")}`)),
    html("b", {}, `in all ${scaled(total, "B")}`));
}

// The buffers of launches `from` to `to` at addresses `low` to `high`. `mark` draws what goes behind a launch.
function scratchPicture(width, {launches, buffers}, [from, to], [low, high], mark) {
  const HEIGHT = 290, LEFT = 66, TOP = 8, BOTTOM = HEIGHT - 24;
  const within = (value, least, greatest) =>
    (Math.min(Math.max(value, least), greatest) - least) / (greatest - least || 1);
  const x = (index) => LEFT + within(index, from, to + 1) * (width - LEFT);
  const y = (offset) => BOTTOM - within(offset, low, high) * (BOTTOM - TOP);
  const ticks = [low, (low + high) / 2, high].map((offset) => [
    svg("line", {class: "grid", x1: LEFT, x2: width, y1: y(offset), y2: y(offset)}),
    label(LEFT - 8, y(offset) + 4, "end", scaled(offset, "B"))]);
  const boxes = buffers.map(({name, offset, bytes, first, last}) => {
    const {kernel, layer} = launches[first];
    const top = y(offset + bytes), height = y(offset) - top, length = x(last + 1) - x(first);
    const hasRoom = height > 13 && length > name.length * CHARACTER_WIDTH + 6;
    return height > 0 && length > 0 && [
      svg("rect", {
        class: `buffer ${kernelColour(kernel)} ${kernel === view.launch?.kernel.name ? "chosen" : ""}`,
        x: x(first), y: top, width: Math.max(length - 1, 0.5), height: Math.max(height - 1, 1),
        onclick: () => update(() => chooseLayer(layer)),
      }, svg("title", {}, `${name}: ${scaled(bytes, "B")} at ${whole(offset)}\nwritten by ${kernel}`)),
      hasRoom && label(x(first) + length / 2, top + height / 2 + 3, "middle", name, "")];
  });
  const marks = launches.slice(from, to + 1)
    .map((launch, i) => mark(launch, from + i, x(from + i), x(from + i + 1), HEIGHT));
  return drawing(width, HEIGHT, marks, ticks, boxes);
}

function drawScratch() {
  const program = named(scheduleOf(view.device).programs, view.step.body), {launches, buffers} = program;
  const every = Math.ceil(report.layers.length / 20);
  const markLayer = ({layer}, index, left, right, height) => [
    layer === view.layer && svg("rect", {class: "band", x: left, width: right - left, y: 0, height}),
    index === 0 && label(left - 8, height - 8, "end", "layer"),
    layer !== null && layer % every === 0 && layer !== launches[index - 1]?.layer &&
      label(left + 2, height - 8, "start", layer)];
  show("scratch-note", `${program.name}, for ${counted(program.max_rows, "row")}: ` +
    `${counted(buffers.length, "buffer")} of ${scaled(sum(buffers, ({bytes}) => bytes), "B")} ` +
    `share ${scaled(program.scratch_bytes, "B")}`);
  show("scratch", scratchPicture(1000, program, [0, launches.length - 1], [0, program.scratch_bytes], markLayer));
}

// The launches of the chosen layer, and the addresses that they write.
function drawCloseup() {
  const program = named(scheduleOf(view.device).programs, view.step.body), {launches, buffers} = program;
  const {layer} = view, written = buffers.filter(({first}) => launches[first].layer === layer);
  const from = launches.findIndex((launch) => launch.layer === layer);
  const to = launches.findLastIndex((launch) => launch.layer === layer);
  const low = Math.min(...written.map(({offset}) => offset)), high = most(written, ({offset, bytes}) => offset + bytes);
  const markKernel = ({kernel}, index, left, right, height) =>
    right - left > 3 * CHARACTER_WIDTH &&
    label((left + right) / 2, height - 8, "middle", kernel.match(/^k\d+/)?.[0] ?? "⇄");
  show("closeup-title", layer === null ? "" : `Layer ${layer}, enlarged`);
  show("closeup", layer !== null && written.length > 0 &&
    scratchPicture(500, program, [from, to], [low, high], markKernel));
}
