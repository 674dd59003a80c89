"""A Perfetto trace as protoc reads it, with the rules that Perfetto's own importer applies."""

import ast
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from support.programs import TOP

STATE_CLEARED, NEEDS_STATE = 1, 2
Message = dict[str, list[Any]]


@dataclass
class Slice:
    name: str
    depth: int
    start: int
    end: int
    notes: dict[str, Any]


@dataclass
class Track:
    slices: list[Slice] = field(default_factory=list)
    instants: list[Slice] = field(default_factory=list)
    open: list[Slice] = field(default_factory=list)
    now: int = 0


def parse_value(text: str) -> Any:
    if text.startswith('"'):
        return ast.literal_eval("b" + text).decode()
    return text if text.isalpha() else ast.literal_eval(text)


def parse(text: str) -> Message:
    stack: list[Message] = [{}]
    for line in map(str.strip, text.splitlines()):
        if line == "}":
            stack.pop()
        elif line.endswith(" {"):
            stack.append({})
            stack[-2].setdefault(line[:-2], []).append(stack[-1])
        else:
            key, value = line.split(": ", 1)
            stack[-1].setdefault(key, []).append(parse_value(value))
    return stack[0]


def add_event(track: Track, kind: str, event: Slice) -> None:
    assert track.now <= event.start < 2**63, "time is never negative, and never goes back"
    track.now = event.start
    if kind == "BEGIN":
        track.slices.append(event)
        track.open.append(event)
    elif kind == "END":
        track.open.pop().end = event.start
    else:
        track.instants.append(event)


def read(path: Path) -> dict[Any, Track]:
    """The tracks, by thread id or else by name."""
    with open(path, "rb") as file:
        packets = parse(subprocess.run(["protoc", "--decode=perfetto.Trace", "perfetto.proto"], stdin=file, check=True,
                                       cwd=TOP / "client/export", stdout=subprocess.PIPE, text=True).stdout)["packet"]
    names: dict[tuple[str, int], str] = {}
    by_uuid: dict[int, Track] = {}
    tracks = {}
    assert packets[0]["sequence_flags"][0] & STATE_CLEARED
    for packet in packets:
        for kind, (entry,) in packet.get("interned", [{}])[0].items():
            assert entry["id"][0], "Perfetto ignores the id 0"
            names[kind, entry["id"][0]] = entry["name"][0]
        for described in packet.get("track", []):
            if "process" not in described:
                key = described["thread"][0]["tid"][0] if "thread" in described else described["name"][0]
                tracks[key] = by_uuid[described["uuid"][0]] = Track()
        for event in packet.get("event", []):
            assert packet["sequence_flags"][0] & NEEDS_STATE
            track, (time,) = by_uuid[event["track"][0]], packet["timestamp"]
            name = names["event_names", event["name_id"][0]] if "name_id" in event else event.get("name", [""])[0]
            notes = {names["annotation_names", note["name_id"][0]]: note.get("text", note.get("number"))[0]
                     for note in event.get("annotations", [])}
            notes.update({"level": level for level in event.get("level", [])})
            add_event(track, event["type"][0], Slice(name, len(track.open), time, time, notes))
    assert not any(track.open for track in tracks.values()), "every slice ends"
    return tracks
