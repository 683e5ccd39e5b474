summary: Regret and switching cost of the reference-advantage methods against their baselines
analysis: bellmark.runner.experiments.regret
sweeps:
  small: >-
    algo=q_early_settled,ucb_advantage,ucb_hoeffding,amb env.deterministic=false,true K=3e5
  large: >-
    algo=q_early_settled,ucb_advantage,ucb_hoeffding,amb env.deterministic=false,true
    env.horizon=10 env.states=5 env.actions=5 K=3e6
  small_instances: >-
    algo=q_early_settled,ucb_advantage,ucb_hoeffding,amb env.deterministic=false,true
    env.seed=range(20) K=3e5 seeds=3 checkpoints=1
  literal_instances: >-
    algo=q_early_settled,ucb_advantage,ucb_hoeffding,amb env.deterministic=false,true
    env.seed=range(20) K=3e5 seeds=1 checkpoints=1 algo.scale=literal
  large_instances: >-
    algo=q_early_settled,ucb_advantage,ucb_hoeffding,amb env.deterministic=false,true
    env.horizon=10 env.states=5 env.actions=5 env.seed=range(6) K=3e6 seeds=1 checkpoints=1
  gaps: >-
    algo=q_early_settled,ucb_advantage,ucb_hoeffding,amb env=min_gap
    env.gap=0.4,0.2,0.1,0.05,0.025 K=2e6 seeds=5 checkpoints=2
  beta: algo=q_early_settled,ucb_advantage beta=0.005,0.01,0.02,0.05,0.1,0.2,0.5,1,2,5 K=3e5 checkpoints=1
  model_based: >-
    algo=q_early_settled,ucb_advantage,ucb_hoeffding,ucbvi,strong_euler algo.scale=literal
    algo.bonus=bernstein env.states=3,6,12,24 K=1e5 seeds=5 checkpoints=1
  follow_up: >-
    algo=ucb_hoeffding,ulcb_hoeffding,refined_amb algo.c1=1 algo.scale=literal
    env.states=5 env.actions=5 K=6e5
  follow_up_amb: algo=amb algo.c1=2 algo.scale=literal env.states=5 env.actions=5 K=6e5
quick:
  small: seeds=2 K=2000 checkpoints=10
  large: seeds=2 K=2000 checkpoints=10
  small_instances: env.seed=0,1 seeds=1 K=2000
  literal_instances: env.seed=0,1 K=2000
  large_instances: env.seed=0,1 K=2000
  gaps: env.gap=0.4,0.1 seeds=2 K=2000
  beta: beta=0.05,0.5,5 seeds=2 K=2000
  model_based: env.states=3,6 seeds=2 K=1000
  follow_up: seeds=2 K=2000 checkpoints=10
  follow_up_amb: seeds=2 K=2000 checkpoints=10
