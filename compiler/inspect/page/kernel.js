// The chosen launch: what is fused into it, its figures and its source.
"use strict";

const KEYWORDS = "bool|char|const|constexpr|else|enum|extern|float|for|if|int|long|return|static|struct|template|" +
  "typedef|typename|unsigned|using|vec|void|while|INLINE|__global__|__shared__|__device__";
const TOKENS = new RegExp(String.raw`(//.*)|(^#\w+|\b(?:${KEYWORDS})\b)|(\b\d[\w.]*)`);

// split() gives plain text, then one piece for each group of TOKENS, and so on.
function highlighted(line) {
  const styles = [null, "comment", "keyword", "number"];
  return line.split(TOKENS).map((piece, i) => piece && (i % 4 ? html("span", {class: styles[i % 4]}, piece) : piece));
}

function sourceView({source, template}) {
  if (!template) return html("p", {class: "note"}, "This kernel is part of the runtime, whose source is not kept.");
  const otherDevices = view.device.name === "cuda" ? /cpu|^runtime/ : /cuda/;
  const paths = unique([template, ...Object.keys(sources).filter((path) => !otherDevices.test(path)).sort()]);
  const file = view.file ?? (source ? null : template), first = file ? 1 : source.first_line;
  const lines = sources[file ?? source.file].trimEnd().split("\n")
    .slice(first - 1, file ? undefined : source.last_line);
  const onchange = ({target}) => update(() => (view.file = target.value || null));
  const option = (value, text) => html("option", {value, ...(value === (file ?? "") && {selected: ""})}, text);
  return [
    html("div", {class: "source-title"}, html("h3", {}, "Source"),
      html("select", {id: "file", "aria-label": "Source file", onchange},
        source && option("", `this kernel, in ${source.file}`),
        paths.map((path) => option(path, path === template ? `its template, ${path}` : path)))),
    html("pre", {id: "source", tabindex: 0},
      lines.map((line, i) => html("span", {class: "line", "data-line": first + i}, highlighted(line), "\n"))),
  ];
}

function quote(index) {
  const {file, line, text} = report.lines[index];
  return html("div", {class: "quote"},
    html("small", {}, `${file.replace(/^models\//, "")}:${line}`), html("code", {}, text));
}

function specLines({operations, kernel}) {
  const own = unique(operations.map(({line}) => line).filter((line) => line !== undefined));
  const callers = kernel.callers.filter((line) => !own.includes(line));
  return [
    ...own.map(quote),
    ...(callers.length ? [html("details", {}, html("summary", {}, "called by"), callers.map(quote))] : []),
  ];
}

function neighbours({kernel}) {
  const isLaunched = (name) => view.launches.some((launch) => launch.kernel.name === name);
  const link = (name) => html("button",
    {class: "link", onclick: () => update(() => chooseLaunchThat((launch) => launch.kernel.name === name))}, name);
  return unique(kernel.apart.map(({reason}) => reason)).map((reason) => {
    const names = kernel.apart.filter((apart) => apart.reason === reason).map(({neighbour}) => neighbour);
    return html("div", {},
      names.map((name, i) => [i > 0 && ", ", isLaunched(name) ? link(name) : html("code", {}, name)]), `: ${reason}`);
  });
}

function figures({kernel, group, rows}) {
  const {shape} = group, used = view.target && kernel.resources[view.target.name], tokens = rows * group.launches;
  const held = occupancyOf(group);
  const spills = used && (used.spill_store_bytes || used.spill_load_bytes
    ? `spills ${used.spill_store_bytes} bytes and loads ${used.spill_load_bytes}` : "no spills");
  return [
    ["A token", [`${scaled(group.bytes / tokens, "B")} and ${scaled(group.flops / tokens, "flop")} in a launch over ` +
      `${counted(rows, "row")} `, computedTag()]],
    ["Launch", shape ? [`grid ${shape.grid.join(" × ")}, ${shape.threads} threads, ` +
      `${whole(shape.dynamic_shared_bytes)} bytes of dynamic shared memory`] : []],
    ["Occupancy", held ? [`${percent(held.warp_share)}, ${held.resident_blocks} resident (limit: ${held.limit}); ` +
      `${counted(held.blocks, "block")} in ${held.waves.toFixed(2)} waves `, computedTag()] : []],
    [view.target?.name, used ? [`${used.registers} registers, ${whole(used.static_shared_bytes)} bytes of ` +
      `static shared memory, ${used.stack_bytes} of stack, ${spills}`] : []],
  ];
}

function drawKernel() {
  const {launch} = view;
  if (!launch) return show("kernel", html("p", {class: "note"}, "No kernel starts in this layer."));
  const {kernel} = launch;
  const fields = [
    ["Fuses", partsOf(launch).map(([part, labels]) =>
      html("div", {}, html("small", {}, part), html("code", {}, labels.join(", "))))],
    ["Spec", specLines(launch)],
    ["Apart from", neighbours(launch)],
    ...figures(launch),
  ];
  show("kernel",
    html("h2", {}, swatch(kernelColour(kernel.name)), html("span", {id: "kernel-name", class: "mono"}, kernel.name),
      html("small", {}, `${kernel.kind}, ${counted(launch.group.launches, "launch", "launches")} in this step`)),
    html("dl", {}, fields.filter(([, values]) => values.length)
      .map(([name, values]) => [html("dt", {}, name), html("dd", {}, values)])),
    sourceView(kernel));
}
