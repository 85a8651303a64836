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

// The rate is that of decoding, so it starts at the first token.
function speedNote(tokens, milliseconds) {
  const rate = tokens > 1 && milliseconds > 0 ? ` at ${((tokens - 1) / milliseconds * 1000).toFixed(1)} tokens/s` : "";
  return `${tokens} ${tokens === 1 ? "token" : "tokens"}${rate}`;
}

// Until the server's count comes at the end, each piece of text counts as a token.
async function receive(turn, response, onChange) {
  let pieces = 0, first = 0, last = 0, ending = "";
  for await (const {error, choices, usage} of events(response)) {
    if (error) throw new Error(error.message);
    const {delta, finish_reason: finish} = choices[0] ?? {};
    if (delta?.reasoning_content || delta?.content) {
      turn.reasoning += delta.reasoning_content ?? "";
      turn.answer += delta.content ?? "";
      last = performance.now();
      if (!pieces++) first = last;
      turn.note = `about ${speedNote(pieces, last - first)}`;
    }
    if (finish === "length") ending = "; cut off at the token limit or the end of the context";
    if (usage) turn.note = speedNote(usage.completion_tokens, last - first) + ending;
    onChange();
  }
}
