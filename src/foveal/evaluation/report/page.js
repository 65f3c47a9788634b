"use strict";

// Users' names only ever enter the page as text nodes and through setAttribute.
const data = JSON.parse(document.getElementById("data").textContent);
const { classes, objects, detections, photos, isDetector } = data;
const [CORRECT, FALSE, WRONG_CLASS, LOOSE, DUPLICATE, MISSED] = [0, 1, 2, 3, 4, 5];
const KINDS = [
  { name: "correct", colour: "var(--correct)" },
  { name: "false", colour: "var(--false)", means: "no object is labelled there" },
  { name: "wrong class", colour: "var(--wrong-class)", means: "the label gives another class" },
  { name: "loose", colour: "var(--loose)", means: "it overlaps its object by under half" },
  { name: "duplicate", colour: "var(--duplicate)", means: "a better box has its object" },
  isDetector
    ? { name: "missed", colour: "var(--missed)", means: "no box of its class or in its place" }
    : { name: "unsure", colour: "var(--missed)", means: "the answer is under the threshold" },
];
const ERRORS = isDetector ? [MISSED, FALSE, WRONG_CLASS, LOOSE, DUPLICATE] : [WRONG_CLASS, MISSED];
const SIZES = ["small, under 32x32", "medium", "large, over 96x96"];
const PALETTE = ["#3b82f6", "#f97316", "#10b981", "#e5484d", "#a855f7", "#b0793c", "#ec4899", "#14b8c4", "#a3a30f", "#7c8494"];
const [MAX_CURVES, MAX_CONFUSION, PAGE, MAX_TAGS] = [10, 16, 12, 5];

const state = { thresholds: classes.map((each) => each.conf), label: null, kind: null, pair: null, photos: PAGE, suspects: PAGE };
const byId = (id) => document.getElementById(id);
const range = (count) => [...Array(count).keys()];
const sum = (values) => values.reduce((total, value) => total + value, 0);
const ratio = (part, whole) => (whole ? part / whole : null);
const percent = (value) => (value === null ? "–" : `${(100 * value).toFixed(1)}%`);
const isChosen = (label) => state.label === null || state.label === label;

function element(tag, attributes = {}, ...children) {
  const isSvg = ["svg", "line", "polyline", "circle", "text", "title"].includes(tag);
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat());
  return node;
}

const dot = (colour) => element("span", { class: "dot", style: `--colour:${colour}` });
const bar = (share, colour) => element("span", { class: "bar", style: `--share:${100 * (share ?? 0)}%;--colour:${colour}` });
const rate = (value) => [percent(value), bar(value, value < 0.5 ? "var(--false)" : "var(--accent)")];
const header = (...names) => element("tr", {}, names.map((name) => element("th", { title: name }, name)));
const cells = (...contents) => contents.map((content) => element("td", {}, content));

function groupBy(column, count) {
  const groups = range(count).map(() => []);
  column.forEach((value, row) => groups[value].push(row));
  return groups;
}

const objectCounts = groupBy(objects.label, classes.length).map((rows) => rows.length);
const detectionsOfClass = groupBy(detections.label, classes.length);
const [objectsOfImage, detectionsOfImage] = [objects, detections].map((table) => groupBy(table.image, data.images));
const listed = range(classes.length)
  .filter((label) => objectCounts[label] || detectionsOfClass[label].length)
  .sort((first, second) => objectCounts[second] - objectCounts[first]);
const colourOf = (label) => PALETTE[listed.indexOf(label) % PALETTE.length];
const passes = (row) => detections.score[row] > state.thresholds[detections.label[row]];

// Counting

