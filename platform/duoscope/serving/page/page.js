// The page's state, and its requests. All of the state but the images is in the address, so it can be shared.
// It is after the #, which browsers send to no server and so to no log.

import * as parts from "./parts.js";

const { make, button } = parts;
const PAGE_SIZE = 24;
const $ = (id) => document.getElementById(id);

let model, state, examples = [], hits = [], styles, scale, pending;

async function ask(path, options) {
  let response;
  try {
    // An address that was opened with a password in it cannot be the base of a request.
    response = await fetch(new URL(path, location.origin + location.pathname), options);
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
  }
  const answer = await response.json().catch(() => null);
  if (!response.ok || !answer) throw new Error(answer?.error?.message ?? `The server answered ${response.status}.`);
  return answer;
}

function post(path, fields, signal) {
  const body = new FormData();
  for (const [name, values] of Object.entries(fields)) for (const value of [values].flat()) body.append(name, value);
  return ask(path, { method: "POST", body, signal });
}

function fail(error, retry) {
  if (error.name === "AbortError") return;
  $("error").hidden = false;
  $("error").firstChild.textContent = error.message;
  $("error").lastChild.onclick = retry;
}

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1) || location.search);
  state = { q: given.get("q") ?? "", item: given.get("item") ?? "" };
  for (const name of ["where", "collapse", "liked", "disliked"]) state[name] = given.getAll(name);
  $("text").value = state.q;
}

