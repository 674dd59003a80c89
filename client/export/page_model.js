// The calls in memory, and questions about them. A thread has a lane for each depth; the calls of a
// lane do not overlap, so any position is found by binary search.
"use strict";

const about = JSON.parse(document.getElementById("about").textContent);
const [THREAD, ENTER, LEAVE, GAP] = [0, 1, 2, 3];
const flagBit = name => 1 << about.flags.indexOf(name);

async function unpack() {
  const element = document.getElementById("calls");
  const text = atob(element.textContent);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  element.remove();
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

function forEachRecord(bytes, take) {
  let at = 0;
  const next = () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = bytes[at++];
      value += (byte & 127) * scale;
      if (!(byte & 128)) return value;
    }
  };
  while (at < bytes.length) take(next(), next(), next(), next());
}

// A thread's calls are columns, ordered by lane and then by time. Lane d is the rows from
// lanes[d] up to lanes[d + 1].
function allocateThreads(bytes) {
  const sizes = [];
  let counts, depth;
  forEachRecord(bytes, kind => {
    if (kind === THREAD) sizes.push(counts = []), depth = 0;
    else if (kind === ENTER) counts[depth] = (counts[depth++] || 0) + 1;
    else if (kind === LEAVE) depth--;
  });
  return sizes.map((perLane, index) => {
    const lanes = [0];
    for (const count of perLane) lanes.push(lanes[lanes.length - 1] + count);
    const rows = lanes[perLane.length];
    return {
      title: about.threads[index], lanes, depth: perLane.length, gaps: [], collapsed: index >= 8,
      start: new Float64Array(rows), end: new Float64Array(rows), instructions: new Float64Array(rows),
      offCpu: new Float64Array(rows), name: new Uint32Array(rows), flags: new Uint16Array(rows),
      parent: new Int32Array(rows),
    };
  });
}

async function loadModel() {
  const bytes = await unpack();
  const model = { threads: allocateThreads(bytes), end: about.trigger || 1, calls: 0 };
  let index = 0, thread, free, position, stack;
  forEachRecord(bytes, (kind, step, first, second) => {
    if (kind === THREAD) {
      thread = model.threads[index++];
      [free, position, stack] = [thread.lanes.slice(), 0, []];
      return;
    }
    position += step;
    if (kind === ENTER) {
      const row = free[stack.length]++;
      thread.start[row] = position;
      thread.name[row] = first;
      thread.flags[row] = second;
      thread.parent[row] = stack.length ? stack[stack.length - 1] : -1;
      stack.push(row);
      model.calls++;
    } else if (kind === LEAVE) {
      const row = stack.pop();
      thread.end[row] = position;
      thread.instructions[row] = first;
      thread.offCpu[row] = second;
    } else if (kind === GAP) {
      thread.gaps.push({ start: position, end: position + first, text: about.texts[second] });
    }
    if (position > model.end) model.end = position;
  });
  return model;
}

// The first of the rows from low up to high whose value in the column is at least the one given.
function lowerBound(column, low, high, value) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (column[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

// For each thread the rows whose name matches; and the slowest of them, slowest first.
function search(model, query) {
  const wanted = query.toLowerCase();
  const exact = about.texts.includes(query);
  const names = Uint8Array.from(about.texts, text => exact ? text === query : text.toLowerCase().includes(wanted));
  const found = { names, count: 0, slowest: [], rows: new Map() };
  const kept = 200;
  const prune = () => found.slowest.sort((a, b) => b.length - a.length).splice(kept);
  let floor = -1;
  for (const thread of model.threads) {
    const rows = [];
    for (let row = 0; row < thread.name.length; row++) {
      if (!names[thread.name[row]]) continue;
      const length = thread.end[row] - thread.start[row];
      rows.push(row);
      if (length > floor && found.slowest.push({ thread, row, length }) > 2 * kept) floor = prune()[0].length;
    }
    found.rows.set(thread, rows);
    found.count += rows.length;
  }
  prune();
  return found;
}

// Calls within a range, merged by their path of names.
function buildFlame(threads, from, until) {
  const newNode = (name, parent, flags) => ({ name, parent, flags, size: 0, calls: 0, children: null });
  const root = newNode(-1, null, 0);
  let depth = 0;
  for (const thread of threads) {
    let above = [], aboveFirst = 0;
    for (let lane = 0; lane < thread.depth && (lane === 0 || above.length); lane++) {
      const first = lowerBound(thread.end, thread.lanes[lane], thread.lanes[lane + 1], from);
      const last = lowerBound(thread.start, first, thread.lanes[lane + 1], until);
      const nodes = new Array(last - first);
      for (let row = first; row < last; row++) {
        const parent = lane ? above[thread.parent[row] - aboveFirst] : root;
        const name = thread.name[row];
        parent.children ??= new Map();
        let node = parent.children.get(name);
        if (!node) parent.children.set(name, node = newNode(name, parent, thread.flags[row]));
        const size = Math.min(thread.end[row], until) - Math.max(thread.start[row], from);
        node.size += size;
        node.calls++;
        if (!lane) root.size += size;
        nodes[row - first] = node;
      }
      [above, aboveFirst] = [nodes, first];
      if (nodes.length) depth = Math.max(depth, lane + 1);
    }
  }
  return { root, depth };
}