/** What became of each object, and the counts of each class and size, at the present thresholds. */
function tally() {
  const counts = (count) => range(count).map(() => ({ objects: 0, kinds: KINDS.map(() => 0) }));
  const [byClass, bySize] = [counts(classes.length), counts(SIZES.length)];
  const answers = new Int32Array(objects.label.length).fill(-1);
  const rank = (row) => (row < 0 ? 9 : detections.kind[row]);
  detections.kind.forEach((kind, row) => {
    if (!passes(row)) return;
    const [label, object] = [detections.label[row], detections.object[row]];
    byClass[label].kinds[kind] += 1;
    if (isChosen(label)) bySize[kind === CORRECT ? objects.size[object] : detections.size[row]].kinds[kind] += 1;
    if (object >= 0 && kind !== DUPLICATE && kind < rank(answers[object])) answers[object] = row;
  });
  objects.label.forEach((label, row) => {
    for (const counted of isChosen(label) ? [byClass[label], bySize[objects.size[row]]] : [byClass[label]]) {
      counted.objects += 1;
      counted.kinds[MISSED] += answers[row] < 0;
    }
  });
  return { byClass, bySize, answers };
}

function total(counts) {
  const kinds = KINDS.map((_, kind) => sum(counts.map((each) => each.kinds[kind])));
  return { objects: sum(counts.map((each) => each.objects)), kinds };
}
const answered = ({ kinds }) => sum(kinds) - kinds[MISSED];
const precision = (counts) => ratio(counts.kinds[CORRECT], answered(counts));
const recall = (counts) => ratio(counts.kinds[CORRECT], counts.objects);

/** Precision and recall at up to 300 thresholds, for one class or for all. */
const curves = new Map();
function curveOf(label) {
  if (curves.has(label)) return curves.get(label);
  const rows = label === null ? range(detections.score.length) : detectionsOfClass[label];
  const [count, points] = [label === null ? objects.label.length : objectCounts[label], []];
  let hits = 0;
  rows.forEach((row, index) => {
    hits += detections.kind[row] === CORRECT;
    const point = { score: detections.score[row], precision: hits / (index + 1), recall: hits / (count || 1) };
    const last = points.at(-1);
    const hasMoved = !last || Object.keys(point).some((key) => Math.abs(point[key] - last[key]) > 0.005);
    if (hasMoved || index === rows.length - 1) points.push(point);
  });
  return curves.set(label, points).get(label);
}

// Tables and charts

function showSummary({ byClass }) {
  const counts = total(byClass.filter((_, label) => isChosen(label)));
  const whole = isDetector ? { AP50: data.metrics.ap50, AP: data.metrics.ap } : { "Top-1": data.metrics.top1 };
  const figures = [
    ["Precision", percent(precision(counts))],
    ["Recall", percent(recall(counts))],
    [isDetector ? "False alarms per photo" : "Wrong answers", ((answered(counts) - counts.kinds[CORRECT]) / (isDetector ? data.images : 1)).toFixed(isDetector ? 2 : 0)],
    ...Object.entries(whole).map(([name, value]) => [`${name}, all classes`, value?.toFixed(3) ?? "–"]),
  ];
  byId("figures").replaceChildren(...figures.map(([name, value]) => element("div", {}, element("b", {}, value), name)));
  const scored = listed.filter((label) => objectCounts[label]);
  const label = state.label ?? scored.reduce((worst, each) => (recall(byClass[each]) < recall(byClass[worst]) ? each : worst), scored[0]);
  if (label === undefined) return;
  const own = byClass[label];
  byId("verdict").replaceChildren(
    state.label === null ? "The weakest class is " : "For ",
    element("b", {}, classes[label].name),
    `: the model finds ${own.kinds[CORRECT]} of ${own.objects}, and ${answered(own) - own.kinds[CORRECT]} of its ${answered(own)} answers are wrong.`,
  );
}

