// What the timeline and the flame graph share: what is chosen, colours and boxes.
const ROW = 17;
const [INK, FAINT, VIOLET, RED, MARKED] = ["#1c2430", "#586577", "#6a1fd0", "#d62828", "#f06fd0"];
const byId = id => document.getElementById(id);
const state = {
  from: 0, until: 1, // the range of the timeline
  marks: null,
  selected: null, // a call, or else
  gap: null,
  fitted: null, // the call that the range was fitted to, until the range moves
};

const hues = about.texts.map(text => [...text].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 997, 7));
const userColors = hues.map(hue => `hsl(${95 + hue % 170} 52% ${72 + hue % 3 * 4}%)`);
const kernelColors = hues.map(hue => `hsl(${24 + hue % 22} 80% 76%)`);
const paleColors = hues.map(hue => `hsl(${95 + hue % 170} 28% 89%)`);

function colorOf(name, flags, marked) {
  if (state.marks) return marked ? MARKED : paleColors[name];
  if (flags & NO_CODE) return "#f3a5a5";
  return (flags & (KERNEL | EXCEPTION) ? kernelColors : userColors)[name];
}

// A pane scrolls over its whole height, while its canvas stays in place and draws what is in view.
function setPaneHeight(pane, height) {
  pane.firstChild.style.height = `${Math.max(height, pane.clientHeight)}px`;
}

function beginDrawing(pane) {
  const canvas = pane.querySelector("canvas"), pen = canvas.getContext("2d");
  const { clientWidth: width, clientHeight: height } = pane;
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { width, height, font: "11px monospace", textBaseline: "middle" });
  pen.letterWidth = pen.measureText("m").width;
  paint(pen, "#fff", 0, 0, width, height);
  return pen;
}

function paint(pen, color, x, y, width, height) {
  pen.fillStyle = color;
  pen.fillRect(x, y, width, height);
}

function write(pen, color, text, x, y) {
  pen.fillStyle = color;
  pen.fillText(text, x, y);
}

function drawBox(pen, x, y, width, color, label) {
  const room = Math.floor((Math.min(width, pen.width - x) - 6) / pen.letterWidth);
  paint(pen, color, x, y, width > 3 ? width - 1 : width, ROW - 1);
  if (room >= 3) write(pen, INK, label.length > room ? `${label.slice(0, room - 1)}\u2026` : label, x + 3, y + ROW / 2);
}

const hideTip = () => byId("tip").style.display = "none";

function showTip(event, text) {
  const tip = byId("tip");
  tip.textContent = text;
  tip.style.display = text ? "block" : "none";
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${event.clientY + (event.clientY + 20 + tip.offsetHeight > innerHeight ? -8 - tip.offsetHeight : 16)}px`;
}

