// Markdown as elements. A model's text is not trusted: HTML in it stays text, and what marked makes of the rest is not
// put into the page but copied from an inert fragment, a known element at a time. Nothing in it loads anything.
"use strict";

// Children are elements or strings.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A rule that returns nothing does not match, and one that returns false is left to marked. Unpaired asterisks take it
// quadratic time, so emphasis is read only so far from the end of a paragraph.
const MAX_EMPHASIS_REACH = 3000;
marked.use({
  breaks: true,
  tokenizer: {html() {}, tag() {}, emStrong: (rest) => (rest.length > MAX_EMPHASIS_REACH ? undefined : false)},
});

const PLAIN_TAGS = new Set("p br hr h1 h2 h3 h4 h5 h6 blockquote ul li em strong del code thead tbody tr".split(" "));

function link(address, children) {
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return element("span", {}, ...children);
  return element("a", {href: address, title: address, target: "_blank", rel: "noopener noreferrer"}, ...children);
}

function codeBlock(code) {
  const text = code.textContent.replace(/\n$/, "");
  const copy = element("button", {hidden: !navigator.clipboard}, "Copy"); // which plain HTTP has only on this machine
  copy.onclick = () => navigator.clipboard.writeText(text).then(() => (copy.textContent = "Copied"));
  return element("figure", {},
    element("figcaption", {}, element("span", {}, code.className.replace(/^language-/, "")), copy),
    element("pre", {}, element("code", {}, text)));
}

function safeCopy(node) {
  const tag = node.localName, children = () => [...node.childNodes].map(safeCopy);
  switch (tag) {
  case "a": return link(node.getAttribute("href"), children());
  case "img": return link(node.getAttribute("src"), [node.alt || "image"]);
  case "input": return node.checked ? "☑" : "☐";
  case "pre": return codeBlock(node.firstChild);
  case "ol": return element(tag, {start: node.start}, ...children());
  case "th":
  case "td": return element(tag, node.align ? {align: node.align} : {}, ...children());
  case "table": return element("div", {className: "scrolls"}, element(tag, {}, ...children()));
  default: return PLAIN_TAGS.has(tag) ? element(tag, {}, ...children()) : node.textContent;
  }
}

const sources = new WeakMap(); // the HTML that each block on the page was copied from

// Blocks that have not changed stay, so that a selection in them outlasts the rest of the answer.
function showBlocks(parent, blocks) {
  let shown = parent.firstChild;
  for (const innerHTML of blocks) {
    if (sources.get(shown) !== innerHTML) {
      const block = element("div", {}, ...[...element("template", {innerHTML}).content.children].map(safeCopy));
      sources.set(block, innerHTML);
      if (shown) shown.replaceWith(block);
      else parent.append(block);
      shown = block;
    }
    shown = shown.nextSibling;
  }
  while (parent.childNodes.length > blocks.length) parent.lastChild.remove();
}

function showMarkdown(parent, text) {
  try {
    showBlocks(parent, marked.lexer(text).map((token) => marked.parser([token])).filter(Boolean));
  } catch { // nested beyond the stack
    parent.replaceChildren(element("p", {className: "plain"}, text));
  }
}