const classRows = new Map();
function buildClassTable() {
  for (const label of listed) {
    const slider = element("input", {
      type: "range", min: data.floor, max: 1, step: "any", "aria-label": `Threshold of ${classes[label].name}`,
      oninput: () => update({ thresholds: state.thresholds.with(label, valueOf(slider)) }),
      onclick: (event) => event.stopPropagation(),
    });
    const [value, changing] = [element("span"), cells("", "", "", "")];
    const fixed = cells([dot(colourOf(label)), classes[label].name], objectCounts[label], [slider, value]);
    const onclick = () => update({ label: state.label === label ? null : label });
    const last = isDetector ? cells(classes[label].ap50?.toFixed(3) ?? "–") : [];
    classRows.set(label, { slider, value, changing, row: element("tr", { class: "clickable", onclick }, fixed, changing, last) });
  }
  const names = ["Class", isDetector ? "Objects" : "Photos", "Threshold", "Precision", "Recall", "Found", "Wrong"];
  byId("class-table").append(header(...names, ...(isDetector ? ["AP50"] : [])), ...[...classRows.values()].map(({ row }) => row));
}

function showClasses({ byClass }) {
  for (const [label, { slider, value, changing, row }] of classRows) {
    const counts = byClass[label];
    [slider.value, value.textContent] = [state.thresholds[label], state.thresholds[label].toFixed(2)];
    const contents = [rate(precision(counts)), rate(recall(counts)), [counts.kinds[CORRECT]], [answered(counts) - counts.kinds[CORRECT]]];
    changing.forEach((cell, column) => cell.replaceChildren(...contents[column]));
    row.classList.toggle("chosen", state.label === label);
  }
  const isUniform = new Set(listed.map((label) => state.thresholds[label])).size === 1;
  const shown = listed.filter(isChosen).map((label) => state.thresholds[label]);
  byId("threshold").value = sum(shown) / shown.length;
  byId("threshold-value").value = new Set(shown).size === 1 ? shown[0].toFixed(2) : "by class";
  const quote = (word) => (/^[\w.=]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const words = isUniform ? [state.thresholds[listed[0]]] : listed.map((label) => `${classes[label].name}=${state.thresholds[label]}`);
  byId("flags").textContent = words.map((word) => `--conf${/^-/.test(word) ? "=" : " "}${quote(String(word))}`).join(" ");
}

/** A chart from 0 to 1 both ways. Each line has a name, a colour, points, and perhaps a dot. */
function chart(xName, yName, lines, marker = null) {
  const [x, y] = [(value) => 44 + 440 * value, (value) => 270 - 260 * value];
  const parts = [0, 0.25, 0.5, 0.75, 1].flatMap((tick) => [
    element("line", { x1: x(0), x2: x(1), y1: y(tick), y2: y(tick) }),
    element("text", { x: x(0) - 6, y: y(tick) + 4, "text-anchor": "end" }, tick),
    element("text", { x: x(tick), y: y(0) + 15, "text-anchor": "middle" }, tick),
  ]);
  parts.push(element("text", { x: x(0.5), y: 302, "text-anchor": "middle" }, xName));
  parts.push(element("text", { transform: `translate(9 ${y(0.5)}) rotate(-90)`, "text-anchor": "middle" }, yName));
  if (marker !== null) parts.push(element("line", { class: "marker", x1: x(marker), x2: x(marker), y1: y(0), y2: y(1) }));
  for (const { name, colour, points, at } of lines) {
    const style = `--colour:${colour}`;
    parts.push(element("polyline", { style, points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" ") }, element("title", {}, name)));
    if (at) parts.push(element("circle", { style, cx: x(at[0]), cy: y(at[1]), r: 5 }, element("title", {}, name)));
  }
  const legend = lines.map(({ name, colour }) => element("span", {}, dot(colour), name));
  return [element("svg", { class: "chart", viewBox: "0 0 500 306", role: "img" }, parts), element("div", { class: "chips" }, legend)];
}

