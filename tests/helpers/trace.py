"""Reads a trace in Chrome's JSON format, and holds it to the rules that Perfetto relies on."""

import json


def read_trace(path):
    """The complete events, each with its `track`, its `parent`, and its `end` in nanoseconds."""
    events = json.loads(path.read_text())["traceEvents"]
    assert all(isinstance(event[key], int) for event in events for key in ("pid", "tid"))
    assert {event["ph"] for event in events} == {"M", "X"}
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    slices = [event for event in events if event["ph"] == "X"]
    stacks = {track: [] for track in tracks}
    previous = 0
    for event in slices:
        begin, length = round(1000 * event["ts"]), round(1000 * event["dur"])
        assert begin >= previous and length >= 0 and event["name"]
        previous = begin
        stack = stacks[event["tid"]]
        while stack and stack[-1]["end"] <= begin:
            stack.pop()
        event |= {"track": tracks[event["tid"]], "end": begin + length}
        event["parent"] = stack[-1] if stack else None
        assert not stack or event["end"] <= stack[-1]["end"], "events of a track must nest"
        stack.append(event)
    return slices


def of(slices, category):
    return [event for event in slices if event["cat"] == category]
