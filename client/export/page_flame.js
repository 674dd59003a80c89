// The flame graph: of the fitted call if there is one, else of the range. Its tracks have one source.
const flamePane = byId("flame");
// `runs` are the rows that it counts. For each path, `sizes` has their length and `calls` their number.
let flame = null;

function runsInRange(taken) {
  return taken.flatMap(track => Array.from({ length: lanesWithin(track, state.from, state.until) }, (_, lane) => {
    const [first, last] = rowsWithin(track, lane, state.from, state.until);
    return { track, first, last };
  }));
}

// By descent and not by time, which a call shares with its neighbours at each end.
function runsOfCall({ track, row }) {
  const runs = [];
  for (let first = row, last = row + 1; first < last; [first, last] = calleesOf(track, first, last)) runs.push({ track, first, last });
  return runs;
}

function buildFlame(runs, root, from, until) {
  const sizes = new Float64Array(model.paths.length), calls = new Uint32Array(model.paths.length);
  let depth = 0;
  for (const { track: { start, end, path, flags }, first, last } of runs) {
    for (let row = first; row < last; row++) {
      sizes[path[row]] += Math.min(end[row], until) - Math.max(start[row], from);
      if (!(flags[row] & FROM_STACK)) calls[path[row]]++;
    }
    depth = Math.max(depth, model.paths[path[first]].depth);
  }
  if (!root.parent) for (const path of root.children?.values() ?? []) sizes[0] += sizes[path.id];
  return { runs, root, focus: root, sizes, calls, depth, boxes: [], noun: NOUNS[runs[0]?.track.source] };
}

function drawFlame() {
  const pen = beginDrawing(flamePane), { sizes, focus } = flame;
  flame.boxes = [];
  if (!flame.runs.length) return write(pen, FAINT, "Nothing of this is recorded in the range.", 8, ROW);
  const draw = (path, x, size) => {
    const y = 2 + path.depth * ROW - flamePane.scrollTop;
    if (y > -ROW && y < pen.height) {
      const color = path.parent ? colorOf(path.name, path.flags, state.marks?.holdsPath(path)) : "#dfe3e9";
      flame.boxes.push({ path, x, y, size });
      drawBox(pen, x, y, size, path.depth < flame.root.depth ? "#dfe3e9" : color, about.texts[path.name] ?? "all");
    }
    return y < pen.height;
  };
  for (let path = focus.parent; path; path = path.parent) draw(path, 0, pen.width);
  for (const pending = [[focus, 0, pen.width]]; pending.length;) {
    let [path, x, size] = pending.pop();
    if (!draw(path, x, size) || !path.children) continue;
    for (const child of [...path.children.values()].sort((a, b) => sizes[b.id] - sizes[a.id])) {
      const part = size * sizes[child.id] / sizes[path.id];
      if (!(part >= 0.5)) break;
      pending.push([child, x, part]);
      x += part;
    }
  }
}

// The last of the frames at the top that hold nearly everything, and so say little.
function endOfTrunk() {
  const { sizes, root } = flame, isTrunk = path => sizes[path.id] > 0.9 * sizes[root.id];
  let end = root;
  for (let path = root; path; path = [...path.children?.values() ?? []].find(isTrunk)) end = path;
  return end;
}

function rebuildFlame() {
  const chosen = byId("flame-thread").value, call = state.fitted;
  const taken = tracks[chosen] ? [tracks[chosen]] : tracks.filter(({ source }) => source === (chosen || about.source));
  flame = call ? buildFlame(runsOfCall(call), model.paths[call.track.path[call.row]], -Infinity, Infinity)
    : buildFlame(runsInRange(taken), model.paths[0], state.from, state.until);
  flame.scope = call ? `this ${nounOf(call.track, call.track.flags[call.row])} of ${nameOf(call)}` : "the range";
  byId("flame-scope").textContent = `of ${flame.scope}; click a frame to mark it above`;
  setPaneHeight(flamePane, (flame.depth + 1) * ROW + 4);
  flamePane.scrollTop = ((call ? flame.root : endOfTrunk()).depth - 1) * ROW;
}

// A frame that was chosen stays so, until the graph is of something else.
function updateFlame() {
  const key = [state.from, state.until, serialOf(state.fitted), byId("flame-thread").value, byId("kernel").checked].join();
  if (flame?.key !== key) rebuildFlame(), flame.key = key;
  drawFlame();
}

function hitFlame(across, down) {
  return flame.boxes.find(({ x, y, size }) => across >= x && across < x + size && down >= y && down < y + ROW)?.path;
}

function frameText(path) {
  const { sizes, calls, root } = flame;
  if (!path?.parent) return "";
  if (path.depth < root.depth) return `${about.texts[path.name]}: a caller of ${flame.scope}`;
  return `${about.texts[path.name]}: ${lengthText(sizes[path.id])}`
    + (calls[path.id] ? ` in ${counted(calls[path.id], flame.noun)}` : "")
    + (sizes[root.id] ? `, ${(100 * sizes[path.id] / sizes[root.id]).toFixed(1)}% of ${root.parent ? flame.scope : "the graph"}` : "");
}