function showCurves({ byClass }) {
  const lines = listed.filter((label) => isChosen(label) && objectCounts[label]).slice(0, MAX_CURVES).map((label) => ({
    name: classes[label].name,
    colour: colourOf(label),
    points: curveOf(label).map((point) => [point.recall, point.precision]),
    at: answered(byClass[label]) ? [recall(byClass[label]), precision(byClass[label])] : null,
  }));
  byId("pr-curve").replaceChildren(...chart("recall", "precision", lines));
  const measures = {
    precision: (point) => point.precision,
    recall: (point) => point.recall,
    F1: (point) => (2 * point.precision * point.recall) / (point.precision + point.recall || 1),
  };
  const sweeps = Object.entries(measures).map(([name, measure], index) => ({
    name, colour: PALETTE[index], points: curveOf(state.label).map((point) => [point.score, measure(point)]),
  }));
  const marker = byId("threshold-value").value === "by class" ? null : Number(byId("threshold").value);
  byId("sweep-caption").textContent = `What the threshold trades, for ${state.label === null ? "all classes" : classes[state.label].name}`;
  byId("sweep").replaceChildren(...chart("threshold", "", sweeps, marker));
}

function showErrors({ byClass, bySize }) {
  const { kinds } = total(byClass.filter((_, label) => isChosen(label)));
  const most = Math.max(1, ...ERRORS.map((kind) => kinds[kind]));
  byId("kind-table").replaceChildren(...ERRORS.map((kind) => {
    const { name, colour, means } = KINDS[kind];
    const contents = cells([dot(colour), name], element("small", {}, means), [kinds[kind], bar(kinds[kind] / most, colour)]);
    return element("tr", { class: "clickable", onclick: () => showPhotosOf({ kind, pair: null }) }, contents);
  }));
  const rows = bySize.map((counts, size) =>
    element("tr", {}, cells(SIZES[size], counts.objects, percent(precision(counts)), rate(recall(counts)), counts.kinds[MISSED], counts.kinds[FALSE])));
  byId("size-table").replaceChildren(header("Size", "Objects", "Precision", "Recall", "Missed", "False"), ...rows);
}

/** Each object's label against its answer, and each answer that has no object. -1 stands for the background. */
function confusions(answers) {
  const counts = new Map();
  const add = (truth, answer) => counts.set(`${truth} ${answer}`, (counts.get(`${truth} ${answer}`) ?? 0) + 1);
  objects.label.forEach((label, row) => add(label, answerTo(row, answers)));
  detections.kind.forEach((_, row) => passes(row) && isSpare(row, answers) && add(-1, detections.label[row]));
  return counts;
}
const answerTo = (object, answers) => (answers[object] < 0 || detections.kind[answers[object]] === LOOSE ? -1 : detections.label[answers[object]]);
const isSpare = (row, answers) => detections.kind[row] === LOOSE || answers[detections.object[row]] !== row;

function showConfusion({ answers }) {
  const [counts, mistakes] = [confusions(answers), classes.map(() => 0)];
  for (const [key, count] of counts) {
    const pair = key.split(" ").map(Number);
    if (pair[0] !== pair[1] && pair.some(isChosen)) for (const label of pair) if (label >= 0) mistakes[label] += count;
  }
  const worst = new Set(listed.toSorted((first, second) => mistakes[second] - mistakes[first]).slice(0, MAX_CONFUSION));
  const labels = listed.filter((label) => worst.has(label));
  const nameOf = (label) => (label >= 0 ? classes[label].name : isDetector ? "background" : "unsure");
  const spare = sum(labels.map((label) => counts.get(`-1 ${label}`) ?? 0));
  const rows = [...labels, ...(isDetector ? [-1] : [])].map((truth) =>
    element("tr", {}, cells(nameOf(truth)), [...labels, -1].map((answer) => {
      const count = counts.get(`${truth} ${answer}`);
      if (!count) return element("td", { style: "background:var(--page)" });
      const strength = 12 + 68 * (count / (truth < 0 ? spare : objectCounts[truth]));
      const style = `background:color-mix(in srgb, ${KINDS[truth === answer ? CORRECT : FALSE].colour} ${strength}%, transparent)`;
      const onclick = () => showPhotosOf({ pair: [truth, answer], kind: null, label: null });
      return element("td", { class: "clickable", style, onclick, title: `${nameOf(truth)}, taken for ${nameOf(answer)}` }, count);
    })));
  byId("confusion").replaceChildren(header("", ...[...labels, -1].map(nameOf)), ...rows);
  const which = listed.length > MAX_CONFUSION ? ` These ${MAX_CONFUSION} classes have the most errors.` : "";
  byId("confusion-caption").textContent = `Rows are labels and columns are answers. Click a cell to see its photos.${which}`;
}

