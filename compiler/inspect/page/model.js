// The report, and what of it the reader has chosen.
"use strict";

const {report, sources} = JSON.parse(document.getElementById("data").textContent);

const COLOURS = 8;
const colourAt = (index) => `c${index % COLOURS}`;
const named = (items, name) => items.find((item) => item.name === name);

const view = {
  device: report.devices[0],
  rank: 0,
  step: null,
  target: null,   // none for the CPU
  launches: [],   // of the step, in order
  colours: null,  // by the name of a kernel of the step
  layer: null,    // null for what lies outside the layers
  launch: null,   // one of the layer's
  file: null,     // a source to show in place of the kernel's own
};

// What holds the steps and programs that stand for the chosen rank's.
function scheduleOf(device) {
  const first = device.ranks?.[view.rank].described_by;
  return first ? device.ranks[first] : device;
}

// A step takes each stage from a program of its own, leaves out the kernels for spans that it lacks, and ends with
// sampling. An older report's steps have one sequence, and do not say so.
function launchesOf(device, step) {
  const launches = [], outputs = step.sequences ?? 1;
  for (const stage of ["body", "head"]) {
    const program = named(scheduleOf(device).programs, step[stage]), rows = stage === "body" ? step.tokens : outputs;
    program.launches.forEach((launch, index) => {
      if (launch.stage === stage) launches.push({...launch, program, index, rows});
    });
  }
  const {program, index} = launches.at(-1);
  launches.push({kernel: "sample", layer: null, reads: [index], covers: [], program, index: index + 1,
    rows: outputs});
  return launches.map((launch) => {
    const kernel = named(device.kernels, launch.kernel);
    const group = step.kernels.find(({name, rows}) => name === kernel.name && rows === launch.rows);
    return {...launch, kernel, group, operations: kernel.fusions[launch.fusion] ?? []};
  }).filter(({group}) => group);
}

const layerLaunches = (layer) => view.launches.filter((launch) => launch.layer === layer);
const bytesOf = (launch) => launch.group.bytes / launch.group.launches;
const leastSeconds = (group) => group.roofline[view.target.name].least_seconds;
const occupancyOf = (group) => group.occupancy?.[view.target?.name];
const percent = (share) => `${Math.round(100 * share)}%`;
const kernelColour = (name) => view.colours.get(name) ?? "grey";

// Each kernel takes the colour that is rarest among those that it shares a layer with, and then among all.
function coloursOf(launches) {
  const colours = new Map(), palette = Array.from({length: COLOURS}, (_, index) => colourAt(index));
  const inLayersFirst = [...launches].sort((a, b) => (a.layer === null) - (b.layer === null));
  for (const kernel of unique(inLayersFirst.map((launch) => launch.kernel))) {
    const layers = new Set(launches.filter((launch) => launch.kernel === kernel).map(({layer}) => layer));
    const near = unique(launches.filter(({layer}) => layers.has(layer)).map((launch) => launch.kernel.name));
    const uses = (names, colour) => names.filter((name) => colours.get(name) === colour).length;
    const rarer = (a, b) =>
      uses(near, a) - uses(near, b) || uses([...colours.keys()], a) - uses([...colours.keys()], b);
    colours.set(kernel.name, [...palette].sort(rarer)[0]);
  }
  return colours;
}

function chooseLayer(layer) {
  view.layer = layer;
  chooseLaunch(layerLaunches(layer)[0] ?? null);
}

function chooseLaunch(launch) {
  view.launch = launch;
  view.layer = launch ? launch.layer : view.layer;
  view.file = null;
}

// In the chosen layer, if that has such a launch.
function chooseLaunchThat(matches) {
  chooseLaunch(layerLaunches(view.layer).find(matches) ?? view.launches.find(matches));
}

function chooseStep(device, stepName) {
  if (!device.targets.includes(view.target)) view.target = device.targets.find((target) => target.has_cubin) ?? null;
  view.device = device;
  view.step = named(scheduleOf(device).steps, stepName) ?? scheduleOf(device).steps[0];
  view.launches = launchesOf(device, view.step);
  view.colours = coloursOf(view.launches);
  chooseLayer(view.layer);
}

const runsLayer = ({first_layer, layers}, layer) =>
  layer !== null && layer >= first_layer && layer < first_layer + layers;

// The chosen layer stays if the rank runs it.
function chooseRank(rank) {
  const own = report.parallel?.ranks[rank] ?? {first_layer: 0, layers: report.layers.length};
  if (!runsLayer(own, view.layer)) view.layer = own.layers ? own.first_layer : null;
  view.rank = rank;
  chooseStep(view.device, view.step?.name);
}

function chooseLayerOfAnyRank(layer) {
  const runs = (rank) => runsLayer(rank, layer);
  const ranks = report.parallel?.ranks;
  if (ranks && layer !== null && !runs(ranks[view.rank])) chooseRank(ranks.findIndex(runs));
  chooseLayer(layer);
}

// "in_proj", or for a module that is only a number "adapters.*.0".
const shortWeight = (weight) => weight.match(/[^.]*(\.[\d*]+)*$/)[0];
const operationLabel = ({op, weight}) => (weight ? `${op} ${shortWeight(weight)}` : op);

// ["linear in_proj ×5", "silu"]
function tallied(operations) {
  const labels = operations.map(operationLabel);
  return unique(labels).map((text) => {
    const count = labels.filter((other) => other === text).length;
    return count > 1 ? `${text} ×${count}` : text;
  });
}

// [["prologue", [...]], ["main", [...]]]: the parts that a launch has.
const partsOf = (launch) =>
  ["prologue", "main", "epilogue", "tail"]
    .map((part) => [part, tallied(launch.operations.filter((operation) => operation.part === part))])
    .filter(([, labels]) => labels.length);
