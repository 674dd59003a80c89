// How lengths, calls and gaps are put in words. Names reach the page only as text nodes and through fillText.

const count = number => Math.round(number).toLocaleString("en-US");
const counted = (number, noun) => `${count(number)} ${noun}${Math.round(number) === 1 ? "" : "s"}`;
const countedAll = (counts, otherwise = NOUNS[about.source]) => Object.values(NOUNS).filter(noun => counts[noun])
  .map(noun => counted(counts[noun], noun)).join(", ") || counted(0, otherwise);
const nameOf = ({ track, row }) => about.texts[track.name[row]];

function lengthText(length) {
  if (!about.isTime) return counted(length, "instruction");
  const [scale, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "us"]].find(([size]) => length >= size) || [1, "ns"];
  return `${+(length / scale).toPrecision(3)} ${unit}`;
}

function positionText(position, step = 1) {
  if (!about.isTime) return count(position);
  const digits = Math.min(6, Math.max(0, 6 - Math.floor(Math.log10(step))));
  return `${((position + about.origin) / 1e6).toFixed(digits)}ms`;
}

const momentText = position => about.isTime ? positionText(position) : `instruction ${count(position)}`;

// In a bundle of one process, all others have the largest tid.
const wakerText = tid => tid === 2 ** 31 - 1 ? "another process" : `tid ${tid}`;

// What follows the name.
function measuresText(call) {
  const { track, row } = call, flags = track.flags[row], measure = track.instructions[row], parts = [];
  if (track.source === "stacks") return `on the stack at ${positionText(track.end[row])}`;
  if (about.isTime) parts.push(`${flags & (FROM_STACK | NO_ENTRY | NO_EXIT | CUT) ? "at least " : ""}${lengthText(lengthOf(call))}`);
  if (flags & FROM_STACK) parts.push("entered before the trace");
  else parts.push(`${flags & (NO_ENTRY | CUT) ? "seen " : ""}from ${momentText(track.start[row])}`);
  if (track.source === "waits") parts.push(measure ? `waiting until ${wakerText(measure)} woke it` : "waiting");
  else parts.push(counted(measure, track.source === "samples" ? "sample" : "instruction"));
  if (track.offCpu[row]) parts.push(`${lengthText(track.offCpu[row])} off the CPU`);
  return parts.join(", ");
}

function flagsText({ track, row }) {
  const flags = track.flags[row];
  return [
    track.source === "samples" && "Successive samples share this frame: it may be many calls, or part of one.",
    track.source !== "stacks" && about.flagWords[flags & ~CUT],
    flags & CUT && "It reaches beyond the exported time, and is cut to that.",
  ].filter(Boolean).join(" ");
}

function gapPlaceText({ track, cpu, start, end }) {
  const where = track ? `In ${track.title}` : `In the trace of ${cpu === null ? "one CPU" : `CPU ${cpu}`}, whatever ran there`;
  if (start === null) return end === null ? `${where}.` : `${where}, until ${momentText(end)}.`;
  if (end === null) return `${where}, from ${momentText(start)}.`;
  return end > start ? `${where}, from ${momentText(start)} for ${lengthText(end - start)}.` : `${where}, at ${momentText(start)}.`;
}

function remedyText({ text }) {
  const reason = text.split(" ")[1];
  if (Object.hasOwn(about.remedies, reason) && about.remedies[reason]) return about.remedies[reason];
  if (reason === "probe") return "nothing, since only that one instruction is missing";
  if (reason === "missing-image") return "see Missing, in the answer above, which says why that code is not there";
  return "take what ran here as unknown; this recording cannot bring it back";
}

