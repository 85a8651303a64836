// A turn is a question and its answer: {question, reasoning, answer, note}, all strings. This draws one, and fills it
// from the server's stream.
"use strict";

// `draw` brings the article up to date with the turn.
function turnView(turn) {
  const [reasoning, answer, note] = ["reasoning", "assistant", "note"].map((className) => element("div", {className}));
  const summary = element("summary"), fold = element("details", {}, summary, reasoning);
  const article = element("article", {}, element("div", {className: "user"}, turn.question), fold, answer, note);
  function draw(isOver) {
    article.ariaBusy = !isOver;
    fold.hidden = !turn.reasoning.trim();
    summary.textContent = isOver || turn.answer ? "Reasoning" : "Reasoning…";
    const more = turn.reasoning.trimStart().slice(reasoning.textContent.length);
    if (more) reasoning.append(more);
    showMarkdown(answer, turn.answer);
    note.textContent = turn.note;
  }
  return {article, draw};
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = "", part; !(part = await reader.read()).done;) {
    const whole = (unread + part.value).split("\n\n");
    unread = whole.pop();
    for (const event of whole) if (event.startsWith("data: {")) yield JSON.parse(event.slice("data: ".length));
  }
}

// The rate is that of decoding, from the first token on. An answer that came all at once is timed from its request.
function speedNote(tokens, {sent, first, last}) {
  const BURST_MS = 50;
  const perMs = last - first > BURST_MS ? (tokens - 1) / (last - first) : tokens / (last - sent);
  return `${tokens} ${tokens === 1 ? "token" : "tokens"} at ${(1000 * perMs).toFixed(1)} tokens/s`;
}

// `request` is the promise of a response. Until the server's count comes at the end, a piece of text counts as a token.
async function receive(turn, request, onChange) {
  const times = {sent: performance.now()};
  let pieces = 0, ending = "";
  for await (const {error, choices, usage} of events(await request)) {
    if (error) throw new Error(error.message);
    const {delta, finish_reason: finish} = choices[0] ?? {};
    if (delta?.reasoning_content || delta?.content) {
      turn.reasoning += delta.reasoning_content ?? "";
      turn.answer += delta.content ?? "";
      times.last = performance.now();
      times.first ??= times.last;
      turn.note = `about ${speedNote(++pieces, times)}`;
    }
    if (finish === "length") ending = "; cut off at the token limit or the end of the context";
    if (usage) turn.note = speedNote(usage.completion_tokens, times) + ending;
    onChange();
  }
}
