"""
Read the grammar out of your own LSTM
=====================================

Train a plain ``nn.LSTM`` on Reber's grammar, adapt it, and distil it.
``datasets.load_sequences`` reads the PAutomaC and SPiCe problems.
"""

import matplotlib.pyplot as plt
import torch
from torch import nn

from sklearn_dynx import AutomatonExplainer, TorchLanguageModel
from sklearn_dynx.datasets import make_automaton_sequences

words, symbols, end = make_automaton_sequences(2000, random_state=0), "BEPSTVX", 7
rows = [torch.tensor([end, *map(symbols.index, word), end]) for word in words]
codes = nn.utils.rnn.pad_sequence(rows, padding_value=-100)

torch.manual_seed(0)
embed, lstm, head = parts = nn.ModuleList([nn.Embedding(8, 8), nn.LSTM(8, 16), nn.Linear(16, 8)])
optimizer = torch.optim.Adam(parts.parameters(), 0.03)
for _ in range(100):
    optimizer.zero_grad()
    logits = head(lstm(embed(codes[:-1].clamp(min=0)))[0])
    nn.functional.cross_entropy(logits.flatten(0, 1), codes[1:].flatten()).backward()
    optimizer.step()


# %%
# The adapter needs only one step of the network.
def step(codes, state):
    output, state = lstm(embed(codes)[None], state)
    return head(output[0]), state


model = TorchLanguageModel(step, symbols, batch_dim=1)
automaton = AutomatonExplainer("auto", deterministic=True, max_loss=0.02).fit(model, None).explain()
print(automaton)
automaton.plot()

_, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
automaton.plot(axes[0], "hidden")
automaton.plot(axes[1], "fidelity")
plt.show()
