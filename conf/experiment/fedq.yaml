summary: Federated Q-learning against one agent, its communication rounds, and its speed-up in M
analysis: bellmark.runner.experiments.fedq
sweeps:
  published: >-
    algo=ucb_hoeffding,ucb_bernstein,fedq_hoeffding,fedq_bernstein agents=10 K=3e5
    algo.scale=literal algo.c1=1 algo.c2=1
  instances: >-
    algo=ucb_hoeffding,ucb_bernstein,fedq_hoeffding,fedq_bernstein agents=10 K=3e5
    algo.scale=literal algo.c1=1 algo.c2=1 env.seed=range(20) seeds=3 checkpoints=1
  # With 40 checkpoints, one of them is at K / 40 episodes per agent for every number of agents.
  agents: >-
    algo=fedq_hoeffding,fedq_bernstein agents=1,2,5,10,20,40 K=1.2e6 checkpoints=40
    algo.scale=literal algo.c1=1 algo.c2=1
quick:
  published: K=2e4 seeds=2 checkpoints=10
  instances: K=2e4 env.seed=0,1,2 seeds=1
  agents: K=2e4 agents=1,4,10 seeds=2 checkpoints=10
