summary: Gated Q(λ) against Watkins' and Peng's on the published 21³ grid, and where the ranking changes
analysis: bellmark.runner.experiments.gated_q
sweeps:
  grid: >-
    algo=gated_q algo.alpha=range(0,1.01,0.05) algo.lam=range(0,1.01,0.05)
    algo.gate=range(0,1.01,0.05) draws=published seeds=300 keep=summary checkpoints=1
  zero_grid: >-
    algo=gated_q algo.alpha=range(0.5,1.01,0.05) algo.lam=range(0.5,1.01,0.05)
    algo.gate=0,0.05,0.15,0.3,0.45,0.6,0.8,1 initial_noise=0
    draws=published seeds=300 keep=summary checkpoints=1
  bias: >-
    algo=gated_q algo.alpha=0.01 algo.lam=0.5,0.9,1 algo.gate=range(0,1.01,0.1)
    steps=1e6 seeds=5 checkpoints=1
quick:
  grid: algo.alpha=0.6,0.95,1 algo.lam=0.7,0.95,1 algo.gate=0,0.2,0.45,0.6,1 seeds=20
  zero_grid: algo.alpha=0.6,0.8 algo.lam=0.7,0.9 algo.gate=0,0.45,1 seeds=20
  bias: algo.lam=0.5,1 algo.gate=0,0.5,1 steps=2e4 seeds=2
  fresh_gated_q: seeds=20
  fresh_peng_q: seeds=20
  fresh_watkins_q: seeds=20
  zero_fresh_gated_q: seeds=20
  zero_fresh_watkins_q: seeds=20
