summary: FedSARSA's linear speed-up and its cost of heterogeneity
analysis: bellmark.runner.experiments.fedsarsa
sweeps:
  grid: >-
    algo=fedsarsa agents=1,2,5,10,20,40 env.agent_seed=${agents}
    env.eps_p=0,0.1,0.2,0.5,1,2 env.eps_r=${env.eps_p}
  draws: >-
    algo=fedsarsa agents=1,2,5,10,20,40 env.agent_seed=${agents}
    env.eps_p=0,1,2 env.eps_r=${env.eps_p} env.seed=range(1,21) seeds=3
  kernels: algo=fedsarsa agents=40 env.agent_seed=40 env.eps_p=0,0.1,0.2,0.5,1,2
  rewards: algo=fedsarsa agents=40 env.agent_seed=40 env.eps_r=0.1,0.2,0.5,1,2
  decaying: algo=fedsarsa agents=1,10 algo.schedule=decaying steps=1e6
  rounds: algo=fedsarsa agents=10 K=1,10,100,1000 checkpoints=200
  finetune: >-
    algo=fedsarsa agents=20 algo.finetune_steps=20000
    env.eps_p=0.2,0.5,1 env.eps_r=${env.eps_p}
  garnet: >-
    algo=fedsarsa env=garnet algo.tau=2 steps=1e6 agents=1,2,5,10,20,40
    env.eps_p=0,0.5 env.eps_r=${env.eps_p}
  garnet_kernels: algo=fedsarsa env=garnet algo.tau=2 steps=1e6 agents=10 env.eps_p=0.1,0.2,0.5,1
  garnet_rewards: algo=fedsarsa env=garnet algo.tau=2 steps=1e6 agents=10 env.eps_r=0.1,0.2,0.5,1
  garnet_rounds: >-
    algo=fedsarsa env=garnet algo.tau=2 steps=1e6 agents=10 env.eps_p=1 env.eps_r=1
    K=100,1000,10000 algo.control_variates=false,true
  distance_kernels: >-
    algo=fedsarsa env=garnet algo.tau=2 agents=10 agent_tables=true seeds=1
    env.eps_p=0.01,0.05,0.1,0.2,0.5,1,1.5,2
  distance_rewards: >-
    algo=fedsarsa env=garnet algo.tau=2 agents=10 agent_tables=true seeds=1
    env.eps_r=0.01,0.05,0.1,0.2,0.5,1,1.5,2
quick:
  distance_kernels: agents=3 steps=20000 env.eps_p=0.1,1
  distance_rewards: agents=3 steps=20000 env.eps_r=0.1,1
  grid: seeds=2 steps=2000 agents=1,40 env.eps_p=0,1,2
  draws: seeds=1 steps=2000 agents=1,40 env.seed=1,2
  kernels: seeds=2 steps=2000 env.eps_p=0,2
  rewards: seeds=2 steps=2000 env.eps_r=2
  decaying: seeds=2 steps=20000
  rounds: seeds=2 steps=2000
  finetune: seeds=2 steps=2000 algo.finetune_steps=2000 agents=3
  garnet: seeds=2 steps=20000 agents=1,10
  garnet_kernels: seeds=2 steps=20000
  garnet_rewards: seeds=2 steps=20000
  garnet_rounds: seeds=2 steps=20000
