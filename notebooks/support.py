"""What the notebooks share: the choice of model, a transcript, and a picture of a graph."""

import io
import json
import textwrap

from IPython.display import Image
from matplotlib.figure import Figure

from langchain_agent_skills.models import default_model, is_configured, openai_model
from langchain_agent_skills.testing import ScriptedModel


def choose_model(*steps, role="The model"):
    """A real model if one is configured. Otherwise a stand-in that plays `steps`, again for each request."""
    if is_configured():
        print(f"{role} is {default_model()}.")
        return openai_model()
    print(f"{role} is scripted, not an LLM. The tools really run. Set OPENAI_API_KEY for a real model.")

    def play(messages):
        request = max(index for index, message in enumerate(messages) if message.type == "human")
        step = steps[sum(message.type == "ai" for message in messages[request:])]
        return step(messages) if callable(step) else step

    return ScriptedModel(play)


def last_json(messages):
    """The JSON that the latest tool result starts with."""
    text = messages[-1].text
    if not text.startswith("{"):
        raise RuntimeError(f"The scripted model expected JSON, and the tool said: {text}")
    return json.JSONDecoder().raw_decode(text)[0]


def show(messages):
    """Print a conversation, with long tool results cut."""
    for message in messages:
        if message.type == "tool":
            _say("  result", message.text, max_lines=7)
        elif message.text:
            _say("user" if message.type == "human" else "answer", message.text)
        for call in getattr(message, "tool_calls", []):
            _say("call", f"{call['name']}({', '.join(f'{key}={value!r}' for key, value in call['args'].items())})")


def _say(label, text, max_lines=100):
    lines = [part for line in text.splitlines() for part in textwrap.wrap(line, 95, break_on_hyphens=False)]
    if len(lines) > max_lines:
        lines[max_lines - 1 :] = ["[…]"]
    print(label.ljust(10) + f"\n{'':10}".join(lines))


def draw(compiled):
    """A picture of a graph's own nodes and edges, made offline. A dashed edge is conditional."""
    graph = compiled.get_graph()
    layers = [["__start__"]]
    while waiting := graph.nodes.keys() - {node for layer in layers for node in layer}:
        reached = {edge.target for edge in graph.edges if edge.source in layers[-1]} & waiting
        layers.append(sorted(reached or waiting))
    if len(layers[-1]) > 1 and "__end__" in layers[-1]:
        layers[-1].remove("__end__")
        layers.append(["__end__"])

    axes = Figure(figsize=(1.9 * len(layers), 1.3 * max(map(len, layers))), dpi=100).subplots()
    axes.set(xlim=(-0.4, len(layers) - 0.6), ylim=(-0.65, 0.65))
    axes.set_axis_off()
    boxes = {}
    for x, layer in enumerate(layers):
        for index, node in enumerate(layer):
            box = {"boxstyle": "round,pad=0.6", "fc": "#eeeeee" if node.startswith("__") else "#dbe9fb", "ec": "#555"}
            y = (index + 0.5) / len(layer) * 2 - 1
            boxes[node] = axes.text(x, y, node.strip("_"), ha="center", va="center", bbox=box)
    pairs = {(edge.source, edge.target) for edge in graph.edges}
    for edge in graph.edges:
        source, target = boxes[edge.source], boxes[edge.target]
        if source is target:
            continue
        arrow = {
            "arrowstyle": "-|>",
            "color": "#555",
            "linestyle": "--" if edge.conditional else "-",
            "connectionstyle": f"arc3,rad={0.15 if (edge.target, edge.source) in pairs else 0}",
            "patchA": source.get_bbox_patch(),
            "patchB": target.get_bbox_patch(),
        }
        axes.annotate("", target.get_position(), source.get_position(), arrowprops=arrow)
    picture = io.BytesIO()
    axes.figure.savefig(picture, format="png", bbox_inches="tight")
    return Image(picture.getvalue(), alt=f"A graph of the nodes {', '.join(graph.nodes)}")
