// The page's pieces. Whatever comes from the user or the collection is set as text, never as markup.

export function make(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) element.setAttribute(name, value);
    else element[name] = value;
  }
  element.append(...children.filter((child) => child || child === 0));
  return element;
}

export const button = (text, onclick, properties = {}) => make("button", { type: "button", onclick, ...properties }, text);
export const itemPath = (id) => `v1/items/${encodeURIComponent(id)}`;

const TITLES = { text: "Words", class: "Class", timm: "Image", network: "Network", sentence: "Meaning", clip: "Image and text" };
const COLOURS = ["#2573c9", "#8a63d2", "#d6568f", "#7a9a1e", "#b5722e", "#4aa3c7", "#7d8896"];

// Each feature's title and colour. Two of one family keep their full names.
export function featureStyles(names) {
  const family = (name) => name.split("/")[0];
  let next = 0;
  return new Map(names.map((name) => [name, {
    title: (names.filter((other) => family(other) === family(name)).length === 1 && TITLES[family(name)]) || name,
    colour: { text: "#e09a1b", class: "#14a08a" }[name] ?? COLOURS[next++ % COLOURS.length],
  }]));
}

function filled(share, colour) {
  const part = make("i");
  part.style.width = `${100 * Math.max(share, 0)}%`;
  if (colour) part.style.background = colour;
  return part;
}

export function swatch({ title, colour }) {
  const dot = make("i", { className: "dot" });
  dot.style.background = colour;
  return make("span", {}, dot, title);
}

// `scale` is what fills the bar: the best hit's shares.
function shareBar(hit, styles, scale) {
  const shares = Object.entries(hit.contributions);
  const label = shares.map(([name, share]) => `${styles.get(name).title} ${share.toFixed(2)}`).join(", ");
  return make("div", { className: "bar", role: "img", title: label, "aria-label": label },
    ...shares.map(([name, share]) => filled(share / scale, styles.get(name).colour)));
}

function verdict({ label, labels, grade }) {
  if (labels) return labels.length ? `Shows ${labels.join(", ")}` : "No finding";
  return `Looks like ${label}${grade === undefined ? "" : ` (expected grade ${grade.toFixed(1)})`}`;
}

// Of a volume: the frames that show each finding.
function findings(answer) {
  return Object.entries(answer.findings ?? {}).map(([name, frames]) => {
    const numbers = frames.slice(0, 12).map((frame) => frame.replace(/^.*#frame=/s, ""));
    return make("p", { className: "quiet" }, `${name} in frames ${numbers.join(", ")}${frames.length > 12 ? "…" : ""}`);
  });
}

export function prediction(answer) {
  const ranked = Object.entries(answer.probabilities).sort((a, b) => b[1] - a[1])
    .filter(([name], place) => place < 4 || answer.labels?.includes(name));
  if (answer.unfamiliar) {
    return [make("h2", { className: "warning" }, "Unfamiliar"),
      make("p", { className: "quiet" }, "This is unlike what the model was trained on, so it gets no class.")];
  }
  return [make("h2", {}, verdict(answer)), ...findings(answer), ...ranked.map(([name, probability]) =>
    make("div", { className: "probability" }, make("span", { title: name }, name), make("div", { className: "bar" }, filled(probability)),
      make("span", {}, `${Math.round(100 * probability)}%`)))];
}

export function thumbnail(id) {
  const image = make("img", { src: `${itemPath(id)}/thumbnail`, alt: "", loading: "lazy" });
  image.onerror = () => image.replaceWith(make("span", { className: "quiet" }, "No image"));
  return make("div", { className: "frame" }, image);
}

function tag(hit) {
  if (hit.label) return make("span", { className: "tag" }, hit.label);
  return hit.predicted && make("span", { className: "tag guessed", title: "Predicted by the model" }, `${hit.predicted}?`);
}

export function hitCard(hit, styles, scale, liked, act) {
  const key = (action) => ({ "data-key": `${action} ${hit.id}` });
  return make("li", { className: "hit" },
    make("button", { type: "button", className: "open", onclick: () => act.open(hit), ...key("open") },
      thumbnail(hit.id), tag(hit), make("span", { className: "caption" }, hit.caption || hit.title || hit.id)),
    shareBar(hit, styles, scale),
    make("div", { className: "actions" },
      button("More like this", () => act.similar(hit.id), key("similar")),
      button("", () => act.like(hit.id), { className: "thumb", title: "Like", "aria-label": "Like", "aria-pressed": liked, ...key("like") }),
      button("", () => act.dislike(hit.id), { className: "thumb down", title: "Dislike", "aria-label": "Dislike", ...key("dislike") })));
}

export function details(hit, record, styles, act) {
  const rows = (pairs) => make("dl", {}, ...pairs.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]));
  const columns = Object.entries({ ...record, predicted: hit.predicted })
    .filter(([name, value]) => value && !["id", "title", "caption"].includes(name));
  const shares = Object.entries(hit.contributions).map(([name, share]) => [swatch(styles.get(name)), share.toFixed(3)]);
  return [
    make("div", {}, thumbnail(hit.id), button("More like this", () => act.similar(hit.id), { className: "primary" })),
    make("div", {}, hit.title && make("h3", {}, hit.title), hit.caption && make("p", {}, hit.caption), rows(columns),
      make("h3", {}, `Score ${hit.score.toFixed(3)}`), rows(shares)),
  ];
}

export function exampleCard(example, remove) {
  const { file, view, answer } = example;
  const image = view && make("img", { alt: file.name });
  const show = (heat) => {
    example.heat = heat;
    image.src = `data:image/jpeg;base64,${heat && view.heat_map ? view.heat_map : view.image}`;
  };
  if (view) show(example.heat ?? true);
  const toggle = make("input", { type: "checkbox", checked: example.heat, onchange: () => show(toggle.checked) });
  return make("div", { className: "panel example" },
    make("div", { className: "frame" }, image || make("span", { className: "quiet" }, example.failed ? "Cannot be read" : "Reading…")),
    make("div", { className: "name" }, make("span", { title: file.name }, file.name),
      button("×", remove, { "aria-label": `Remove ${file.name}` })),
    view?.heat_map && make("label", { className: "check" }, toggle, "Where the network looked"),
    ...(answer ? prediction(answer) : []));
}
