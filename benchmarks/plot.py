"""The figure in docs/performance.md."""

import matplotlib.pyplot as plt

PANELS = [
    ("first_turn", "First turn of a new process", "seconds"),
    ("memory", "Memory", "bytes"),
    ("turn", "A later turn, on a new thread", "seconds"),
    ("characters", "Added to a model call", "characters"),
]
COLOURS = {"ours": "#0072B2", "deepagents": "#D55E00", "agent-framework": "#009E73", "pydantic-ai-skills": "#CC79A7"}


def plot(results, file):
    figure, panels = plt.subplots(1, len(PANELS), figsize=(15, 3.8), layout="constrained")
    lines = {}
    for panel, (measure, title, unit) in zip(panels, PANELS, strict=True):
        for name, by_size in results.items():
            points = {size: values[measure] for size, values in by_size.items() if values.get(measure, 0) > 0}
            label = "langchain-agent-skills" if name == "ours" else name
            if points:
                [lines[label]] = panel.loglog(
                    list(points),
                    list(points.values()),
                    marker="o",
                    color=COLOURS.get(name, "#777777"),
                )
        sizes = list(results["ours"])
        panel.set(title=title, xlabel="skills", ylabel=unit, xticks=sizes, xticklabels=[f"{size:,}" for size in sizes])
        panel.tick_params(axis="x", labelrotation=30)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.3)
    figure.legend(list(lines.values()), list(lines), loc="outside lower center", ncols=len(lines), frameon=False)
    figure.savefig(file, dpi=100)