// Photos

/** What to draw on an image. A mark `matches` if the filters ask for it. */
function marksOf(image, answers) {
  const [truth, answer] = state.pair ?? [];
  const isWanted = (kind, ...labels) => kind !== CORRECT && (state.kind ?? kind) === kind && labels.some(isChosen);
  const truths = objectsOfImage[image].map((row) => {
    const [label, isMissed] = [objects.label[row], answers[row] < 0];
    const kind = isMissed ? MISSED : CORRECT;
    const matches = state.pair ? label === truth && answerTo(row, answers) === answer : isWanted(kind, label);
    return { kind, matches, weight: 1, isTruth: true, box: objects.box[row], colour: isMissed ? KINDS[MISSED].colour : "#fff", text: classes[label].name };
  });
  const found = detectionsOfImage[image].filter(passes).map((row) => {
    const [kind, label, score] = [detections.kind[row], detections.label[row], detections.score[row]];
    const matches = state.pair ? truth < 0 && label === answer && isSpare(row, answers) : isWanted(kind, label, objects.label[detections.object[row]]);
    return { kind, matches, weight: score, box: detections.box[row], colour: KINDS[kind].colour, text: `${classes[label].name} ${score.toFixed(2)}` };
  });
  return [...truths, ...found];
}

function card(image, marks, summary) {
  const { name, aspect, jpeg } = photos[image];
  const tagged = new Set(marks.filter((mark) => mark.matches).slice(0, MAX_TAGS));
  const boxes = marks.filter(() => isDetector).toSorted((first, second) => first.matches - second.matches).map((mark) => {
    const [x1, y1, x2, y2] = mark.box.map((value) => 100 * value);
    const flags = { truth: mark.isTruth, faint: !mark.matches, quiet: !tagged.has(mark), high: y1 < 6, right: x1 > 70 };
    const style = `left:${x1}%;top:${y1}%;width:${x2 - x1}%;height:${y2 - y1}%;--colour:${mark.colour}`;
    const tag = mark.matches || !mark.isTruth ? element("span", {}, mark.text) : [];
    return element("div", { class: ["box", ...Object.keys(flags).filter((flag) => flags[flag])].join(" "), style, title: mark.text }, tag);
  });
  const picture = element("img", { src: `data:image/jpeg;base64,${jpeg}`, alt: name });
  const stage = element("div", { class: "stage" }, element("div", { class: "photo", style: `--aspect:${aspect}` }, picture, boxes));
  const caption = element("figcaption", {}, element("span", { title: summary }, element("b", {}, summary)), element("span", { title: name }, name));
  const figure = element("figure", { tabindex: 0, onclick: () => zoom(figure), onkeydown: (event) => event.key === "Enter" && zoom(figure) }, stage, caption);
  return figure;
}

function zoom(figure) {
  byId("zoom").replaceChildren(figure.cloneNode(true));
  setTimeout(() => byId("zoom").showModal());
}

function describe(marks) {
  if (!isDetector) return `${marks[0].text}, taken for ${marks[1]?.text ?? "nothing"}`;
  const counts = KINDS.map((_, kind) => marks.filter((mark) => mark.kind === kind && (kind !== CORRECT || !mark.isTruth)).length);
  return [...ERRORS, CORRECT].filter((kind) => counts[kind]).map((kind) => `${counts[kind]} ${KINDS[kind].name}`).join(", ");
}

