// The conversation, the settings and the requests.
"use strict";

const [model, key, showSettings, settings, clear, log, problem, composer, message, send] =
  ["#model", "#key", "#show-settings", "#settings", "#clear", "main", "#status", "#composer", "#message", "#send"]
    .map((selector) => document.querySelector(selector));
let turns = [];
let answering = null; // the AbortController of the answer under way

// What a reload keeps. It belongs to this tab and goes with it, and the API key is no part of it.

const STORAGE_KEY = "ingot-chat";
const hasAnswer = (turn) => Boolean(turn.reasoning || turn.answer);

function save() {
  const draft = message.value || turns.find((turn) => !hasAnswer(turn))?.question || "";
  const values = Object.fromEntries(new FormData(settings));
  try {
    sessionStorage[STORAGE_KEY] = JSON.stringify({model: model.value, turns: turns.filter(hasAnswer), draft, values});
  } catch {
    problem.textContent ||= "The browser cannot store this conversation, so a reload will lose the end of it.";
  }
}

function restore() {
  let saved;
  try {
    saved = JSON.parse(sessionStorage[STORAGE_KEY]);
  } catch { // there is none, or storage is turned off
    return;
  }
  if (saved.model) model.append(new Option(saved.model));
  for (const field of settings.elements) field.value = saved.values[field.name] ?? "";
  message.value = saved.draft;
  for (const turn of saved.turns) addTurn(turn).draw(true);
  log.scrollTop = log.scrollHeight;
}

// Requests

async function call(path, options = {}) {
  const headers = {"Content-Type": "application/json", ...(key.value && {Authorization: `Bearer ${key.value}`})};
  const response = await fetch(path, {...options, headers});
  if (response.status === 401) key.hidden = false;
  if (!response.ok) throw new Error((await response.json().catch(() => null))?.error?.message ?? response.statusText);
  return response;
}

async function listModels() {
  try {
    const {data} = await (await call("v1/models")).json();
    model.replaceChildren(...data.map(({id}) => new Option(id, id, false, id === model.value)));
    problem.textContent = "";
  } catch (error) {
    problem.textContent = key.hidden || key.value ? error.message : "This server needs its API key.";
  }
}

// A setting that is left empty is not sent, so the server's default applies.
function requestFor(question) {
  const {system, ...numbers} = Object.fromEntries(new FormData(settings));
  const messages = [
    ...(system.trim() ? [{role: "system", content: system}] : []),
    ...turns.flatMap((turn) => [{role: "user", content: turn.question}, {role: "assistant", content: turn.answer}]),
    {role: "user", content: question},
  ];
  const request = {model: model.value || null, messages, stream: true, stream_options: {include_usage: true}};
  for (const [name, value] of Object.entries(numbers)) if (value) request[name] = Number(value);
  return request;
}

// Turns

function addTurn(turn) {
  const view = turnView(turn);
  turns.push(turn);
  log.append(view.article);
  return view;
}

// Draws at most a fifth of the time, or a long and fast answer would leave none for a click on Stop.
function painter(view) {
  const FRAME_MS = 16;
  let timer = 0, cost = 0;
  function paint(isOver) {
    clearTimeout(timer);
    timer = 0;
    const start = performance.now(), follows = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    view.draw(isOver);
    if (follows) log.scrollTop = log.scrollHeight;
    cost = performance.now() - start;
  }
  return {now: paint, soon: () => (timer ||= setTimeout(paint, Math.max(FRAME_MS, 4 * cost), false))};
}

// A question that got no answer goes back into the box.
async function ask(question) {
  const body = JSON.stringify(requestFor(question));
  const turn = {question, reasoning: "", answer: "", note: ""}, view = addTurn(turn), paint = painter(view);
  [answering, send.textContent, message.value, problem.textContent] = [new AbortController(), "Stop", "", ""];
  paint.now(false);
  log.scrollTop = log.scrollHeight;
  try {
    await receive(turn, call("v1/chat/completions", {method: "POST", body, signal: answering.signal}), paint.soon);
    if (!hasAnswer(turn)) problem.textContent = "The model answered with no text.";
  } catch (error) {
    if (error.name !== "AbortError") problem.textContent = error.message;
  }
  paint.now(true);
  [answering, send.textContent] = [null, "Send"];
  if (!hasAnswer(turn)) {
    turns = turns.filter(hasAnswer);
    view.article.remove();
    message.value ||= question;
  }
  save();
}

function setSettingsShown(isShown) {
  settings.hidden = !isShown;
  showSettings.ariaExpanded = isShown;
}

composer.onsubmit = (event) => {
  event.preventDefault();
  if (answering) {
    answering.abort();
  } else if (!settings.checkValidity()) {
    setSettingsShown(true);
    settings.reportValidity();
  } else if (message.value.trim()) {
    ask(message.value);
  }
};
message.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!answering) composer.requestSubmit();
};
clear.onclick = () => {
  answering?.abort();
  [turns, problem.textContent] = [[], ""];
  log.replaceChildren();
  save();
  message.focus();
};
showSettings.onclick = () => setSettingsShown(settings.hidden);
key.onchange = listModels;
addEventListener("pagehide", save);

restore();
listModels();
