// Making elements and wording numbers. Data enters the page only through `fill`, as text nodes, and as the values of
// attributes that are never interpreted.
"use strict";

// An attribute named "on..." is a listener. Children are elements, strings, arrays of those, or nothing.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const show = (id, ...children) => fill(document.getElementById(id), {}, children);
const drawing = (width, height, ...children) => svg("svg", {viewBox: `0 0 ${width} ${height}`, width}, children);
const label = (x, y, anchor, text, style = "faint") => svg("text", {x, y, "text-anchor": anchor, class: style}, text);
const swatch = (colour) => html("span", {class: `swatch ${colour}`});
const computedTag = () => html("span", {class: "tag"}, "computed");

// The attributes that make any element a button. `id` lets it keep the focus when the page is drawn again.
function pressable(id, action) {
  const onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    action();
  };
  return {id, role: "button", tabindex: 0, onclick: action, onkeydown};
}

const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const most = (items, value) => items.reduce((best, item) => Math.max(best, value(item)), 0);
const unique = (items) => [...new Set(items)];
const whole = (number) => number.toLocaleString("en-US");
const counted = (count, one, many = `${one}s`) => `${whole(count)} ${count === 1 ? one : many}`;
const rounded = (number) => String(Number(number.toPrecision(3)));
const shortened = (text, length) => (text.length > length ? `${text.slice(0, length - 5)}…${text.slice(-4)}` : text);

// Such as "18.5 GB" or "3.2 µs".
function scaled(value, unit) {
  const prefixes = ["n", "µ", "m", "", "k", "M", "G", "T", "P"];
  let prefix = 3;
  for (; value >= 999.5 && prefix < 8; prefix++) value /= 1000;
  for (; unit === "s" && value > 0 && value < 0.9995 && prefix > 0; prefix--) value *= 1000;
  return `${rounded(value)} ${prefixes[prefix]}${unit}`;
}
