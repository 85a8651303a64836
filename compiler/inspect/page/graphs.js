// A layer before and after fusion, as graphs that flow downwards.
"use strict";

const CHARACTER_WIDTH = 6.65; // of the drawings' font
const BOX_GAP = 9;
const SMALLEST_SCALE = 0.72;

// Layout. A box has a `width`, a `height` and `inputs`, which are earlier boxes.

// Each box goes as low as its readers allow. An edge that passes rows gets a waypoint in each, which keeps it clear.
function intoRows(boxes) {
  for (const box of boxes) box.row = most(box.inputs, (input) => input.row + 1);
  for (const box of [...boxes].reverse()) {
    if (box.above !== undefined) box.row = box.above;
    for (const input of box.inputs) input.above = Math.min(input.above ?? Infinity, box.row - 1);
  }
  const rows = Array.from({length: most(boxes, (box) => box.row + 1)}, () => []);
  const add = (box) => (rows[box.row].push(Object.assign(box, {over: [], under: []})), box);
  const link = (upper, lower) => (upper.under.push(lower), lower.over.push(upper), lower);
  for (const box of boxes) {
    add(box);
    for (const input of box.inputs) {
      input.trail ??= [input]; // shared by all its readers
      for (let row = input.row + input.trail.length; row < box.row; row++)
        input.trail.push(link(input.trail.at(-1), add({row, width: 0, height: 0})));
      link(input.trail[box.row - 1 - input.row], box);
    }
  }
  return rows;
}

// Moves a row's boxes to the mean of their neighbours, and parts those that then overlap with the least movement.
function settle(row, neighbours) {
  for (const box of row) {
    const others = neighbours(box);
    if (others.length) box.x = sum(others, (other) => other.x) / others.length;
  }
  row.sort((a, b) => a.x - b.x);
  const runs = [];
  for (const box of row) {
    let run = {boxes: [box], width: box.width + BOX_GAP, left: box.x - (box.width + BOX_GAP) / 2};
    while (runs.length && runs.at(-1).left + runs.at(-1).width > run.left) {
      const last = runs.pop(), boxes = [...last.boxes, ...run.boxes];
      const left = (last.left * last.boxes.length + (run.left - last.width) * run.boxes.length) / boxes.length;
      run = {boxes, width: last.width + run.width, left};
    }
    runs.push(run);
  }
  for (let {boxes, left} of runs) {
    for (const box of boxes) {
      box.x = left + (box.width + BOX_GAP) / 2;
      left += box.width + BOX_GAP;
    }
  }
}

// Gives an edge's waypoints one `x` for as many rows as have room there.
function straighten(waypoints, rows) {
  let run = [], left = -Infinity, right = Infinity;
  const finish = () => {
    const x = Math.min(Math.max(sum(run, (point) => point.x) / run.length, left), right);
    for (const point of run) point.x = x;
  };
  for (const point of waypoints) {
    const row = rows[point.row], before = row[row.indexOf(point) - 1], after = row[row.indexOf(point) + 1];
    const from = before ? before.x + before.width / 2 + BOX_GAP : -Infinity;
    const to = after ? after.x - after.width / 2 - BOX_GAP : Infinity;
    if (from > right || to < left) {
      finish();
      [run, left, right] = [[], from, to];
    }
    [run, left, right] = [[...run, point], Math.max(left, from), Math.min(right, to)];
  }
  finish();
}

// Gives each box its middle `x` and its top `y`, and draws them with their edges.
function drawGraph(boxes, rowGap, drawBox) {
  const rows = intoRows(boxes), all = rows.flat();
  for (const box of all) box.x = 0;
  for (let sweep = 0; sweep < 8; sweep++) {
    for (const row of rows) settle(row, (box) => box.over);
    for (const row of [...rows].reverse()) settle(row, (box) => [...box.under, ...box.over]);
  }
  for (const box of boxes) straighten(box.trail?.slice(1) ?? [], rows);
  const shift = most(all, (box) => box.width / 2 - box.x) + 3;
  let y = 3;
  for (const row of rows) {
    const height = most(row, (box) => box.height);
    for (const box of row) Object.assign(box, {x: box.x + shift, y, bottom: y + height});
    y += height + rowGap;
  }
  const edges = all.flatMap((upper) => upper.under.map((lower) => {
    // Straight down where the boxes lie over each other.
    const towards = (box, x) => box.x + Math.max(-1, Math.min(1, (x - box.x) / (box.width / 3 || 1))) * box.width / 3;
    const from = towards(upper, lower.x), to = towards(lower, from), middle = (upper.bottom + lower.y) / 2;
    return `M${from} ${upper.y + upper.height}V${upper.bottom}C${from} ${middle} ${to} ${middle} ${to} ${lower.y}`;
  }));
  return drawing(most(all, (box) => box.x + box.width / 2) + 3, Math.max(y - rowGap + 3, 0),
    svg("path", {class: "edge", d: edges.join("")}), boxes.map(drawBox));
}

// A wide graph gets more of the row, then shrinks a little, and then scrolls.
function showGraph(id, graph) {
  const width = graph.width.baseVal.value;
  graph.style.minWidth = `${width * SMALLEST_SCALE}px`;
  show(id, graph).parentElement.style.flexGrow = width;
}