function change(changes) {
  Object.assign(state, changes);
  const pairs = Object.entries(state).flatMap(([name, values]) => [values].flat().filter(Boolean).map((value) => [name, value]));
  const address = location.href.split(/[?#]/)[0] + (pairs.length ? `#${new URLSearchParams(pairs)}` : "");
  if (address !== location.href) history.pushState(null, "", address);
  $("text").value = state.q;
  return refresh();
}

const without = (list, value) => list.filter((other) => other !== value);
const act = {
  like: (id) => change({ liked: state.liked.includes(id) ? without(state.liked, id) : [...state.liked, id] }),
  dislike: (id) => change({ liked: without(state.liked, id), disliked: [...state.disliked, id] }),
  similar(id) {
    $("detail").close();
    examples = [];
    scrollTo(0, 0);
    change({ q: "", item: id, liked: [], disliked: [] });
  },
  async open(hit) {
    const show = (record) => $("detail-body").replaceChildren(...parts.details(hit, record, styles, act));
    $("detail-title").textContent = hit.id;
    show({});
    $("detail").showModal();
    const record = await ask(parts.itemPath(hit.id)).catch(() => ({}));
    if ($("detail-title").textContent === hit.id) show(record);
  },
};

function addImages(files) {
  if (!model || !files.length) return;
  for (const file of files) {
    const example = { file };
    examples.push(example);
    post("v1/explain", { image: file })
      .then((view) => (example.view = view), () => (example.failed = true))
      .then(drawQuery);
  }
  change({ q: $("text").value.trim(), item: "" });
}

function drawQuery() {
  const remove = (example) => () => {
    examples = without(examples, example);
    $("pick").focus();
    refresh();
  };
  const item = state.item && make("div", { className: "panel example" }, parts.thumbnail(state.item),
    make("div", { className: "name" }, make("span", {}, state.item), button("×", () => change({ item: "" }), { "aria-label": "Remove the example" })));
  $("examples").replaceChildren(...examples.map((example) => parts.exampleCard(example, remove(example))), item);

  const chip = (list, sign) => (id) => button(`${sign} ${id} ×`, () => change({ [list]: without(state[list], id) }),
    { className: `chip ${list}`, "aria-label": `Forget that ${id} was ${list}` });
  const offered = Object.entries(model.filters ?? {}).flatMap(([column, values]) => values.map((value) => `${column}=${value}`));
  $("feedback").replaceChildren(...state.liked.map(chip("liked", "Liked")), ...state.disliked.map(chip("disliked", "Disliked")),
    ...state.where.filter((condition) => !offered.includes(condition)).map(chip("where", "")));
  for (const box of $("refine").querySelectorAll("input")) box.checked = state[box.name].includes(box.value);
}

function drawModel() {
  const searches = model.kind === "pipeline";
  $("version").textContent = model.model + (searches ? ` · ${model.items.toLocaleString("en")} items` : "");
  $("text").hidden = $("submit").hidden = !model.searches?.includes("text");
  $("refine").hidden = !searches;
  $("refine").open = matchMedia("(min-width: 760px)").matches;
  document.body.classList.toggle("classifier", !searches);
  $("invitation").textContent = !searches ? `to classify them as ${model.classes.slice(0, 8).join(", ")}${model.classes.length > 8 ? "…" : ""}`
    : `to find the ones like them${$("text").hidden ? "" : ", type some words above, or do both"}`;
  const browsable = $("text").hidden ? [] : model.classes.slice(0, 12);
  $("browse").replaceChildren(...browsable.map((name) => button(name, () => change({ q: name }), { className: "chip" })));
  $("filters").replaceChildren(...Object.entries(model.filters ?? {}).map(([column, values]) =>
    make("fieldset", {}, make("legend", {}, column), make("div", { className: "chips" }, ...values.map((value) =>
      make("label", { className: "chip" }, make("input", { type: "checkbox", name: "where", value: `${column}=${value}` }), value))))));
}

async function search(signal, offset) {
  const { q: text, ...options } = state;
  const image = examples.map((example) => example.file);
  const answer = await post("v1/search", { ...options, text, image, k: PAGE_SIZE, offset }, signal);
  if (answer.model !== model.model) {  // another version has been promoted
    model = await ask("v1/model", { signal });
    drawModel();
    drawQuery();
    if (offset) return search(signal, 0);
  }
  hits = [...hits.slice(0, offset), ...answer.hits];
  styles = parts.featureStyles(Object.keys(answer.weights));
  scale = Math.max(...hits.map((hit) => Object.values(hit.contributions).reduce((sum, share) => sum + Math.max(share, 0), 0)), 1e-9);
  const focused = document.activeElement.dataset.key, place = [...$("hits").children].indexOf(document.activeElement.closest(".hit"));
  const cards = hits.map((hit) => parts.hitCard(hit, styles, scale, state.liked.includes(hit.id), act));
  $("hits").replaceChildren(...cards);
  const again = [...$("hits").querySelectorAll("button")].find((one) => one.dataset.key === focused);
  (again ?? cards[offset || place]?.firstChild)?.focus({ preventScroll: true });

  const favoured = Object.entries(answer.classes ?? {}).filter(([, weight]) => weight >= 0.25).map(([name]) => name);
  $("status").textContent = !hits.length ? `Nothing matches. Try other words${state.where.length ? ", or fewer filters" : ""}.`
    : `${answer.more ? "The best " : ""}${hits.length} ${hits.length > 1 ? "matches" : "match"}${favoured.length ? `, favouring ${favoured.join(" and ")}` : ""}`;
  $("legend").replaceChildren(...(hits.length ? [...styles.values()].map(parts.swatch) : []));
  $("more").hidden = !answer.more;
  // The class of a few words alone says little, and would be taken for a finding.
  $("prediction").hidden = !answer.query || !(image.length || state.item);
  if (answer.query) $("prediction").replaceChildren(...parts.prediction(answer.query));
}

async function classify(signal) {
  const waiting = examples.filter((example) => !example.answer);
  const outcomes = await Promise.allSettled(waiting.map(async (example) => {
    example.answer = (await post("v1/classify", { image: example.file }, signal)).at(-1);  // a volume's comes last
    drawQuery();
  }));
  const failed = outcomes.find((outcome) => outcome.reason);
  if (failed) throw failed.reason;
}

async function refresh(offset = 0) {
  pending?.abort();
  const mine = (pending = new AbortController()), main = document.querySelector("main");
  const asked = examples.length || (model.kind === "pipeline" && (state.q || state.item || state.liked.length));
  $("error").hidden = true;
  $("welcome").hidden = asked;
  $("work").hidden = !asked;
  document.title = state.q ? `${state.q} · Duoscope` : "Duoscope";
  drawQuery();
  if (!asked) return $("hits").replaceChildren();
  main.ariaBusy = true;
  $("status").textContent = "Searching…";
  try {
    await (model.kind === "pipeline" ? search(mine.signal, offset) : classify(mine.signal));
  } catch (error) {
    if (pending !== mine) return;
    fail(error, () => refresh(offset));
    $("status").textContent = "";
    if (!offset) {  // the last query's answer must not pass for this one's
      for (const id of ["hits", "legend"]) $(id).replaceChildren();
      $("more").hidden = $("prediction").hidden = true;
    }
  }
  if (pending === mine) main.ariaBusy = false;
}

async function start() {
  try {
    model = await ask("v1/model");
  } catch (error) {
    return fail(error, start);
  }
  drawModel();
  readAddress();
  refresh();
}

$("query").onsubmit = (event) => {
  event.preventDefault();
  const q = $("text").value.trim();
  if (model) change(q === state.q ? {} : { q, item: "", liked: [], disliked: [] });
};
$("pick").onclick = $("drop").onclick = () => $("files").click();
$("files").onchange = () => {
  addImages([...$("files").files]);
  $("files").value = "";
};
$("refine").onchange = ({ target: { name, value, checked } }) => change({ [name]: checked ? [...state[name], value] : without(state[name], value) });
$("more").onclick = () => refresh(hits.length);
$("detail").onclick = (event) => event.target === $("detail") && $("detail").close();
addEventListener("paste", (event) => addImages([...event.clipboardData.files]));
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  addImages([...event.dataTransfer.files]);
});
addEventListener("popstate", () => {
  readAddress();
  if (model) refresh();
});
start();
