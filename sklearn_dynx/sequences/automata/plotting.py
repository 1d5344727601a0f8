"""Draw an automaton with Matplotlib, or format it as DOT."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sklearn_dynx.base.formatting import format_percent
from sklearn_dynx.base.plotting import escape_label, get_color, get_or_create_axes
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.columns import find_index

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_DRAWN_EDGES = 24
NODE_RADIUS = 13  # in points
DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\\\n", "\r": "\\\\r", "&": "&amp;"})


def _select_subgraph(
    automaton: Any, min_probability: float, max_states: int | None
) -> tuple[list[int], pd.DataFrame]:
    """Return the initial and the most occupied states, and the probable edges between them."""
    priority = automaton.occupancy.astype(float)
    priority[np.abs(automaton.initial).argmax()] += 1
    states = sorted(np.argsort(-priority, kind="stable")[:max_states].tolist())
    edges = automaton.to_frame().rename(columns={"weight": "probability"})
    is_internal = edges.state.isin(states) & edges.next_state.isin(states)
    return states, edges[is_internal & (edges.probability.abs() >= min_probability)]


def format_dot(automaton: Any, min_probability: float, max_states: int | None) -> str:
    """Return the DOT source. Every label is a quoted string, so none is parsed as HTML."""
    states, edges = _select_subgraph(automaton, min_probability, max_states)
    lines = ["digraph automaton {", "  rankdir=LR;", "  start [shape=point];"]
    threshold = max(min_probability, 1e-4)
    for state in states:
        initial, final = automaton.initial[state], automaton.emissions[state, -1]
        if abs(final) >= threshold:
            lines.append(f'  {state} [shape=doublecircle, label="{state}\\nend {final:.2g}"];')
        else:
            lines.append(f'  {state} [shape=circle, label="{state}"];')
        if abs(initial) >= threshold:
            lines.append(f'  start -> {state} [label="{initial:.2g}"];')
    for state, symbol, target, probability in edges.itertuples(index=False):
        label = f"{str(symbol).translate(DOT_ESCAPES)} {probability:.2g}"
        lines.append(f'  {state} -> {target} [label="{label}"];')
    return "\n".join([*lines, "}", ""])


def plot_automaton(
    automaton: Any, ax: Axes | None, kind: str, min_probability: float, max_states: int
) -> Axes:
    """Draw the plot that `kind` names."""
    find_index(kind, ["diagram", "hidden", "fidelity"], "kind of plot")
    if kind != "diagram" and automaton.hidden is None:
        raise ValueError(f'kind="{kind}" requires an automaton returned by AutomatonExplainer.')
    ax = get_or_create_axes(ax, (8, 7.5) if kind == "diagram" else (6.4, 4.6))
    if kind == "diagram":
        _plot_diagram(automaton, ax, min_probability, max_states)
    elif kind == "hidden":
        hidden = automaton.hidden
        colors = [get_color(state) for state in hidden.state]
        ax.scatter(hidden.pc1, hidden.pc2, 8, colors, alpha=0.6, linewidths=0)
        medians = hidden.groupby("state").median()
        for state in hidden.state.value_counts().index[:25]:
            ax.annotate(str(state), tuple(medians.loc[state]), (3, 3), textcoords="offset points")
        ax.set(xlabel="first principal axis", ylabel="second principal axis")
        ax.set_title("Hidden states of the network, by automaton state", loc="left")
    else:
        curve = automaton.size_curve.sort_index().clip(lower=1e-9)
        ax.loglog(curve.index, curve, ".-", color=get_color(0), label="merged to each size")
        point = automaton.n_states, max(automaton.fidelity.kl, 1e-9)
        ax.plot(*point, "*", color=get_color(1), markersize=12, label="this automaton")
        ax.set(xlabel="states", ylabel="KL divergence from the model (nats per symbol)")
        ax.legend(frameon=False)
    return ax


def _compute_layout(states: list[int], pairs: Any) -> dict[int, Array]:
    """Return the coordinates of each state, with connected states closer to each other."""
    import networkx as nx

    graph = nx.Graph()
    graph.add_weighted_edges_from((a, b, 2.5) for a in states for b in states if a < b)
    graph.add_weighted_edges_from((a, b, 1.0) for a, b in pairs if a != b)
    graph.add_nodes_from(states)
    return nx.kamada_kawai_layout(graph) if len(states) > 1 else {states[0]: np.zeros(2)}


def _draw_edge(ax: Axes, start: Array, end: Array, label: str, width: float) -> None:
    style: dict[str, Any] = {"arrowstyle": "-|>", "color": "0.45", "linewidth": width}
    if np.array_equal(start, end):
        outward = start / np.linalg.norm(start) if start.any() else np.array([0.0, 1.0])
        tangent = 0.04 * np.array([-outward[1], outward[0]])
        curvature, label_xy = -3.0, start + 0.27 * outward
        start, end = start + 0.07 * outward + tangent, start + 0.07 * outward - tangent
    else:
        style |= {"shrinkA": NODE_RADIUS + 2, "shrinkB": NODE_RADIUS + 2}
        curvature, normal = 0.15, np.array([1, -1]) * (end - start)[::-1]
        # The label precedes the midpoint, where two arrows are most likely to cross.
        label_xy = 0.58 * start + 0.42 * end + 0.48 * curvature * normal
    style["connectionstyle"] = f"arc3,rad={curvature}"
    ax.annotate("", tuple(end), tuple(start), arrowprops=style)
    ax.update_datalim([label_xy])
    box = {"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 1}
    ax.text(label_xy[0], label_xy[1], label, ha="center", va="center", size=8, bbox=box)


def _plot_diagram(automaton: Any, ax: Axes, min_probability: float, max_states: int) -> None:
    states, edges = _select_subgraph(automaton, min_probability, max_states)
    edges = edges.assign(frequency=edges.probability.abs() * automaton.occupancy[edges.state])
    edges = edges.nlargest(MAX_DRAWN_EDGES, "frequency")
    groups = dict(iter(edges.groupby(["state", "next_state"])))
    layout = _compute_layout(states, groups)
    for (source, target), group in groups.items():
        labels = [f"{escape_label(e.symbol)}: {e.probability:.0%}" for e in group[:3].itertuples()]
        scale = np.sqrt(edges.frequency.max() * edges.frequency.sum())
        width = 0.6 + 2 * group.frequency.sum() / scale
        _draw_edge(ax, layout[source], layout[target], "\n".join(labels), width)
    for state in states:
        color = "#F5CC7F" if state == np.abs(automaton.initial).argmax() else "#CFE6F5"
        is_final, (x, y) = automaton.emissions[state, -1] >= min_probability, layout[state]
        for radius in [NODE_RADIUS + 3, NODE_RADIUS] if is_final else [NODE_RADIUS]:
            ax.scatter(x, y, s=(2 * radius) ** 2, c=color, edgecolors="0.2", zorder=4)
        ax.annotate(str(state), (x, y), ha="center", va="center", zorder=5)
    ax.margins(0.08)
    ax.set(aspect="equal")
    ax.set_axis_off()
    occupancy = format_percent(automaton.occupancy[states].sum())
    title = f"{len(states)} of {automaton.n_states} states ({occupancy} of the time), "
    ax.set_title(title + f"{len(edges)} of {automaton.n_transitions:,} transitions", loc="left")