function scrollToChosen(pane) {
  const chosen = pane.querySelector(".chosen")?.getBoundingClientRect(), frame = pane.getBoundingClientRect();
  if (!chosen) return;
  if (chosen.top < frame.top || chosen.bottom > frame.bottom)
    pane.scrollTop += chosen.top - frame.top - frame.height / 3;
  if (chosen.left < frame.left || chosen.right > frame.right)
    pane.scrollLeft += (chosen.left + chosen.right - frame.left - frame.right) / 2;
}

function boxGroup(box, id, style, title, ...children) {
  const {launch} = box;
  const attributes = {
    class: `box ${style} ${launch ? box.colour : "grey"} ${launch && launch === view.launch ? "chosen" : ""}`,
    transform: `translate(${box.x - box.width / 2} ${box.y})`,
    ...(launch && pressable(id, () => update(() => chooseLaunch(launch)))),
  };
  const frame = svg("rect", {width: box.width, height: box.height, rx: 5});
  return svg("g", attributes, svg("title", {}, title), frame, children);
}

// The two graphs

const MAX_DRAWN_OPERATIONS = 1500;

const briefly = ({op, name, weight}) => (weight ? shortWeight(weight) : op === "slice" && name ? name : op);

function describeOperation({op, name, weight, width, line}) {
  const place = report.lines[line];
  return [`${name ? `${name} = ` : ""}${op} ${weight ?? ""}`, `width ${width}`,
    place ? `${place.file}:${place.line}: ${place.text}` : "from another layer"].join("\n");
}

// Weights and numbers are left out, and so is what they alone decide.
function drawBefore(launches) {
  const graph = view.layer === null ? report.outer_graph : report.graphs[report.layers[view.layer].graph];
  const boxes = [];
  graph.forEach((operation, index) => {
    const inputs = unique(operation.inputs.map((input) => boxes[input]).filter(Boolean));
    if (!inputs.length && !["input", "embedding", "position"].includes(operation.op)) return boxes.push(null);
    const takers = launches.filter(({covers}) => covers.includes(index));
    const launch = takers.includes(view.launch) ? view.launch : takers[0];
    const text = shortened(briefly(operation), 16);
    boxes.push({operation, launch, text, colour: launch && kernelColour(launch.kernel.name), height: 19,
      width: text.length * CHARACTER_WIDTH + 12, inputs});
  });
  const drawn = boxes.filter(Boolean);
  show("before-count", counted(drawn.filter((box) => box.operation.op !== "input").length, "operation"));
  if (drawn.length > MAX_DRAWN_OPERATIONS) return show("before", "Too many to draw.");
  showGraph("before", drawGraph(drawn, 13, (box, index) =>
    boxGroup(box, `operation-${index}`, box.operation.op === "input" ? "outside" : "", describeOperation(box.operation),
      label(box.width / 2, 13.5, "middle", box.text, box.operation.weight ? "bold" : box.launch ? "" : "faint"))));
}

function wrapped(words, length) {
  const lines = [];
  for (const word of words.map((text) => shortened(text, length))) {
    if (lines.length && lines.at(-1).length + 2 + word.length <= length) lines.push(`${lines.pop()}, ${word}`);
    else lines.push(word);
  }
  return lines;
}

// The head may come from another program than the body. What it reads there is the same operations' result.
function makerOf(launch, index, launches) {
  const exact = launches.find((other) => other.program === launch.program && other.index === index);
  const maker = launch.program.launches[index];
  if (exact || maker.layer !== view.layer) return exact;
  return launches.findLast((other) => other.covers.includes(maker.covers.at(-1)));
}

function drawAfter(launches) {
  const LINE_HEIGHT = 15, boxes = new Map();
  const outside = {text: "earlier kernels", width: 116, height: 19, inputs: []};
  for (const launch of launches) {
    const lines = partsOf(launch).flatMap(([part, labels]) => wrapped(labels, 25).map((text) => ({part, text})));
    const characters = Math.max(launch.kernel.name.length * 1.1, most(lines, ({text}) => text.length));
    const width = characters * CHARACTER_WIDTH + 20;
    const inputs = unique(launch.reads.map((index) => boxes.get(makerOf(launch, index, launches)) ?? outside));
    const height = 29 + lines.length * LINE_HEIGHT;
    boxes.set(launch, {launch, lines, width, height, inputs, colour: kernelColour(launch.kernel.name)});
  }
  const drawn = [...boxes.values()];
  if (drawn.some((box) => box.inputs.includes(outside))) drawn.unshift(outside);
  show("after-count", counted(launches.length, "launch", "launches"));
  showGraph("after", drawGraph(drawn, 24, (box) => box === outside
    ? boxGroup(box, "", "outside", "Results of other layers", label(box.width / 2, 13.5, "middle", box.text))
    : boxGroup(box, `launch-${launches.indexOf(box.launch)}`, "", box.launch.kernel.name,
      label(10, 18, "start", box.launch.kernel.name, "strong"),
      box.lines.map(({part, text}, i) =>
        label(10, 34 + i * LINE_HEIGHT, "start", text, part === "main" ? "" : "faint")))));
}

function drawLayer() {
  const launches = layerLaunches(view.layer);
  show("layer-title",
    view.layer === null ? "Outside the layers" : `Layer ${view.layer}: ${report.layers[view.layer].type}`);
  drawBefore(launches);
  drawAfter(launches);
  document.querySelectorAll(".drawing").forEach(scrollToChosen);
}
