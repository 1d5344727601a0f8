"""Language models and their automata, on PAutomaC and SPiCe."""

from collections import defaultdict
from functools import partial

import numpy as np

import sklearn_dynx as dynx
from benchmarks.measure import format_duration, measure_time, register_table, run_in_subprocess
from sklearn_dynx import datasets, metrics

PAUTOMAC_PROBLEMS = [1, 3, 6, 9, 10, 14, 15, 21, 24, 26, 35, 38]
SPICE_WINNING_SCORES = {1: 0.909, 4: 0.619, 6: 0.863, 8: 0.645, 9: 0.962, 13: 0.592}


def train_model(path):
    """Return a fitted network, its training time, and 1,000 held-out sequences."""
    sequences, symbols = datasets.load_sequences(path, return_symbols=True)
    model = dynx.RecurrentLanguageModel(symbols=symbols, random_state=0)
    return *measure_time(partial(model.fit, sequences[:-1000])), sequences[-1000:]


def _score_trigram(model, test_sequences):
    """Return the NDCG5 of the network's mean prediction after each pair of symbols."""
    samples = model.sample(3000, max_length=200)
    trigrams, bigrams = (defaultdict(partial(np.zeros, len(model.symbols_) + 1)) for _ in range(2))
    for sequence, rows in zip(samples, model.predict_proba_along(samples), strict=True):
        for t, proba in enumerate(rows):
            context = tuple(sequence[max(t - 2, 0) : t])
            trigrams[context] += proba
            bigrams[context[-1:]] += proba
    contexts = [tuple(s[max(t - 2, 0) : t]) for s in test_sequences for t in range(len(s) + 1)]
    predicted = [trigrams[context] + 1e-6 * bigrams[context[-1:]] for context in contexts]
    return metrics.ndcg(np.vstack(model.predict_proba_along(test_sequences)), predicted)


def _evaluate_methods(model, fit_time, test_sequences):
    """Return the numeric columns of one row, and the size of the refined automaton."""
    automata, times = {}, {}
    for method in ("refined", "clusters", "spectral"):
        explainer, times[method] = measure_time(
            partial(dynx.AutomatonExplainer(100, method).fit, model)
        )
        automata[method] = explainer.explain(test_sequences)
    refined, X = automata["refined"], test_sequences * 10
    automaton_time, model_time = (
        measure_time(partial(m.score_samples, X), 2)[1] for m in (refined, model)
    )
    values = [automaton.fidelity.ndcg for automaton in automata.values()]
    values += [_score_trigram(model, test_sequences), refined.fidelity.kl]
    values += [refined.fidelity.kl / automata["clusters"].fidelity.kl]
    values += [times["refined"] / fit_time, model_time / automaton_time]
    return values, f"{refined.n_states} / {refined.n_transitions:,}"


def _format_rows(problems):
    yield (
        *("Problem", "Network", "Training", "States / transitions", "NDCG5, refined", "Clusters"),
        *("Spectral", "Trigram", "KL, refined", "Over clusters' KL", "Distilling over training"),
        "Scoring, times faster",
    )
    results = []
    for name, score, model, fit_time, test_sequences in problems:
        values, size = _evaluate_methods(model, fit_time, test_sequences)
        results.append(values)
        yield (
            name,
            score,
            format_duration(fit_time),
            size,
            *(f"{v:.3f}" for v in values[:4]),
            *values[4:],
        )
    means, geometric_means = np.mean(results, axis=0), np.exp(np.log(results).mean(axis=0))
    yield "Mean", "", "", "", *(f"{v:.3f}" for v in means[:4]), *geometric_means[4:]


@register_table
def pautomac(data_directory):
    def iterate_problems():
        for number in PAUTOMAC_PROBLEMS:
            stem = data_directory / "sequences" / "pautomac" / f"{number}.pautomac"
            model, fit_time, test_sequences = train_model(f"{stem}.train.gz")
            true = datasets.load_pautomac_solution(f"{stem}_solution.txt.gz")
            log_proba = model.score_samples(datasets.load_sequences(f"{stem}.test.gz"))
            optimum = metrics.pautomac_perplexity(true, np.log(true + 1e-300))
            excess = metrics.pautomac_perplexity(true, log_proba) / optimum - 1
            yield number, f"{excess:+.2%}", model, fit_time, test_sequences

    return _format_rows(iterate_problems())


@register_table
def spice(data_directory):
    def iterate_problems():
        for number, winning_score in SPICE_WINNING_SCORES.items():
            stem = data_directory / "sequences" / "spice" / f"{number}.spice"
            model, fit_time, test_sequences = train_model(f"{stem}.train.gz")
            true = datasets.load_spice_targets(f"{stem}.target.private.gz", len(model.symbols_))
            predicted = model.predict_proba(datasets.load_sequences(f"{stem}.prefix.private.gz"))
            score = f"{metrics.ndcg(true, predicted):.3f} ({winning_score})"
            yield number, score, model, fit_time, test_sequences

    return _format_rows(iterate_problems())


@register_table
def small_automata(data_directory):
    yield "Target", "True states", "States / transitions", "NDCG5"
    words = datasets.make_automaton_sequences(3000, random_state=0)
    model = dynx.RecurrentLanguageModel(random_state=0).fit(words[:2000])
    problems = [("Reber's grammar", 8, model, words[2000:])]
    for number, n_states in [(6, 19), (24, 6)]:
        path = data_directory / "sequences" / "pautomac" / f"{number}.pautomac.train.gz"
        model, _, test_sequences = train_model(path)
        problems.append((f"PAutomaC {number}", n_states, model, test_sequences))
    for name, n_states, model, test_sequences in problems:
        explainer = dynx.AutomatonExplainer("auto", deterministic=True).fit(model)
        automaton = explainer.explain(test_sequences)
        size = f"{automaton.n_states} / {automaton.n_transitions}"
        yield name, n_states, size, f"{automaton.fidelity.ndcg:.4f}"
    (size,), _, peak = run_in_subprocess(
        "import sklearn_dynx as d\n"
        "sizes = dict(n_states=50, n_symbols=700, random_state=0)\n"
        "X = d.datasets.make_automaton_sequences(5000, 'random', **sizes)\n"
        "model = d.RecurrentLanguageModel(max_iter=3, symbols=range(700), random_state=0).fit(X)\n"
        "automaton = d.AutomatonExplainer(1000).fit(model).explain()\n"
        "print(f'{automaton.n_states}/{automaton.n_transitions:,}')"
    )
    yield f"700 symbols and `n_states=1000`: peak {peak:.2f} GB", "", size.replace("/", " / "), ""
