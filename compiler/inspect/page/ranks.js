// The table of a divided model's ranks.
"use strict";

const layerRange = ({first_layer, layers}) =>
  (layers > 1 ? `${first_layer}–${first_layer + layers - 1}` : layers ? String(first_layer) : "none");

function drawRanks() {
  if (!report.parallel) return;
  const {tensor, pipeline, experts, mpi, ranks} = report.parallel;
  const kinds = unique(ranks.flatMap(({collectives}) => collectives.map(({kind}) => kind))).sort();
  const parts = {matrices: "matrix_bytes", scratch: "scratch_bytes", state: "slot_bytes", cache: "cache_bytes"};
  const traffic = (collective) =>
    (collective ? `${collective.launches}: ${scaled(collective.bytes[view.step.name], "B")}` : "");
  const row = (rank, index) => html("tr",
    {class: `c0 ${index === view.rank ? "chosen" : ""}`,
      ...pressable(`rank-${index}`, () => update(() => chooseRank(index)))},
    [index, layerRange(rank), ...Object.values(parts).map((key) => scaled(view.device.ranks[index].memory[key], "B")),
      ...kinds.map((kind) => traffic(rank.collectives.find((collective) => collective.kind === kind)))]
      .map((text) => html("td", {}, text)));
  const described = view.device.ranks[view.rank].described_by;
  show("ranks-title", `${ranks.length} ranks `, html("small", {},
    `Tensor ${tensor}, pipeline ${pipeline}, experts ${experts}, as ${mpi ? "MPI processes" : "threads"}. ` +
    "Choose one to see its pipeline stage."));
  show("ranks", html("tr", {}, ["rank", "layers", ...Object.keys(parts), ...kinds].map((head) => html("th", {}, head))),
    ranks.map(row));
  show("ranks-note", "State and cache are those of one sequence at the full context. A collective has its launches " +
    `and their bytes in this step. The kernels on this page are rank ${described}'s.`);
  document.getElementById("ranks-section").hidden = false;
}