function showGallery({ answers }) {
  const chip = (kind) => element(
    "button",
    { type: "button", class: state.kind === kind && !state.pair ? "chosen" : "", onclick: () => update({ kind, pair: null }) },
    kind === null ? "all errors" : [dot(KINDS[kind].colour), KINDS[kind].name],
  );
  byId("kinds").replaceChildren(...[null, ...ERRORS].map(chip));
  const ranked = Object.keys(photos)
    .map((image) => ({ image, marks: marksOf(image, answers) }))
    .map((each) => ({ ...each, weight: sum(each.marks.map((mark) => mark.matches * mark.weight)) }))
    .filter(({ weight }) => weight)
    .sort((first, second) => second.weight - first.weight);
  byId("gallery").replaceChildren(...ranked.slice(0, state.photos).map(({ image, marks }) => card(image, marks, describe(marks))));
  byId("more").hidden = ranked.length <= state.photos;
  const held = Object.keys(photos).length;
  const among = held < data.images ? `the ${held} that this page holds` : data.images;
  const key = isDetector ? " Labels are dashed, and correct detections green. Click a photo to enlarge it." : "";
  byId("gallery-note").textContent = `${ranked.length} of ${among} photos ${state.pair ? "are in that cell of the matrix" : "match"}.${key}`;
}

function showSuspects() {
  const names = (suspect) => [suspect.label, suspect.predicted];
  const chosen = data.suspects.filter((suspect) => state.label === null || names(suspect).includes(classes[state.label].name));
  byId("suspect-gallery").replaceChildren(...chosen.slice(0, state.suspects).map(({ image, kind, box, label, predicted }) => {
    const text = { missing: `Unlabelled ${predicted}?`, "wrong class": `${predicted}, not ${label}?`, spurious: `No ${label} here?` }[kind];
    const labels = objectsOfImage[image].map((row) => ({ isTruth: true, matches: false, box: objects.box[row], colour: "#fff", text: classes[objects.label[row]].name }));
    return card(image, [...labels, { matches: true, box, colour: KINDS[MISSED].colour, text }], text);
  }));
  byId("more-suspects").hidden = chosen.length <= state.suspects;
}

// Controls

function update(changes) {
  Object.assign(state, { photos: PAGE }, changes);
  byId("class").value = state.label ?? "";
  const counts = tally();
  for (const show of [showSummary, showClasses, showCurves, showErrors, showConfusion, showGallery, showSuspects]) show(counts);
}

function showPhotosOf(changes) {
  update(changes);
  byId("photos").scrollIntoView();
}

const valueOf = (slider) => Math.max(data.floor, Math.round(100 * slider.value) / 100);

function start() {
  const notes = [`${data.images} photos of the ${data.split} split.`];
  if (data.images < 100) notes.push(`With so few, the true ${isDetector ? "AP50" : "top-1"} may lie anywhere from ${data.interval.join(" to ")}.`);
  if (data.unmatched.length) notes.push(`The model does not know ${data.unmatched.join(", ")}.`);
  byId("subtitle").textContent = notes.join(" ");
  byId("by-size").hidden = byId("flags-line").hidden = !isDetector;
  byId("threshold").min = data.floor;
  byId("threshold").oninput = ({ target }) => update({ thresholds: state.thresholds.map((old, label) => (isChosen(label) ? valueOf(target) : old)) });
  byId("reset").onclick = () => update({ thresholds: classes.map((each) => each.conf) });
  byId("class").append(element("option", { value: "" }, "all"), ...listed.map((label) => element("option", { value: label }, classes[label].name)));
  byId("class").onchange = ({ target }) => update({ label: target.value === "" ? null : Number(target.value), pair: null });
  byId("more").onclick = () => update({ photos: state.photos + 2 * PAGE });
  byId("more-suspects").onclick = () => update({ photos: state.photos, suspects: state.suspects + 2 * PAGE });
  byId("zoom").onclick = () => byId("zoom").close();
  buildClassTable();
  update({});
}

start();
